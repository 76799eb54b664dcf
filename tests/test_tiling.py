import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import frcnn
from frcnn import Objects, presets
from frcnn.data import Sample, read_dataset
from frcnn.evaluation import score
from frcnn.tiling import detect_in_tiles
from frcnn.training.batches import augment
from frcnn.training.crops import crop


def perfect(pixels):
    """A detector of filled rectangles: it boxes whatever it sees of each, by its grey in the first channel."""
    assert max(pixels.shape) <= 200
    boxes = []
    for grey in pixels[0][pixels[1] == 255].unique():
        rows, columns = ((pixels[0] == grey) & (pixels[1] == 255)).nonzero().T
        boxes.append([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
    count = len(boxes)
    return Objects(torch.tensor(boxes).float().view(-1, 4), torch.zeros(count, dtype=torch.long), torch.rand(count))


@pytest.mark.parametrize("seed", range(6))
def test_each_object_is_found_once_and_whole_whatever_its_size_and_place(seed):
    random = np.random.default_rng(seed)
    width, height = random.integers(150, 1300, 2)
    pixels, boxes = torch.zeros(3, height, width, dtype=torch.uint8), []
    for grey in range(1, 60):
        sides = np.minimum(np.geomspace(600, 8, 60)[grey] * random.uniform(0.7, 1.4, 2), (width, height)).astype(int)
        x, y = random.integers(0, (width, height) - sides + 1)
        if not pixels[1, max(0, y - 9) : y + sides[1] + 9, max(0, x - 9) : x + sides[0] + 9].any():
            pixels[:2, y : y + sides[1], x : x + sides[0]] = torch.tensor([grey, 255])[:, None, None]
            boxes.append([x, y, x + sides[0], y + sides[1]])
    found = detect_in_tiles(perfect, pixels, 200, 0.5)
    errors = (torch.tensor(boxes)[:, None] - found.boxes).abs().amax(2).amin(1)
    lengths = torch.tensor([max(x2 - x1, y2 - y1) for x1, y1, x2, y2 in boxes])
    assert len(found.boxes) == len(boxes) and (errors <= 1 + 0.17 * lengths).all()


def test_a_sheet_is_read_in_tiles_as_well_as_its_parts_are(trained, shapes):
    detector = frcnn.load(trained, "cpu", "fp32")
    sheet, boxes, labels = Image.new("RGB", (640, 320), (125,) * 3), [], []
    for number, part in enumerate(read_dataset(shapes).splits["test"]):
        sheet.paste(Image.open(part.image), corner := (number % 4 * 160, number // 4 * 160))
        boxes += list(part.boxes + corner * 2)
        labels += list(part.labels)
    no = np.zeros(len(labels), bool)
    truth = Sample(Path("sheet"), *sheet.size, np.array(boxes), np.array(labels), no, no)
    tiled, whole = (detector.predict(sheet, 0.05, tile=tile).as_sample(truth.image) for tile in (128, 0))
    assert score([truth], [tiled], detector.classes, "voc12").headline > 0.9
    assert score([truth], [whole], detector.classes, "voc12").headline < 0.6


def test_crops_keep_their_boxes_on_their_objects(shapes):
    config = presets.FAST.changed({"tile": 100, "short_side": 100})
    random, seen = np.random.default_rng(0), 0
    for sample in read_dataset(shapes).splits["train"]:
        image, target, *_ = augment(sample, config, 1, random)
        for box, label in zip(target.boxes.numpy(), target.labels.tolist(), strict=True):
            rows, columns = np.nonzero(image[2 if label == 0 else 0].numpy() > 185)
            assert [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1] == pytest.approx(box, abs=1.5)
            seen += 1
    assert seen > 36


def test_a_mostly_cut_object_is_ignored_and_a_large_one_gets_a_larger_crop():
    no, random = np.zeros(1, bool), np.random.default_rng(0)
    large = Sample(Path("a"), 500, 500, np.array([[300.0, 300, 460, 460]]), np.array([0]), no, no)
    parts = [crop(large, 100, random) for _ in range(200)]
    assert {part.width for part in parts if (~part.ignored).any()} == {400}
    assert {part.width for part in parts if part.ignored.any()} == {100}


def test_a_model_that_was_trained_on_crops_predicts_in_tiles(shapes, tiny):
    frcnn.train(shapes, "run", steps=2, **tiny | {"config": tiny["config"] | {"tile": 80}})
    assert json.loads(Path("run/metrics.jsonl").read_text())["validation_images"] == 8  # crops, of 6 images
    detector, image = frcnn.load("run"), shapes / "test" / "40.png"
    default, tiled, whole = (detector.predict(image, 0, tile).boxes.tolist() for tile in (None, 80, 0))
    assert default == tiled != whole
