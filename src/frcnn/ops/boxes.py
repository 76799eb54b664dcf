"""Box geometry, and the deltas that turn one box into another (Ren et al., equation 2)."""

import math

import torch
from torch import Tensor

MAX_LOG_SCALE = math.log(1000 / 16)  # keeps exp() finite while a new network predicts nonsense


def sides(boxes: Tensor) -> Tensor:
    """Width and height, (..., 2)."""
    return boxes[..., 2:] - boxes[..., :2]


def area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def intersection(a: Tensor, b: Tensor) -> Tensor:
    """The area that a and b share. Like the two functions below, it broadcasts: pass a[:, None] for all pairs."""
    width = torch.minimum(a[..., 2], b[..., 2]) - torch.maximum(a[..., 0], b[..., 0])
    height = torch.minimum(a[..., 3], b[..., 3]) - torch.maximum(a[..., 1], b[..., 1])
    return width.relu_() * height.relu_()


def iou(a: Tensor, b: Tensor) -> Tensor:
    shared = intersection(a, b)
    return shared / (area(a) + area(b) - shared).clamp(min=1e-9)


def generalized_iou(a: Tensor, b: Tensor) -> Tensor:
    """IoU less the empty share of the box around both, so that it has a slope even with no overlap."""
    union = area(a) + area(b) - intersection(a, b)
    around = torch.maximum(a[..., 2:], b[..., 2:]) - torch.minimum(a[..., :2], b[..., :2])
    return iou(a, b) - 1 + union / (around[..., 0] * around[..., 1]).clamp(min=1e-9)


def clip(boxes: Tensor, size: tuple[int, int]) -> Tensor:
    height, width = size
    corners = boxes.unflatten(-1, (2, 2))
    return torch.stack([corners[..., 0].clamp(0, width), corners[..., 1].clamp(0, height)], -1).flatten(-2)


def scaled_about_centre(boxes: Tensor, factor: float) -> Tensor:
    margin = sides(boxes) * (factor - 1) / 2
    return boxes + torch.cat([-margin, margin], -1)


def encode(boxes: Tensor, references: Tensor, scale: tuple[float, float] = (1, 1)) -> Tensor:
    """The deltas from references to boxes: a shift of the centre, and a log of the size, each times its `scale`."""
    size, reference_size = sides(boxes), sides(references)
    shift = (boxes[..., :2] + size / 2 - references[..., :2] - reference_size / 2) / reference_size
    return torch.cat([shift * scale[0], (size / reference_size).log() * scale[1]], -1)


def decode(deltas: Tensor, references: Tensor, scale: tuple[float, float] = (1, 1)) -> Tensor:
    """The inverse of `encode`."""
    reference_size = sides(references)
    centre = references[..., :2] + reference_size * (0.5 + deltas[..., :2] / scale[0])
    half = reference_size / 2 * (deltas[..., 2:] / scale[1]).clamp(max=MAX_LOG_SCALE).exp()
    return torch.cat([centre - half, centre + half], -1)
