"""A small generated dataset, for trying the detector with no data at hand."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from frcnn.data.dataset import Dataset, Sample
from frcnn.data.writing import write_dataset

CORNERS = {"disc": 48, "square": 4, "triangle": 3}
WIDTH, HEIGHT = 288, 192
CELL = 96  # each holds at most one shape


def write_shapes(folder: Path, counts: dict[str, int], overwrite: bool = False) -> None:
    """Shapes of any colour, size and angle on blotchy backgrounds, with VOC labels, in a folder for each split."""
    random = np.random.default_rng(0)
    for split, count in counts.items():
        (folder / split).mkdir(parents=True, exist_ok=overwrite)
        samples = [_draw(folder / split / f"{split}-{number:03}.jpg", random) for number in range(count)]
        dataset = Dataset(folder, "voc", list(CORNERS), {"all": samples})
        write_dataset(dataset, folder / split, "voc", overwrite=overwrite, images=False)


def _draw(path: Path, random: np.random.Generator) -> Sample:
    blotches = Image.fromarray(random.integers(150, 256, (6, 9, 3), dtype=np.uint8))
    image = blotches.resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC)
    cells = random.permutation([(x, y) for x in range(0, WIDTH, CELL) for y in range(0, HEIGHT, CELL)])
    labels, boxes = random.integers(len(CORNERS), size=random.integers(2, 6)), []
    for cell, label in zip(cells, labels, strict=False):
        radius = random.uniform(20, 45)
        angles = random.uniform(0, 7) + np.linspace(0, 2 * np.pi, list(CORNERS.values())[label], endpoint=False)
        outline = (
            cell + random.uniform(radius, CELL - radius, 2) + radius * np.stack([np.cos(angles), np.sin(angles)], 1)
        )
        ImageDraw.Draw(image).polygon(outline.ravel().tolist(), tuple(random.integers(0, 170, 3)))
        boxes.append([*outline.min(0), *outline.max(0)])
    image.save(path, quality=90)
    return Sample(path, WIDTH, HEIGHT, np.round(boxes, 1), labels, labels < 0, labels < 0)
