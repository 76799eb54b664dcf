"""One step of gradient descent, and the running average of the weights."""

import copy
import math
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from frcnn.config import Config
from frcnn.model.faster_rcnn import FasterRCNN, Images
from frcnn.model.records import Objects

AVERAGE_EVERY = 4  # steps
STATEFUL = ("model", "result", "optimizer", "scaler")


class Learner:
    def __init__(self, model: FasterRCNN, processes: int = 1) -> None:
        self.model = model
        self.optimizer = _optimizer(model, processes)
        self.scaler = torch.GradScaler(model.device.type, enabled=model.precision == torch.float16)
        self.together = _distributed(model) if processes > 1 else None
        frozen = {id(weight): weight for weight in model.parameters() if not weight.requires_grad}
        self.result = copy.deepcopy(model, frozen) if model.config.average else model  # what is validated and saved

    def step(self, batches: Sequence[tuple[Images, Sequence[Objects]]], number: int, progress: float) -> Tensor:
        """Learn from the batches, and give the four losses. A step that is not finite does nothing, and gives NaN."""
        config, optimizer = self.model.config, self.optimizer
        if not self.model.training:
            self.model.train()
        values = []
        for left, (images, targets) in zip(reversed(range(len(batches))), batches, strict=True):
            with self.together.no_sync() if self.together and left else nullcontext():
                losses = (self.together or self.model)(images, targets)
                share = 1 / len(batches) + 0 * losses.total.detach()  # a loss that is not finite spoils the gradient
                self.scaler.scale(losses.total * share).backward()
            values.append(torch.stack(losses).detach())
        self.scaler.unscale_(optimizer)
        gradients = [weight.grad for weight in self.model.parameters() if weight.grad is not None]
        norm = nn.utils.get_total_norm(gradients)
        # A fused optimiser reads these two on the device: it divides gradients by one, and skips the step on the other.
        shortening = (norm / config.max_gradient).clamp(min=1) if config.max_gradient else None
        vars(optimizer).update(grad_scale=shortening, found_inf=(~norm.isfinite()).float())
        for group in optimizer.param_groups:
            group["lr"] = group["peak"] * rate_share(config, progress)
        optimizer.step()
        optimizer.zero_grad()
        self.scaler.update()
        if self.result is not self.model and number % AVERAGE_EVERY == 0:
            self._average(min(1, AVERAGE_EVERY / (config.average * (number + 1))))
        if self.scaler.is_enabled():  # in fp16, gradients overflow now and then while the scale is being found
            norm = torch.where(self.scaler.scale(torch.ones_like(norm)) < 1, norm, 0)
        return torch.stack(values).mean(0) + 0 * norm

    @torch.no_grad()
    def _average(self, share: float) -> None:
        for average, weight in zip(self.result.parameters(), self.model.parameters(), strict=True):
            if weight.requires_grad:
                average.lerp_(weight, share)

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name).state_dict() for name in STATEFUL}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in STATEFUL:
            if state[name]:  # a run that was not in fp16 has no scaler to restore
                getattr(self, name).load_state_dict(state[name])


def rate_share(config: Config, progress: float) -> float:
    """The learning rate as a share of its peak, when the run is `progress` of the way from 0 to 1."""
    rising = min(1, 0.02 + progress / config.warmup) if config.warmup else 1
    if config.decay == "cosine":
        return rising * (1 + math.cos(math.pi * min(progress, 1))) / 2
    return rising * (1 if progress < 5 / 7 else 0.1)


def _distributed(model: FasterRCNN) -> DistributedDataParallel:
    on_gpus = model.device.type == "cuda" and distributed.is_nccl_available()
    return DistributedDataParallel(model, process_group=distributed.new_group(backend="nccl") if on_gpus else None)


def _optimizer(model: FasterRCNN, processes: int) -> torch.optim.Optimizer:
    config = model.config
    rate = config.rate * processes ** (1 if config.optimizer == "sgd" else 0.5)  # for the larger batch
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            peak = rate * (config.trunk_rate if name.startswith("trunk.") else 1)
            groups.setdefault((peak, config.weight_decay if weight.ndim > 1 else 0), []).append(weight)
    settings = [{"params": weights, "peak": peak, "weight_decay": decay} for (peak, decay), weights in groups.items()]
    if config.optimizer == "adamw":
        return torch.optim.AdamW(settings, betas=(0.9, 0.99), fused=True)
    optimizer = torch.optim.SGD(settings, momentum=0.9, fused=True)
    for weights in groups.values():  # left to itself, a skipped first step would leave these uninitialised
        optimizer.state.update({weight: {"momentum_buffer": torch.zeros_like(weight)} for weight in weights})
    return optimizer
