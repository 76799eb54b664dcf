"""Folders as each labelling tool leaves them."""

import pytest

from frcnn.data import read_dataset
from frcnn.errors import FrcnnError

DOG = ("dog", 10, 20, 50, 60)


@pytest.mark.parametrize("format", ["voc", "yolo"])
@pytest.mark.parametrize(
    ("images", "labels"),
    [
        ("{}", "{}"),
        ("{}/my photos", "{}/标注"),
        ("images/{}", "labels/{}"),
        ("pictures/{}", "mine/{}"),
        ("{}_images", "{}_labels"),
        ("export/{}/images", "export/{}/labels"),
    ],
)
def test_the_same_names_in_each_split(make, format, images, labels):
    expected = {}
    for split, name in {"train": "dog", "test": "cat"}.items():
        make.image(f"{images.format(split)}/é 1.v2.JPG")
        expected[f"{images.format(split)}/é 1.v2.JPG"] = [(name, *DOG[1:])]
        if format == "voc":
            make.voc(f"{labels.format(split)}/é 1.v2.XML", [(name, *DOG[1:])], filename="C:\\old\\name.jpg")
        else:
            make.file(f"{labels.format(split)}/é 1.v2.txt", make.YOLO_DOG)
            make.file(f"{labels.format(split)}/classes.txt", name)
    make.file("__MACOSX/train/._é 1.v2.XML", "junk")
    assert make.boxes() == expected
    assert make.splits() == {split: [f"{images.format(split)}/é 1.v2.JPG"] for split in ("train", "test")}


@pytest.mark.parametrize(("images", "labels"), [("images/{}", "labels/{}"), ("{}/img", "{}/ann"), ("{}", "{}")])
def test_the_same_names_in_several_folders(make, images, labels):
    for name in ("monday", "friday"):
        make.image(f"{images.format(name)}/1.jpg")
        make.voc(f"{labels.format(name)}/1.xml", [(name, *DOG[1:])], filename="1.jpg")
    assert make.boxes() == {f"{images.format(name)}/1.jpg": [(name, *DOG[1:])] for name in ("monday", "friday")}


def test_a_stale_name_loses_to_the_label_files_stem(make):
    make.pair("a")
    make.image("b.jpg")
    make.image("photo.jpg")
    make.voc("b.xml", [("cat", *DOG[1:])], filename="a.jpg")
    make.voc("renamed.xml", filename="D:\\work\\photo.jpg")
    assert make.boxes() == {"a.jpg": [DOG], "b.jpg": [("cat", *DOG[1:])], "photo.jpg": [DOG]}


@pytest.mark.parametrize("folders", [("train", "val"), ("monday", "friday")])
def test_a_lost_image_is_not_replaced_by_a_namesake(make, folders):
    kept, lost = folders
    make.pair(f"{kept}/1")
    make.pair(f"{lost}/2")
    make.voc(f"{lost}/1.xml", [("cat", 1, 1, 9, 9), ("cat", 2, 2, 9, 9)])
    assert make.boxes() == {f"{kept}/1.jpg": [DOG], f"{lost}/2.jpg": [DOG]}
    assert [file for _, file in make.problems()] == [f"{lost}/1.xml"]


def test_splits_drawn_anew_over_old_folders(make):
    for name in ("train/a.jpg", "train/b.jpg", "val/c.jpg"):
        make.image(name)
    make.coco("new_train.json", ["a.jpg", "c.jpg"])
    make.coco("new_val.json", ["b.jpg"])
    assert make.splits() == {"train": ["train/a.jpg", "val/c.jpg"], "val": ["train/b.jpg"]}


def test_label_studio_yolo(make):
    make.image("images/a.jpg")
    make.file("labels/a.txt", make.YOLO_DOG)
    make.file("classes.txt", "dog\n")
    make.file("notes.json", '{"categories": [{"id": 0, "name": "dog"}]}')
    assert (make.boxes(), make.read().notes) == ({"images/a.jpg": [DOG]}, [])
    make.file("gallery.json", '{"images": ["a.jpg"]}')
    assert "gallery.json" in make.read().notes[0]


def test_an_ambiguous_name_is_not_guessed(make):
    for name in ("x/a.jpg", "y/a.jpg", "x/b.jpg", "y/b.jpg", "x/c d.jpg"):
        make.image(name)
    make.coco("labels.json", ["a.jpg", "C:\\data\\y\\b.jpg", "/data/local-files/?d=up/c%20d.jpg"])
    assert list(make.boxes()) == ["y/b.jpg", "x/c d.jpg"]
    assert "x/a.jpg or y/a.jpg" in make.read().problems[0].detail


def test_voc_devkit(make):
    base = "VOCdevkit/VOC2007"
    for stem in "123":
        make.image(f"{base}/JPEGImages/{stem}.jpg")
        make.image(f"{base}/SegmentationClass/{stem}.png")
        make.voc(f"{base}/Annotations/{stem}.xml")
    lists = {"Main/train": "1", "Main/val": "2", "Main/trainval": "1\r\n2\r\n", "Layout/test": "1 1"}
    lists |= {"Main/dog_train": "1  1\n", "Main/train_val": "2 -1\n", "Segmentation/train": "2"}
    for name, text in lists.items():
        make.file(f"{base}/ImageSets/{name}.txt", text)
    stems = {name: [sample.image.stem for sample in split] for name, split in make.read().splits.items()}
    assert stems == {"train": ["1"], "val": ["2"], "trainval": ["1", "2"], "other": ["3"]}
    assert make.problems() == []


def test_official_coco(make):
    for split in ("train2017", "val2017"):
        make.image(f"{split}/1.jpg")
        make.coco(f"annotations/instances_{split}.json", ["1.jpg"])
        make.coco(f"annotations/person_keypoints_{split}.json", ["1.jpg"], [{"id": 1, "name": "person"}])
        make.file(f"annotations/captions_{split}.json", '{"images": [], "annotations": [{"image_id": 1}]}')
    assert make.splits() == {"train2017": ["train2017/1.jpg"], "val2017": ["val2017/1.jpg"]}
    assert (make.read().classes, make.problems()) == (["dog"], [])
    (sample,) = make.read("annotations/instances_val2017.json").samples
    assert sample.image == make.root / "val2017/1.jpg"


def test_roboflow_coco(make):
    parent = {"id": 0, "name": "pets", "supercategory": "none"}
    for split, names in {"train": ["dog", "cat"], "valid": ["cat", "dog"]}.items():
        make.image(f"{split}/a.jpg")
        children = [{"id": i + 1, "name": name, "supercategory": "pets"} for i, name in enumerate(names)]
        make.coco(f"{split}/_annotations.coco.json", ["a.jpg"], [parent, *children])
    assert make.read().category_ids == {"dog": 1, "cat": 2}
    assert make.boxes() == {"train/a.jpg": [DOG], "valid/a.jpg": [("cat", *DOG[1:])]}


@pytest.mark.parametrize(
    ("labels", "image", "written", "split"),
    [
        ("annotations/instances_default.json", "images/default/a.jpg", "a.jpg", "default"),
        ("annotations/instances_Train.json", "images/Train/a.jpg", "a.jpg", "train"),
        ("result.json", "images/a.jpg", "images\\3\\a.jpg", "all"),
    ],
)
def test_cvat_and_label_studio_coco(make, labels, image, written, split):
    make.image(image)
    make.coco(labels, [written])
    assert make.splits() == {split: [image]}


@pytest.mark.parametrize(
    "paths",
    [
        "train: ../train/images\nval: ../valid/images",
        "path: /content/drive/pets\ntrain: train/images\nval: [valid/images]\ntest:",
        "train: C:\\pets\\train\\images\nval: val.txt\ndownload: exit(1)",
    ],
)
@pytest.mark.parametrize("given", ["", "data.yaml"])
def test_ultralytics(make, paths, given):
    for split in ("train", "valid"):
        make.image(f"{split}/images/a.jpg")
        make.file(f"{split}/labels/a.txt", make.YOLO_DOG)
    make.image("train/images/empty.jpg")
    make.image("cover.jpg")
    make.file("val.txt", "./valid/images/a.jpg\n")
    make.file("data.yaml", f"{paths}\nnames: [dog, no, 007]\n")
    dataset = make.read(given)
    assert dataset.classes == ["dog", "no", "007"]
    assert make.splits(dataset) == {
        "train": [f"train/images/{n}.jpg" for n in ("a", "empty")],
        "val": ["valid/images/a.jpg"],
    }
    assert make.read("valid").classes == dataset.classes


def test_a_yaml_kept_away_from_its_data(make):
    make.image("pets/images/train/a.jpg")
    make.file("pets/labels/train/a.txt", make.YOLO_DOG)
    make.file("configs/pets.yaml", "path: ../pets\ntrain: images/train\nnames:\n  0: dog\n")
    (sample,) = make.read("configs/pets.yaml").splits["train"]
    assert sample.boxes.round().tolist() == [[10, 20, 50, 60]]


def test_two_yolo_datasets_in_one_folder(make):
    for name in ("cats", "dogs"):
        make.file(f"{name}/data.yaml", f"names: [{name}]")
    with pytest.raises(FrcnnError, match="the one that you mean"):
        make.read()


def test_darknet(make):
    for folder, split in {"obj_train_data": "train", "obj_valid_data": "valid"}.items():
        make.image(f"{folder}/a.jpg")
        make.file(f"{folder}/a.txt", make.YOLO_DOG)
        make.file(f"{split}.txt", f"data/{folder}/a.jpg\n")
    make.file("obj.names", "dog\n")
    make.file("obj.data", "classes = 1\ntrain = data/train.txt\nnames = data/obj.names\n")
    for given in ("", "obj.data"):
        assert make.splits(make.read(given)) == {"train": ["obj_train_data/a.jpg"], "valid": ["obj_valid_data/a.jpg"]}


def test_yolo_images_without_label_files(make):
    for stem in "ab":
        make.image(f"images/{stem}.jpg")
    make.file("labels/a.txt", make.YOLO_DOG)
    make.file("classes.txt", "dog")
    assert make.problems() == [("not labelled", "images/b.jpg")]
    make.file("data.yaml", "names: [dog]\ntrain: images")
    with pytest.raises(FrcnnError, match=r"1 of 2 images.*--unlabelled"):
        make.read()
    assert make.boxes(make.read(unlabelled="skip")) == {"images/a.jpg": [DOG]}
    assert make.boxes(make.read(unlabelled="negative")) == {"images/a.jpg": [DOG], "images/b.jpg": []}


def test_two_formats(make):
    make.pair("a")
    make.file("labels.csv", "filename,class,xmin,ymin,xmax,ymax\na.jpg,cat,1,1,9,9\n")
    assert make.read().format == "voc"
    assert "csv" in make.read().notes[0]
    assert make.read("", "csv").classes == ["cat"]


def test_a_stray_file_does_not_decide_the_format(make):
    make.pair("a")
    make.image("b.jpg")
    make.coco("labels.json", ["a.jpg", "b.jpg"])
    assert make.read().format == "coco"


def test_a_failed_export_is_mentioned(make):
    make.image("a.jpg")
    make.coco("train.json", ["a.jpg"])
    make.file("val.json", "")
    assert make.read().notes == ["Not read as coco labels: val.json."]


def test_linked_folders(make, tmp_path):
    make.voc("labels/a.xml")
    make.image("../elsewhere/a.jpg")
    try:
        (make.root / "images").symlink_to(tmp_path / "elsewhere", target_is_directory=True)
        (make.root / "labels/loop").symlink_to(tmp_path, target_is_directory=True)
    except OSError:
        pytest.skip("cannot make links")
    assert make.boxes() == {"images/a.jpg": [DOG]}


def test_nothing_to_read(make):
    make.image("a.jpg")
    make.file("notes.txt", "to do")
    with pytest.raises(FrcnnError, match=r"(?s)no labels found.*1 \.jpg.*labelme"):
        make.read()
    with pytest.raises(FrcnnError, match="no such file"):
        make.read("absent")
    with pytest.raises(FrcnnError, match="Unknown format"):
        make.read("", "kitti")


@pytest.mark.parametrize("form", ["coco", "coco/instances_v2.json", "cvat", "labelme", "yolo"])
def test_real_exports_agree(shared, form):
    def boxes(dataset):
        return {
            sample.image.name: sorted(
                (dataset.classes[label], *box) for label, box in zip(sample.labels, sample.boxes.round(2), strict=True)
            )
            for sample in dataset.samples
        }

    expected = boxes(read_dataset(shared / "formats/voc"))
    assert (len(expected), sum(map(len, expected.values()))) == (100, 273)
    assert boxes(read_dataset(shared / "formats" / form)) == expected


def test_real_datasets(shared):
    raccoon, bccd = read_dataset(shared / "raccoon"), read_dataset(shared / "bccd")
    assert {name: len(split) for name, split in raccoon.splits.items()} == {"train": 160, "test": 40}
    assert (len(bccd.splits["trainval"]), len(bccd.splits["test"])) == (292, 72)
    assert [problem.kind for problem in bccd.problems] == ["box dropped"] * 2
