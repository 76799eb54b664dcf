"""The reference boxes at every cell of every map (Ren et al., section 3.1.1)."""

import torch
from torch import Tensor

from frcnn.config import Config
from frcnn.model.records import Features


def anchors_for(features: Features, config: Config) -> list[Tensor]:
    """For each level, (H × W × A, 4): row by row, then cell by cell, then by ratio, then by size."""
    anchors = []
    for level, stride, sizes in zip(features.maps, features.strides, config.anchor_sizes, strict=True):
        height, width = level.shape[2:]
        shapes = [(size / ratio**0.5, size * ratio**0.5) for ratio in config.anchor_ratios for size in sizes]
        half = torch.tensor(shapes).to(level.device, non_blocking=True) / 2
        x, y = (torch.arange(cells, device=level.device) for cells in (width, height))
        if config.torchvision_anchors:
            half, x, y = half.round(), x * (features.padded_size[1] // width), y * (features.padded_size[0] // height)
        else:
            x, y = (x + 0.5) * stride, (y + 0.5) * stride
        centres = torch.stack(torch.meshgrid(x, y, indexing="xy") * 2, -1).view(-1, 1, 4)
        anchors.append((centres + torch.cat([-half, half], 1)).view(-1, 4))
    return anchors
