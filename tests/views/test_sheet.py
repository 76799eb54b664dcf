import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from frcnn.data.dataset import Dataset, Problem, Sample
from frcnn.views.drawing import class_colour
from frcnn.views.sheet import GAP, contact_sheet, pick_images


def sample(image, labels, crowd=False):
    n = len(labels)
    boxes = np.tile([400.0, 400, 1000, 800], (n, 1))
    return Sample(Path(image), 1440, 1200, boxes, np.array(labels, np.int64), np.zeros(n, bool), np.full(n, crowd))


def dataset(splits, problems=(), classes=1):
    return Dataset(Path(), "voc", [f"class {k}" for k in range(classes)], splits, list(problems))


def test_picks_show_every_split_rare_class_and_repair():
    train = [sample(f"{i}.jpg", [0]) for i in range(500)] + [sample(f"rare{k}.jpg", [k]) for k in range(1, 16)]
    splits = {"train": train, "val": [], "test": [sample("only.jpg", [])]}
    problems = [Problem("clipped", "labels/77.xml", ""), Problem("turned", "images/78.jpg", "")]
    data = dataset(splits, problems, 16)
    picks = pick_images(data)
    assert len({pick.sample for pick in picks}) == len(picks) == 24
    assert [pick.split for pick in picks] == ["train"] * 23 + ["test"]
    assert {label for pick in picks for label in pick.sample.labels} == set(range(16))
    assert {pick.sample.image.stem: pick.problem for pick in picks if pick.problem} == {"77": "clipped", "78": "turned"}
    assert picks == pick_images(data)


def test_an_image_appears_once_and_with_its_own_problem():
    train, val = sample("train/1.jpg", [0]), sample("val/1.jpg", [0])
    splits = {"train": [train], "val": [val], "trainval": [train, val]}
    picks = pick_images(dataset(splits, [Problem("clipped", "val/1.xml", "")]))
    assert picks == [(train, "train", ""), (val, "val", "clipped")]


def test_with_many_classes_the_richest_images_are_picked():
    singles = [sample(f"{k}.jpg", [k]) for k in range(80)]
    fours = [sample(f"four{k}.jpg", range(k, k + 4)) for k in range(0, 80, 4)]
    picks = pick_images(dataset({"all": singles + fours}, classes=80))
    assert {label for pick in picks for label in pick.sample.labels} == set(range(80))


def test_boxes_shrink_with_the_photo_and_crowds_are_dashed(tmp_path):
    photo = tmp_path / "照片.jpg"
    Image.new("RGB", (1440, 1200), "white").save(photo)
    plain, crowd = (
        (np.array(contact_sheet(dataset({"all": [sample(photo, [0], flag)]}))) == class_colour("class 0")).all(-1)
        for flag in (False, True)
    )
    ys, xs = np.nonzero(plain[GAP + 100 :, GAP:])  # from the box's top down: a quarter of the full size
    assert (xs.min(), xs.max(), ys.max()) == (100, 250, 100)
    side = np.s_[GAP + 110 : GAP + 190, GAP + 100]
    assert plain[side].all()
    assert 0.4 < crowd[side].mean() < 0.8


def test_grid_has_no_more_rows_than_it_needs(tmp_path):
    Image.new("L", (1440, 1200)).save(tmp_path / "a.jpg")
    sizes = [
        contact_sheet(dataset({"all": [sample(tmp_path / "a.jpg", []) for _ in range(n)]})).size for n in (1, 8, 30)
    ]
    cell = np.subtract(sizes[0], GAP)
    assert (np.subtract(sizes, GAP) / cell).tolist() == [[1, 1], [4, 2], [6, 4]]


def test_needs_no_torch():
    code = "import sys, frcnn.views.sheet; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
