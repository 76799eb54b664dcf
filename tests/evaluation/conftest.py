from pathlib import Path

import numpy as np
import pytest

from frcnn.data.dataset import Sample


@pytest.fixture
def sample():
    """Makes a sample from xyxy boxes. Labels default to class 0."""

    def make(boxes=(), labels=0, scores=1.0, difficult=False, crowd=False, areas=None):
        boxes = np.array(boxes, float).reshape(-1, 4)
        labels, scores, difficult, crowd = (
            np.full(len(boxes), value, kind)
            for value, kind in [(labels, np.int64), (scores, float), (difficult, bool), (crowd, bool)]
        )
        areas = None if areas is None else np.array(areas, float)
        return Sample(Path("image.jpg"), 640, 640, boxes, labels, difficult, crowd, areas, scores)

    return make


@pytest.fixture
def scene(sample):
    """Makes seeded truth and predictions, with near misses, duplicates, wrong classes, ties and empty images."""

    def make(seed, images=12, detections=30, classes=3, difficult=0.0):
        rng = np.random.default_rng(seed)
        truth, found = [], []
        for _ in range(images):
            n, m = rng.integers(8), rng.integers(detections) * (rng.random() < 0.85)
            corners, sides = rng.integers(200, size=(n + 2, 2)), rng.integers(12, 150, size=(n + 2, 2))
            boxes, labels = np.hstack([corners, corners + sides]), rng.integers(classes, size=n + 2)
            areas = sides[:n].prod(1) * rng.uniform(0.3, 1, n) if seed % 2 else None
            flags = {"difficult": rng.random(n) < difficult, "crowd": rng.random(n) < 0.15}
            truth.append(sample(boxes[:n], labels[:n], areas=areas, **flags))
            seen = rng.integers(n + 2, size=m)  # the last two boxes are no objects
            named = np.where(rng.random(m) < 0.8, labels[seen], rng.integers(classes, size=m))
            found.append(sample(boxes[seen] + rng.integers(-5, 6, size=(m, 4)), named, rng.integers(1, 20, m) / 20))
        return truth, found

    return make
