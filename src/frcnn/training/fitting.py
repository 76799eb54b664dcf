"""Settings chosen from the training images, for the presets that are not fixed recipes."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from frcnn.config import Config
from frcnn.data.dataset import Sample
from frcnn.training.crops import repeated

LEAST_SIDE = 320  # px
SMALL_OBJECT = 24  # px: images are sized so that nine objects in ten are larger than this...
MOST_PIXELS = 900_000  # ...as far as memory and time allow...
MOST_ENLARGED = 2  # ...and as far as the photos hold the detail
MOST_ELONGATED = 8
TINY_OBJECT = 20  # px: if objects would shrink below this, crops are taken instead...
CROP_SIDE = 512  # ...and scaled to this...
CROPPED_OBJECT = 32  # ...which brings the small objects to this
MOST_CROWDED = 1000  # objects in an image that the number of proposals provides for; each one costs time in every image


def fitted(config: Config, samples: Sequence[Sample], given: Collection[str] = ()) -> dict[str, Any]:
    """The settings that suit these images, other than those `given` by the user."""
    counts = np.array([np.count_nonzero(~sample.ignored) for sample in samples])
    short, long = np.sort([(sample.width, sample.height) for sample in samples]).T
    boxes = np.concatenate([sample.boxes[~sample.ignored] for sample in samples])
    labels = np.concatenate([sample.labels[~sample.ignored] for sample in samples])
    width, height = (boxes[:, 2:] - boxes[:, :2]).T
    sides = np.sqrt(width * height) / np.repeat(short, counts)  # as shares of the image's short side

    def quantiles(values: np.ndarray, *shares: float) -> list[float]:
        """Each class has an equal say, so that a rare small one is not drowned; a stray label or two has little."""
        weights = 1 / (np.bincount(labels)[labels] + 10)
        return np.quantile(values, shares, weights=weights, method="inverted_cdf").tolist()

    small, large = quantiles(sides, 0.1, 0.9)
    elongation = min(MOST_ELONGATED, float(np.quantile(long / short, 0.9)))
    usual = float(np.median(short))
    wanted = min(max(SMALL_OBJECT / small, LEAST_SIDE), MOST_ENLARGED * usual)
    short_side = 32 * max(2, round(min(wanted, math.sqrt(MOST_PIXELS / elongation)) / 32))
    short_side, tile = config.short_side if "short_side" in given else short_side, config.tile
    if not {"tile", "short_side"} & set(given):
        shrunk = small * short_side < TINY_OBJECT and usual > 1.25 * short_side
        tile = 32 * round(CROP_SIDE * max(1 / MOST_ENLARGED, small * usual / CROPPED_OBJECT) / 32) if shrunk else 0
    most_in_an_image = int(counts.max())
    if tile:  # from here on, a crop is the image
        short_side, elongation = short_side if "short_side" in given else CROP_SIDE, 1
        small, large = small * usual / tile, min(0.5, large * usual / tile)
        counts = np.ceil(counts * np.minimum(1, 4 * tile**2 / (short * long)))  # objects gather in places

    shape = len(config.anchor_sizes), len(config.anchor_sizes[0])
    least, most = np.clip(small * short_side, 8, 32), max(large * short_side, 4 * config.strides[-1])
    flat, typical, tall = quantiles(height / width, 0.1, 0.5, 0.9)
    crowd = min(MOST_CROWDED, math.ceil(np.quantile(counts, 0.99)))
    chosen = {
        "short_side": short_side,
        "long_side": 32 * math.ceil(short_side * max(elongation, 5 / 3) / 32),
        "tile": tile,
        "anchor_sizes": np.geomspace(least, most, math.prod(shape)).round().reshape(shape).tolist(),
        "anchor_ratios": [
            float(f"{ratio:.2g}") for ratio in (min(flat, typical / 1.4), typical, max(tall, typical * 1.4))
        ],
        "train_proposals": np.maximum(config.train_proposals, (4 * crowd, 3 * crowd)).tolist(),
        "test_proposals": np.maximum(config.test_proposals, (8 * crowd, 4 * crowd)).tolist(),
        "roi_samples": int(np.clip(4 * counts.mean(), 128, 512)),
        "max_detections": max(100, 2 * most_in_an_image),
        "epochs": max(3, round(130 / math.sqrt(len(repeated(samples, config.changed({"tile": tile})))))),
    }
    return {name: value for name, value in chosen.items() if name not in given}
