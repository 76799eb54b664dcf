"""The reference boxes at every cell of every map (Ren et al., section 3.1.1)."""

from functools import lru_cache

import torch
from torch import Tensor

from frcnn.config import Config
from frcnn.model.records import Features


def anchors_for(features: Features, config: Config) -> list[Tensor]:
    """For each level, (H × W × A, 4): row by row, then cell by cell, then by ratio, then by size."""
    anchors = []
    for level, stride, sizes in zip(features.maps, features.strides, config.anchor_sizes, strict=True):
        height, width = level.shape[2:]
        if config.torchvision_anchors:
            steps = features.padded_size[0] // height, features.padded_size[1] // width
        else:
            steps = stride, stride
        anchors.append(
            _grid(height, width, steps, sizes, config.anchor_ratios, config.torchvision_anchors, level.device)
        )
    return anchors


@lru_cache(maxsize=32)
def _grid(
    height: int,
    width: int,
    steps: tuple[int, int],
    sizes: tuple[float, ...],
    ratios: tuple[float, ...],
    like_torchvision: bool,
    device: torch.device,
) -> Tensor:
    half = torch.tensor([[size / ratio**0.5 / 2, size * ratio**0.5 / 2] for ratio in ratios for size in sizes])
    half, offset = (half.round(), 0.0) if like_torchvision else (half, 0.5)
    x, y = (torch.arange(width) + offset) * steps[1], (torch.arange(height) + offset) * steps[0]
    centres = torch.stack(torch.meshgrid(x, y, indexing="xy"), -1).view(-1, 1, 2)
    return torch.cat([centres - half, centres + half], -1).view(-1, 4).to(device)
