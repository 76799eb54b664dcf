"""Small objects in large images: detection in overlapping tiles, at the tile's size and at each double of it.

An object that a seam cuts is whole in the next tile. One too large for that is whole in a tile of a coarser level.
So cut boxes are dropped, and what is left to do is to drop doubles.
"""

import math
from collections.abc import Callable, Iterator
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from frcnn.model.records import Objects
from frcnn.ops.boxes import sides
from frcnn.ops.nms import nms

OVERLAP = 1 / 3  # of a tile's side, at least
SEAM = 0.02  # a box this near to a seam is taken to be cut
COARSE = 1 / 12  # a coarse tile's boxes count from this size on; a finer tile has a better view of smaller ones


def detect_in_tiles(detect: Callable[[Tensor], Objects], pixels: Tensor, tile: int, iou: float) -> Objects:
    """Only one tile at a time is in the network."""
    extent = torch.tensor([pixels.shape[2], pixels.shape[1]] * 2)
    parts, windows = [], []
    for level, image in enumerate(_halves(pixels, tile)):
        size = torch.tensor([image.shape[2], image.shape[1]] * 2)
        for top, left in product(*(starts(side, tile) for side in image.shape[1:])):
            found = detect(image[:, top : top + tile, left : left + tile])
            assert found.scores is not None
            window = torch.tensor([left, top, left + tile, top + tile]).minimum(size)
            boxes = found.boxes.cpu() + window[:2].repeat(2)
            cut = (((boxes - window).abs() < SEAM * tile) & (window > 0) & (window < size)).any(1)
            keep = ~cut & (sides(boxes).amax(1) >= COARSE * tile * (level > 0))
            parts.append((boxes[keep] * (extent / size), found.labels.cpu()[keep], found.scores.cpu()[keep]))
            windows.append((window * (extent / size), level))
    boxes, labels, scores = (torch.cat(field) for field in zip(*parts, strict=True))

    # NMS within each tile, since over a whole large image its time would grow as the square.
    alive, lengths = torch.ones_like(labels, dtype=torch.bool), sides(boxes).amax(1)
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    for window, level in windows:
        large = lengths >= COARSE * tile * 2**level * (level > 0)
        rivals = (alive & large & ((centres >= window[:2]) & (centres <= window[2:])).all(1)).nonzero()[:, 0]
        alive[rivals] = False
        alive[rivals[nms(boxes[rivals], scores[rivals], labels[rivals], iou, len(rivals))]] = True
    order = alive.nonzero()[:, 0][scores[alive].argsort(descending=True, stable=True)]
    return Objects(boxes[order], labels[order], scores[order])


def starts(side: int, tile: int) -> list[int]:
    """Evenly spread, so that the last tile ends where the image does."""
    gaps = math.ceil(max(0, side - tile) / (tile * (1 - OVERLAP)))
    return [round(gap * (side - tile) / max(gaps, 1)) for gap in range(gaps + 1)]


def _halves(pixels: Tensor, tile: int) -> Iterator[Tensor]:
    """The image, then halved again and again until one tile holds it."""
    yield pixels
    while (longest := max(pixels.shape[1:])) > tile:
        size = [max(1, round(side * max(0.5, tile / longest))) for side in pixels.shape[1:]]
        pixels = F.interpolate(pixels.cpu()[None], size, mode="bilinear", antialias=True)[0]
        yield pixels
