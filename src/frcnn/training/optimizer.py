"""Which optimiser moves each weight, and how fast."""

from typing import Any

import torch
from torch import Tensor, nn

from frcnn.config import Config
from frcnn.model.faster_rcnn import FasterRCNN
from frcnn.training.muon import Muon


class Optimizer:
    """SGD or AdamW, and with it Muon where the configuration asks for that."""

    def __init__(self, model: FasterRCNN, processes: int) -> None:
        config, self.max_gradient = model.config, model.config.max_gradient
        weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        self.weights = list(weights.values())
        for_muon = {name: weights.pop(name) for name in list(weights) if _takes_muon(name, weights[name], config)}
        groups = _groups(weights, config, processes)
        first = _sgd(groups) if config.optimizer == "sgd" else torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)
        self.parts = [first, Muon(_groups(for_muon, config, processes))] if for_muon else [first]

    def step(self, share_of_peak: float, scaler: torch.GradScaler) -> Tensor:
        """Gives the gradient's norm. If that is not finite, nothing changes."""
        for part in self.parts:
            scaler.unscale_(part)
        norm = nn.utils.get_total_norm([weight.grad for weight in self.weights if weight.grad is not None])
        shortening = (norm / self.max_gradient).clamp(min=1) if self.max_gradient else None
        for part in self.parts:
            # A fused optimiser reads these on the device: it divides gradients by one, and skips the step on the other.
            vars(part).update(grad_scale=shortening, found_inf=(~norm.isfinite()).float())
            for group in part.param_groups:
                group["lr"] = group["peak"] * share_of_peak
            part.step()
            part.zero_grad()
        return norm

    def state_dict(self) -> list[dict[str, Any]]:
        return [part.state_dict() for part in self.parts]

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        for part, state in zip(self.parts, states, strict=True):
            part.load_state_dict(state)


def _takes_muon(name: str, weight: Tensor, config: Config) -> bool:
    """The matrices of the new hidden layers."""
    hidden = weight.ndim > 1 and not name.endswith(("scores.weight", "deltas.weight"))
    return config.optimizer == "muon" and hidden and not name.startswith("trunk.")


def _groups(weights: dict[str, nn.Parameter], config: Config, processes: int) -> list[dict[str, Any]]:
    """By their peak rate and their decay."""
    rate = config.rate * processes ** (1 if config.optimizer == "sgd" else 0.5)  # for the larger batch
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for name, weight in weights.items():
        peak = rate * (config.trunk_rate if name.startswith("trunk.") else 1)
        peak *= config.muon_rate if _takes_muon(name, weight, config) else 1
        peak *= config.bias_rate if name.endswith(".bias") else 1
        groups.setdefault((peak, config.weight_decay if weight.ndim > 1 else 0), []).append(weight)
    return [{"params": params, "peak": peak, "weight_decay": decay} for (peak, decay), params in groups.items()]


def _sgd(groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
    optimizer = torch.optim.SGD(groups, momentum=0.9, fused=True)
    for group in groups:  # left to itself, a skipped first step would leave these uninitialised
        optimizer.state.update({weight: {"momentum_buffer": torch.zeros_like(weight)} for weight in group["params"]})
    return optimizer
