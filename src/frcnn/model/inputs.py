"""From images of any size to one batch."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from frcnn.config import Config
from frcnn.model.records import Features

MIN_SIDE = 32  # of a batch, so that the trunk's coarsest map has a cell

# min and max, also for sizes that an export leaves open
least: Callable[[Any, Any], Any] = torch.sym_min
most: Callable[[Any, Any], Any] = torch.sym_max


class ImageBatch(NamedTuple):
    pixels: Tensor  # (N, 3, H, W), normalised, padded below and to the right
    sizes: list[tuple[int, int]]  # each image's height and width in `pixels`
    scales: list[tuple[float, float]]  # how much each was enlarged, along x and y
    tokens: Sequence[Tensor] = ()  # of each image, where there is a transformer
    features: Features | None = None  # if they have been computed already


def resized_size(height: int, width: int, config: Config) -> tuple[int, int]:
    scale = least(config.short_side / least(height, width), config.long_side / most(height, width))
    return most(1, math.trunc(height * scale)), most(1, math.trunc(width * scale))


def make_batch(images: Sequence[Tensor], config: Config, device: torch.device, resize: bool = True) -> ImageBatch:
    """Images are RGB, (3, H, W), and either uint8 or floats from 0 to 1."""
    given = [(image.shape[1], image.shape[2]) for image in images]
    sizes = [resized_size(*size, config) for size in given] if resize else given
    height, width = (
        (reduce(most, sides, MIN_SIDE) + config.pad_to - 1) // config.pad_to * config.pad_to
        for sides in zip(*sizes, strict=True)
    )
    padded = [
        F.pad(prepared(image, size, config, device), (0, width - size[1], 0, height - size[0]))
        for image, size in zip(images, sizes, strict=True)
    ]
    scales = [(new[1] / old[1], new[0] / old[0]) for new, old in zip(sizes, given, strict=True)]
    return ImageBatch(torch.cat(padded), sizes, scales)


def prepared(image: Tensor, size: tuple[int, int], config: Config, device: torch.device) -> Tensor:
    """(1, 3, *size), channels-last and normalised."""
    white = 255 if image.dtype == torch.uint8 else 1
    mean, std = white * torch.tensor([config.mean, config.std]).to(device, non_blocking=True)[..., None, None]
    image = sent(image, device)[None].to(torch.float32, memory_format=torch.channels_last)
    return (F.interpolate(image, size, mode="bilinear", antialias=config.antialias) - mean).div_(std)


def sent(tensor: Tensor, device: torch.device) -> Tensor:
    """On the device. A GPU fetches a large tensor while the host goes on only if it lies in pinned memory."""
    if device.type == "cuda" and tensor.is_cpu:
        tensor = torch.empty_like(tensor, pin_memory=True).copy_(tensor)
    return tensor.to(device, non_blocking=True)
