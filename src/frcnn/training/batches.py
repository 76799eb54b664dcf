"""Training batches. Each depends only on the seed and its number."""

from collections import Counter
from collections.abc import Generator, Sequence
from functools import lru_cache
from itertools import count
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from frcnn.config import Config
from frcnn.data.dataset import Sample
from frcnn.data.images import read_sample
from frcnn.detections import as_pixels, as_target
from frcnn.model.inputs import resized_size
from frcnn.model.records import Objects
from frcnn.prefetch import prefetched
from frcnn.training.crops import crop

PATCH = 14  # px, of DINOv2: an image is decoded with at least the detail that its patches hold


class View(NamedTuple):
    """An image or crop as a transformer is given it: the same in each epoch, whatever the augmentation."""

    image: Image.Image
    mirrored: bool  # in the batch


class Batch(NamedTuple):
    samples: list[Sample]
    images: list[torch.Tensor]  # uint8, at the size that the network sees
    targets: list[Objects]
    views: list[View]


def batches_per_epoch(samples: Sequence[Sample], config: Config) -> int:
    return -(-len(samples) // config.batch_size)


def rare_first(samples: Sequence[Sample], seed: int) -> list[Sample]:
    """A random order in which any first few images show each class, and empty ground, about equally often."""
    counts = [Counter(sample.labels[~sample.ignored].tolist() or [None]) for sample in samples]
    images = Counter(label for own in counts for label in own)
    worth = [sum(objects**0.5 / images[label] for label, objects in own.items()) for own in counts]
    return [samples[i] for i in np.argsort(np.random.default_rng([seed, 3]).exponential(size=len(worth)) / worth)]


def batches(
    samples: Sequence[Sample], config: Config, seed: int, first: int = 0, every: int = 1, ranked: bool = False
) -> Generator[Batch]:
    """Endless batches, loaded ahead of their use. Several processes share them out by `first` and `every`.

    The first epoch keeps the order of `ranked` samples.
    """

    @lru_cache(maxsize=2)
    def plan(epoch: int) -> list[np.ndarray]:
        """Wide images go with wide ones and tall with tall, so that little of a batch is padding."""
        random = np.random.default_rng([seed, 0, epoch])
        in_order = ranked and not epoch
        places = np.arange(len(samples)) if in_order else random.permutation(len(samples))
        order = np.array(sorted(places.tolist(), key=lambda i: samples[i].width < samples[i].height))
        groups = np.split(order, range(config.batch_size, len(order), config.batch_size))
        return sorted(groups, key=min) if in_order else [groups[i] for i in random.permutation(len(groups))]

    def load(number: int) -> Batch:
        epoch, place = divmod(number, batches_per_epoch(samples, config))
        random = np.random.default_rng([seed, 1, number])
        chosen, zoom = [samples[i] for i in plan(epoch)[place]], random.uniform(*config.zoom)
        images, targets, views = zip(*(augment(sample, config, zoom, random) for sample in chosen), strict=True)
        return Batch(chosen, list(images), list(targets), list(views))

    return prefetched(load, count(first, every))


def augment(
    sample: Sample, config: Config, zoom: float, random: np.random.Generator
) -> tuple[torch.Tensor, Objects, View]:
    sample = crop(sample, config.tile, random) if config.tile else sample
    size = resized_size(sample.height, sample.width, config)
    for_patches = PATCH * (config.transformer_tokens / sample.width / sample.height) ** 0.5
    sample, decoded = read_sample(sample, max(config.zoom[1] * size[1] / sample.width, for_patches))
    height, width = (max(1, round(side * zoom)) for side in size)
    image = decoded.resize((width, height), Image.Resampling.BILINEAR)
    boxes = sample.boxes * np.tile([width / sample.width, height / sample.height], 2)
    if mirrored := config.flip and random.random() < 0.5:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        boxes[:, [0, 2]] = width - boxes[:, [2, 0]]
    return as_pixels(image), as_target(sample, boxes), View(decoded, mirrored)
