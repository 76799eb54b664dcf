"""One step of gradient descent, and the running average of the weights."""

import copy
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from frcnn.model.faster_rcnn import FasterRCNN, Images
from frcnn.model.records import Objects
from frcnn.training.optimizer import Optimizer
from frcnn.training.schedule import SCHEDULES, rate_share

AVERAGE_EVERY = 4  # steps
STATEFUL = ("model", "result", "spare", "optimizer", "scaler")


class Learner:
    def __init__(self, model: FasterRCNN, processes: int = 1, schedule: str = "joint") -> None:
        self.model, self.processes, self.phases = model, processes, SCHEDULES[schedule]
        self.trainable = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        self.scaler = torch.GradScaler(model.device.type, enabled=model.precision == torch.float16)
        self.result = _copy(model) if model.config.average else model  # what is validated and saved
        # The pre-trained trunk during the first of the four steps, and the first step's network during the second.
        self.spare = _copy(model, model.head) if len(self.phases) > 1 else None
        self._prepare(place=0, first_step=0)

    def _prepare(self, place: int, first_step: int) -> None:
        self.phase, self.first_step = self.phases[place], first_step
        for name, weight in self.trainable.items():
            weight.requires_grad_(self.phase.trains(name))
        self.optimizer = Optimizer(self.model, self.processes)
        self.together = _distributed(self.model) if self.processes > 1 else None

    def _next_phase(self, number: int) -> None:
        model, spare, place = self.model, self.spare, self.phases.index(self.phase) + 1
        model.load_state_dict(self.result.state_dict())
        if spare and self.phases[place].other_proposals:
            self.spare = _copy(model, model.head)
            shared = {name: w for name, w in spare.state_dict().items() if name.startswith(("trunk.", "pyramid."))}
            model.load_state_dict(shared, strict=False)
            self.result.load_state_dict(model.state_dict())
        self._prepare(place, number)

    def step(self, batches: Sequence[tuple[Images, Sequence[Objects]]], number: int, progress: float) -> Tensor:
        """Learn from the batches, and give the four losses. A step that is not finite does nothing, and gives NaN."""
        while self.phase.end <= progress < 1:
            self._next_phase(number)
        config, phase = self.model.config, self.phase
        proposer = self.spare if phase.other_proposals else None
        if not self.model.training:
            self.model.train()
        values = []
        for left, (images, targets) in zip(reversed(range(len(batches))), batches, strict=True):
            with self.together.no_sync() if self.together and left else nullcontext():
                losses = (self.together or self.model)(images, targets, phase.only, proposer)
                share = 1 / len(batches) + 0 * losses.total.detach()  # a loss that is not finite spoils the gradient
                self.scaler.scale(losses.total * share).backward()
            values.append(torch.stack(losses).detach())
        share_of_peak = rate_share(config, (progress - phase.start) / (phase.end - phase.start))
        norm = self.optimizer.step(share_of_peak, self.scaler)
        self.scaler.update()
        if self.result is not self.model and (taken := number - self.first_step) % AVERAGE_EVERY == 0:
            self._average(min(1, AVERAGE_EVERY / (config.average * (taken + 1))))
        if self.scaler.is_enabled():  # in fp16, gradients overflow now and then while the scale is being found
            norm = torch.where(self.scaler.scale(torch.ones_like(norm)) < 1, norm, 0)
        return torch.stack(values).mean(0) + 0 * norm

    @torch.no_grad()
    def _average(self, share: float) -> None:
        for average, weight in zip(self.result.parameters(), self.model.parameters(), strict=True):
            if weight.requires_grad:
                average.lerp_(weight, share)

    def state_dict(self) -> dict[str, Any]:
        parts = {name: part.state_dict() for name in STATEFUL if (part := getattr(self, name)) is not None}
        return {"phase": (self.phases.index(self.phase), self.first_step), **parts}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._prepare(*state["phase"])
        for name in STATEFUL:
            if state.get(name):  # a run that was not in fp16 has no scaler to restore
                getattr(self, name).load_state_dict(state[name])


def _copy(model: FasterRCNN, *shared: nn.Module) -> FasterRCNN:
    """Frozen weights are shared too."""
    frozen = (weight for weight in model.parameters() if not weight.requires_grad)
    return copy.deepcopy(model, {id(part): part for part in (*frozen, *shared)})


def _distributed(model: FasterRCNN) -> DistributedDataParallel:
    on_gpus = model.device.type == "cuda" and distributed.is_nccl_available()
    return DistributedDataParallel(model, process_group=distributed.new_group(backend="nccl") if on_gpus else None)
