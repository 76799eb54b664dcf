"""Training on parts of images, where whole ones would shrink their objects to a few pixels."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from frcnn.config import Config
from frcnn.data.dataset import Sample

AROUND_OBJECTS = 0.75  # of crops; the rest fall anywhere, so that empty ground is seen too
LEAST_VISIBLE = 0.6  # of an object's area; with less in the crop, it is neither positive nor negative
MOST_CROPS = 64  # of one image in an epoch


def crop_count(sample: Sample, config: Config) -> int:
    return min(MOST_CROPS, math.ceil(sample.width * sample.height / config.tile**2)) if config.tile else 1


def repeated(samples: Sequence[Sample], config: Config) -> list[Sample]:
    """An epoch's images: each as often as it takes crops to cover it."""
    return [sample for sample in samples for _ in range(crop_count(sample, config))]


def fixed_crops(samples: Sequence[Sample], config: Config) -> list[Sample]:
    """The same crops each time, one from every image before a second from any. Without a tile, the images."""
    if not config.tile:
        return list(samples)
    random, turns = np.random.default_rng(0), range(MOST_CROPS)
    return [crop(s, config.tile, random) for turn in turns for s in samples if turn < crop_count(s, config)]


def crop(sample: Sample, tile: int, random: np.random.Generator) -> Sample:
    """A window of the tile's size, or of the double that suits a large object, as in prediction."""
    size = np.array([sample.width, sample.height])
    boxes = sample.boxes[~sample.ignored]
    if len(boxes) and random.random() < AROUND_OBJECTS:
        low, high = random.choice(boxes).reshape(2, 2)
    else:
        low = high = random.uniform(0, size)
    sides = np.minimum(size, tile * 2 ** math.ceil(math.log2(max(1, 2 * (high - low).max() / tile))))
    corner = np.clip(high - sides + random.random(2) * (sides - high + low), 0, size - sides).round().astype(int)
    boxes = np.clip(sample.boxes - np.tile(corner, 2), 0, np.tile(sides, 2))
    visible = (boxes[:, 2:] - boxes[:, :2]).prod(1) / (sample.boxes[:, 2:] - sample.boxes[:, :2]).prod(1)
    window = tuple((np.concatenate([corner, corner + sides]) / np.tile(size, 2)).tolist())
    part = replace(sample, width=int(sides[0]), height=int(sides[1]), window=window, boxes=boxes, areas=None)
    return replace(part, difficult=sample.difficult | (visible < LEAST_VISIBLE)).where(visible > 0)
