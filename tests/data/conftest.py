import json
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from frcnn.data import read_dataset


class Maker:
    """Writes a dataset's files. Unless told otherwise, an image is 100x80 with one dog at (10, 20, 50, 60)."""

    DOG = ("dog", 10, 20, 50, 60)
    YOLO_DOG = "0 0.3 0.5 0.4 0.5\n"

    def __init__(self, root: Path):
        self.root = root

    def file(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def image(self, name, size=(100, 80), orientation=None, **options):
        """Each name gets a picture of its own."""
        pixels = np.random.default_rng(zlib.crc32(name.encode())).integers(0, 256, (4, 4, 3), np.uint8)
        if orientation is not None:
            options["exif"] = Image.Exif()
            options["exif"][0x0112] = orientation
        path = self.file(name, b"")
        Image.fromarray(pixels).resize(size).save(path, **options)
        return path

    def voc(self, name, boxes=(DOG,), filename="", size=(100, 80), encoding="utf-8"):
        objects = "".join(
            f"<object><name>{label}</name><bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax>"
            "</bndbox></object>\n"
            for label, x1, y1, x2, y2 in boxes
        )
        text = (
            f'<?xml version="1.0" encoding="{encoding}"?>\n<annotation><filename>{filename}</filename>\n'
            f"<size><width>{size[0]}</width><height>{size[1]}</height></size>\n{objects}</annotation>\n"
        )
        return self.file(name, text.encode(encoding))

    def pair(self, stem, boxes=(DOG,)):
        self.voc(f"{stem}.xml", boxes)
        return self.image(f"{stem}.jpg")

    def coco(self, name, images, categories=None, annotations=None):
        dog = {"category_id": 1, "bbox": [10, 20, 40, 40]}
        file = {
            "images": [{"id": i, "file_name": image, "width": 100, "height": 80} for i, image in enumerate(images)],
            "categories": categories or [{"id": 1, "name": "dog"}],
            "annotations": annotations or [{"id": i, "image_id": i, **dog} for i in range(len(images))],
        }
        return self.file(name, json.dumps(file))

    def read(self, name="", *args, **options):
        return read_dataset(self.root / name, *args, **options)

    def boxes(self, dataset=None):
        """{image: [(class, x1, y1, x2, y2)]}"""
        dataset = dataset or self.read()
        return {
            sample.image.relative_to(dataset.root).as_posix(): [
                (dataset.classes[label], *box) for label, box in zip(sample.labels, sample.boxes.round(3), strict=True)
            ]
            for sample in dataset.samples
        }

    def splits(self, dataset=None):
        dataset = dataset or self.read()
        return {
            name: sorted(sample.image.relative_to(dataset.root).as_posix() for sample in split)
            for name, split in dataset.splits.items()
        }

    def problems(self, dataset=None):
        return sorted((problem.kind, problem.file) for problem in (dataset or self.read()).problems)


@pytest.fixture
def make(tmp_path):
    (tmp_path / "dataset").mkdir()
    return Maker(tmp_path / "dataset")
