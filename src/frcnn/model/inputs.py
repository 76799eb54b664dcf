"""From images of any size to one batch."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from frcnn.config import Config

MIN_SIDE = 32  # of a batch, so that the trunk's coarsest map has a cell


class ImageBatch(NamedTuple):
    pixels: Tensor  # (N, 3, H, W), normalised, padded below and to the right
    sizes: list[tuple[int, int]]  # each image's height and width in `pixels`
    scales: list[tuple[float, float]]  # how much each was enlarged, along x and y


def resized_size(height: int, width: int, config: Config) -> tuple[int, int]:
    scale = min(config.short_side / min(height, width), config.long_side / max(height, width))
    return max(1, int(height * scale)), max(1, int(width * scale))


def make_batch(images: Sequence[Tensor], config: Config, device: torch.device, resize: bool = True) -> ImageBatch:
    """Images are RGB, (3, H, W), and either uint8 or floats from 0 to 1."""
    given = [(image.shape[1], image.shape[2]) for image in images]
    sizes = [resized_size(*size, config) for size in given] if resize else given
    height, width = (-(-max(MIN_SIDE, *sides) // config.pad_to) * config.pad_to for sides in zip(*sizes, strict=True))
    pixels = torch.zeros(len(images), height, width, 3, device=device).permute(0, 3, 1, 2)
    mean, std = torch.tensor([config.mean, config.std]).to(device, non_blocking=True)[..., None, None]
    for slot, image, size in zip(pixels, images, sizes, strict=True):
        white = 255 if image.dtype == torch.uint8 else 1
        image = image.to(device, non_blocking=True)[None].to(torch.float32, memory_format=torch.channels_last)
        if image.shape[2:] != size:
            image = F.interpolate(image, size, mode="bilinear", antialias=config.antialias)
        slot[:, : size[0], : size[1]] = (image[0] - mean * white).div_(std * white)
    return ImageBatch(
        pixels, sizes, [(new[1] / old[1], new[0] / old[0]) for new, old in zip(sizes, given, strict=True)]
    )
