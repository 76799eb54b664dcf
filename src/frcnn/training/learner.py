"""One step of gradient descent, and the running average of the weights."""

import copy
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from frcnn.config import Config
from frcnn.model.faster_rcnn import FasterRCNN, Images
from frcnn.model.records import Objects

AVERAGE_EVERY = 4  # steps


class Learner:
    def __init__(self, model: FasterRCNN) -> None:
        self.model = model
        self.weights = [weight for weight in model.parameters() if weight.requires_grad]
        self.optimizer = _optimizer(model)
        self.scaler = torch.GradScaler(model.device.type, enabled=model.precision == torch.float16)
        frozen = {id(weight): weight for weight in model.parameters() if not weight.requires_grad}
        self.result = copy.deepcopy(model, frozen) if model.config.average else model  # what is validated and saved

    def step(self, images: Images, targets: Sequence[Objects], number: int, progress: float) -> Tensor:
        """Learn from a batch, and give its four losses. A step that is not finite changes nothing and gives NaN."""
        model, config = self.model, self.model.config
        if not model.training:
            model.train()
        losses = model.losses(images, targets)
        self.scaler.scale(losses.total).backward()
        self.scaler.unscale_(self.optimizer)
        norm = nn.utils.get_total_norm(
            [weight.grad for weight in self.weights if weight.grad is not None], foreach=True
        )
        # A fused optimiser reads these two on the device: it divides gradients by one, and skips the step on the other.
        self.optimizer.grad_scale = (norm / config.max_gradient).clamp(min=1) if config.max_gradient else None  # type: ignore[attr-defined]
        self.optimizer.found_inf = (~norm.isfinite()).float()  # type: ignore[attr-defined]
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak"] * rate_share(config, progress)
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.scaler.update()
        if self.result is not model and (number + 1) % AVERAGE_EVERY == 0:
            self._average(min(1, AVERAGE_EVERY / (config.average * (number + 1))))
        values = torch.stack(losses).detach()
        return values if self.scaler.is_enabled() else values + 0 * norm  # in fp16, the scaler expects some overflows

    @torch.no_grad()
    def _average(self, share: float) -> None:
        for average, weight in zip(self.result.parameters(), self.model.parameters(), strict=True):
            if weight.requires_grad:
                average.lerp_(weight, share)


def rate_share(config: Config, progress: float) -> float:
    """The learning rate as a share of its peak, when the run is `progress` of the way from 0 to 1."""
    rising = min(1, 0.02 + progress / config.warmup) if config.warmup else 1
    if config.decay == "cosine":
        return rising * (1 + math.cos(math.pi * min(progress, 1))) / 2
    return rising * (1 if progress < 5 / 7 else 0.1)


def _optimizer(model: FasterRCNN) -> torch.optim.Optimizer:
    config = model.config
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            peak = config.rate * (config.trunk_rate if name.startswith("trunk.") else 1)
            groups.setdefault((peak, config.weight_decay if weight.ndim > 1 else 0), []).append(weight)
    settings = [{"params": weights, "peak": peak, "weight_decay": decay} for (peak, decay), weights in groups.items()]
    if config.optimizer == "adamw":
        return torch.optim.AdamW(settings, betas=(0.9, 0.99), fused=True)
    optimizer = torch.optim.SGD(settings, momentum=0.9, fused=True)
    for weights in groups.values():
        for weight in weights:  # left to itself, a skipped first step would leave these uninitialised
            optimizer.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
    return optimizer
