import random
from dataclasses import replace

import numpy as np
import pytest
import yaml
from pycocotools.coco import COCO

from frcnn.data import Dataset, Sample, read_dataset, write_dataset
from frcnn.data.images import inspect_image
from frcnn.errors import FrcnnError

FORMATS = ["coco", "voc", "yolo"]
CLASSES = ["dog", "狗", "no", "007", "a: b", "<b>&", "traffic light", "#1", "K", "k", "background"]
IMAGES = ["a.jpg", "a.png", "x/a.jpg", "x/y/A.jpg", "a-2.jpg", "classes.jpg", "é 1.v2.JPG", "train.jpg", "b 1.jpg"]


def random_dataset(make, seed):
    rng = random.Random(seed)
    classes = rng.sample(CLASSES, rng.randint(1, len(CLASSES)))
    samples = []
    for name in rng.sample(IMAGES, rng.randint(3, len(IMAGES))):
        path = make.image(name, (rng.randint(20, 300), rng.randint(20, 300)), rng.choice([1, 1, 6]))
        width, height, _, fingerprint = inspect_image(path)
        count = rng.randint(0, 4) if samples else len(classes)
        halves = np.array([[rng.choice([0, rng.uniform(0, 0.45)]) for _ in range(4)] for _ in range(count)])
        boxes = (halves.reshape(-1, 4) * [1, 1, -1, -1] + [0, 0, 1, 1]) * [width, height, width, height]
        labels = np.array(rng.choices(range(len(classes)), k=count) if samples else range(count), int)
        difficult = np.array([rng.random() < 0.3 for _ in range(count)], bool)
        samples.append(
            Sample(path, width, height, boxes, labels, difficult, difficult & False, fingerprint=fingerprint)
        )
    splits = {"train": samples[:1], "val": samples[1:2], "trainval": samples[:2], "test": samples[2:]}
    return Dataset(make.root, "voc", classes, splits)


def assert_same(read, original, flags=True):
    assert list(read.splits) == list(original.splits)
    for name, samples in original.splits.items():
        twins = {sample.fingerprint: sample for sample in read.splits[name]}
        assert len(read.splits[name]) == len(samples)
        for sample in samples:
            twin = twins[sample.fingerprint]
            assert np.allclose(twin.boxes, sample.boxes, atol=1e-3, rtol=0)
            assert [read.classes[i] for i in twin.labels] == [original.classes[i] for i in sample.labels]
            assert not flags or twin.difficult.tolist() == sample.difficult.tolist()


@pytest.mark.parametrize("seed", range(20))
def test_round_trips(make, tmp_path, seed):
    dataset = original = random_dataset(make, seed)
    flags = True
    for format in random.Random(seed).sample(FORMATS, 3):
        write_dataset(dataset, tmp_path / format, format)
        dataset = read_dataset(tmp_path / format)
        flags &= format != "yolo"
        assert (dataset.format, dataset.classes) == (format, original.classes)
        assert {problem.kind for problem in dataset.problems} <= {"similar classes"}
        assert_same(dataset, original, flags)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("seed", range(6))
def test_predictions_beside_their_photos(make, format, seed):
    dataset = random_dataset(make, seed)
    samples = [replace(sample, scores=np.full(len(sample.boxes), 0.75, np.float32)) for sample in dataset.samples]
    dataset = replace(dataset, splits={"all": samples})
    losses = write_dataset(dataset, make.root, format, images=False)
    assert any("scores" in loss for loss in losses) == (format == "yolo")
    assert_same(make.read(), dataset, flags=format != "yolo")


def test_coco_keeps_ids_and_suits_pycocotools(make, tmp_path):
    make.image("a.jpg")
    annotation = {"image_id": 0, "category_id": 18, "bbox": [10, 20, 40, 30], "iscrowd": 1, "area": 700}
    make.coco("train.json", ["a.jpg"], [{"id": 0, "name": "cat"}, {"id": 18, "name": "dog"}], [annotation])
    write_dataset(make.read(), tmp_path / "out", "coco")
    coco = COCO(tmp_path / "out/annotations/instances_train.json")
    assert {id: category["name"] for id, category in coco.cats.items()} == {0: "cat", 18: "dog"}
    assert coco.imgToAnns[0][0].items() >= annotation.items()
    assert (tmp_path / "out/images" / coco.imgs[0]["file_name"]).is_file()
    assert "1 crowd boxes are marked difficult" in write_dataset(make.read(), tmp_path / "voc", "voc")[0]
    assert "1 crowd boxes become ordinary" in write_dataset(make.read(), tmp_path / "yolo", "yolo")[1]


def test_yolo_files(make, tmp_path):
    make.pair("train/a")
    make.pair("valid/b")
    write_dataset(make.read(), tmp_path / "out", "yolo")
    config = yaml.safe_load((tmp_path / "out/data.yaml").read_text())
    assert config == {"train": "images/train", "val": "images/val", "names": {0: "dog"}}
    assert list(map(float, (tmp_path / "out/labels/val/b.txt").read_text().split())) == [0, 0.3, 0.5, 0.4, 0.5]


def test_nothing_is_replaced_unasked(make):
    make.pair("a")
    make.pair("b")
    dataset = make.read()
    (make.root / "a.xml").unlink()
    make.file("b.xml", "someone's work")
    with pytest.raises(FrcnnError, match=r"b\.xml already exists.*--overwrite"):
        write_dataset(dataset, make.root, "voc", images=False)
    assert not (make.root / "a.xml").exists()
    assert (make.root / "b.xml").read_text() == "someone's work"
    write_dataset(dataset, make.root, "voc", images=False, overwrite=True)
    assert make.boxes() == make.boxes(dataset)


def test_converting_in_place_keeps_the_images(make):
    photo = make.image("images/a.jpg")
    make.voc("a.xml")
    content = photo.read_bytes()
    write_dataset(make.read(), make.root, "coco", overwrite=True)
    assert photo.read_bytes() == content


@pytest.mark.parametrize("format", FORMATS)
def test_names_from_labels_stay_inside_the_output(make, tmp_path, format):
    make.image("a.jpg")
    make.file("labels.csv", "split,filename,class,xmin,ymin,xmax,ymax\n../../../up,../../a.jpg,../../c,1,1,9,9")
    before = set(tmp_path.rglob("*"))
    write_dataset(make.read(), tmp_path / "out", format)
    assert all(path.is_relative_to(tmp_path / "out") for path in set(tmp_path.rglob("*")) - before)


def test_a_file_in_the_way(make):
    photo = make.pair("a")
    with pytest.raises(FrcnnError, match="is a file"):
        write_dataset(make.read(), photo, "voc", overwrite=True)
