"""Muon (Jordan et al. 2024): momentum, with each matrix's step made equally long in all of its directions.

A detector's inputs are so alike that a few directions take up nearly all of a plain gradient, and the rest are learnt
slowly. torch has this optimiser too, but for neither convolutions nor a processor without bf16.
"""

from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.9
POLYNOMIAL = 3.4445, -4.775, 2.0315  # applied again and again, it takes any singular value to about 1
ROUNDS = 4


class Muon(torch.optim.Optimizer):
    """Like torch's fused optimisers, it divides gradients by `grad_scale`, and does nothing on `found_inf`."""

    grad_scale: Tensor | None
    found_inf: Tensor

    def __init__(self, groups: list[dict[str, Any]]) -> None:
        super().__init__(groups, {})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        sound = 1 - self.found_inf
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                gradient = weight.grad if self.grad_scale is None else weight.grad.div_(self.grad_scale)
                gradient.nan_to_num_(0, 0, 0)
                if not self.state[weight]:
                    self.state[weight]["momentum"] = torch.zeros_like(weight)
                momentum = self.state[weight]["momentum"].lerp_(gradient, (1 - MOMENTUM) * sound)
                matrix = gradient.lerp_(momentum, MOMENTUM).mul_(sound).movedim(1, -1).flatten(1)
                step = evened(matrix).view_as(weight.movedim(1, -1)).movedim(-1, 1)
                length = 0.2 * max(matrix.shape) ** 0.5  # so that a rate means what it does for AdamW
                weight.mul_(1 - group["lr"] * group["weight_decay"] * sound).sub_(step, alpha=group["lr"] * length)


def evened(matrix: Tensor) -> Tensor:
    """The matrix with its singular values near 1, by Newton–Schulz iteration on the smaller of its Gram matrices."""
    if len(matrix) > matrix.shape[1]:
        return evened(matrix.T).T
    gram = matrix @ matrix.T
    size = gram.trace() + 1e-18
    gram, total = gram / size, size.rsqrt()
    for left in reversed(range(ROUNDS)):
        factor = torch.addmm(gram, gram, gram, beta=POLYNOMIAL[1], alpha=POLYNOMIAL[2])
        factor.diagonal().add_(POLYNOMIAL[0])
        total = factor @ total if total.ndim else factor * total
        gram = factor @ gram @ factor if left else gram
    return total @ matrix
