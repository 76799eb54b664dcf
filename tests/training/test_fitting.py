from pathlib import Path

import numpy as np
import pytest

import frcnn
from frcnn.data import Sample, read_dataset
from frcnn.evaluation import best_threshold
from frcnn.presets import FAST
from frcnn.training.fitting import fitted


def images(size, *kinds, count=50):
    """Images alike, each with `number` objects of each kind, given as (number, width, height)."""
    boxes = np.array([[0.0, 0, width, height] for number, width, height in kinds for _ in range(number)])
    labels = np.repeat(range(len(kinds)), [number for number, *_ in kinds])
    return [Sample(Path("a.jpg"), *size, boxes, labels, labels < 0, labels < 0)] * count


@pytest.mark.parametrize(
    ("samples", "short_side"),
    [
        (images((4000, 3000), (1, 2000, 2000)), 320),  # large objects need few pixels
        (images((1280, 1280), (1, 48, 48)), 640),  # 48 px becomes 24
        (images((1280, 1280), (1, 48, 48), (30, 400, 400)), 640),  # however rare their class
        (images((2000, 2000), (1, 45, 45)), 960),  # within the bound on memory
        (images((64, 64), (1, 8, 8)), 128),  # tiny photos hold no more detail
    ],
)
def test_image_size_follows_the_small_objects(samples, short_side):
    assert fitted(FAST, samples)["short_side"] == short_side


@pytest.mark.parametrize(("side", "tile"), [(8, 256), (32, 512), (64, 1024), (128, 0)])
def test_crops_are_taken_where_objects_would_shrink_to_a_few_pixels(side, tile):
    chosen = fitted(FAST, images((6000, 4000), (20, side, side)))
    assert chosen["tile"] == tile
    assert not tile or chosen["anchor_sizes"][0][0] == side * chosen["short_side"] / tile


def test_a_stray_label_does_not_set_the_image_size():
    samples = images((640, 480), (2, 200, 200)) + images((640, 480), (1, 200, 200), (1, 3, 3), count=1)
    assert fitted(FAST, samples)["short_side"] == 320


def test_anchors_cover_the_objects_and_caps_the_crowds():
    config = FAST.changed(fitted(FAST, images((640, 640), (300, 8, 50), (10, 500, 100))))
    assert config.anchor_ratios[0] == 0.2 and config.anchor_ratios[-1] > 6
    scale = config.short_side / 640
    assert config.anchor_sizes[0][0] <= 20 * scale + 1 and config.anchor_sizes[-1][-1] >= 223 * scale
    assert min(config.max_detections, *config.test_proposals, *config.train_proposals) >= 2 * 310


def test_one_crowded_image_does_not_slow_all_the_others():
    chosen = fitted(FAST, images((640, 640), (3, 50, 50), count=200) + images((640, 640), (5000, 50, 50), count=1))
    assert chosen["test_proposals"] == [300, 100]


def test_the_users_settings_win_and_the_rest_are_printed(shapes, tiny, capsys):
    settings = tiny["config"] | {"max_detections": 7, "threshold": 0.25}
    config = frcnn.train(shapes, steps=1, flip=False, **tiny | {"config": settings}).model.config
    assert (config.max_detections, config.threshold, config.flip, config.short_side) == (7, 0.25, False, 96)
    printed = capsys.readouterr().err
    assert "anchor_ratios = [" in printed and "max_detections =" not in printed


def test_the_stored_threshold_is_the_best_on_validation(trained, shapes):
    detector = frcnn.load(trained, "cpu", "fp32")
    truth = [sample for sample in read_dataset(shapes).samples if sample.fingerprint in detector.seen.validation]
    found = [detector.predict(sample.image, score=0.001).as_sample(sample.image) for sample in truth]
    assert detector.threshold == pytest.approx(best_threshold(truth, found), abs=0.001)
    assert detector.threshold != 0.5
