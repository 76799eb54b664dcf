"""What is checked and repaired, whatever the format."""

import pytest

from frcnn.data.summary import describe, summarise
from frcnn.errors import FrcnnError

DOG = ("dog", 10, 20, 50, 60)


@pytest.mark.parametrize(
    ("written", "read", "problem"),
    [
        ((0, 0.5, 99.25, 80), (0, 0.5, 99.25, 80), None),
        (("10,5", 20, 50, 60), (10.5, 20, 50, 60), None),
        ((50, 60, 10, 20), (10, 20, 50, 60), "corners sorted"),
        ((-0.01, 0, 100.5, 81), (0, 0, 100, 80), None),
        ((-5, 20, 130, 60), (0, 20, 100, 60), "box clipped"),
        ((10, 20, 10, 60), None, "box dropped"),
        (("nan", 20, 50, 60), None, "box dropped"),
        ((10, 20, "inf", 60), None, "box dropped"),
        ((10, "", 50, 60), None, "box dropped"),
        ((100, 20, 150, 60), None, "box dropped"),
    ],
)
def test_boxes(make, written, read, problem):
    make.pair("a", [DOG, ("dog", *written)])
    assert make.boxes() == {"a.jpg": [DOG, ("dog", *read)] if read else [DOG]}
    assert make.problems() == ([(problem, "a.xml")] if problem else [])


@pytest.mark.parametrize(
    ("orientation", "upright"),
    [(5, (10, 70, 30, 95)), (6, (50, 70, 70, 95)), (7, (50, 5, 70, 30)), (8, (10, 5, 30, 30))],
)
def test_boxes_drawn_on_the_stored_pixels_are_turned(make, orientation, upright):
    make.image("a.jpg", orientation=orientation)
    make.voc("a.xml", [("dog", 70, 10, 95, 30)])
    assert make.boxes() == {"a.jpg": [("dog", *upright)]}
    assert make.problems() == [("boxes turned", "a.xml")]


@pytest.mark.parametrize(
    ("size", "bottom", "problems"), [((80, 100), 60, []), ((100, 80), 95, []), ((100, 80), 60, ["size differs"])]
)
def test_upright_boxes_stay(make, size, bottom, problems):
    make.image("a.jpg", orientation=6)
    make.voc("a.xml", [("dog", 10, 20, 50, bottom)], size=size)
    assert make.boxes() == {"a.jpg": [("dog", 10, 20, 50, bottom)]}
    assert [kind for kind, _ in make.problems()] == problems


def test_the_real_size_counts(make):
    for name, size in {"zero": (0, 0), "missing": ("", ""), "wrong": (200, 160)}.items():
        make.image(f"{name}.jpg")
        make.voc(f"{name}.xml", size=size)
    assert {(sample.width, sample.height) for sample in make.read().samples} == {(100, 80)}
    assert make.problems() == [("size differs", "wrong.xml")]


def test_spellings(make):
    names = {
        "a": ["dog"] * 9 + ["dog ", "K", "K"],
        "b": ["Dog", "\ufeffｄｏｇ"],
        "c": ["dgo"],
        "d": ["k"],
        "e": ["café", "cafe\u0301"],
    }
    for stem, labels in names.items():
        make.pair(stem, [(label, *DOG[1:]) for label in labels])
    assert sorted(make.read().classes) == ["K", "café", "dgo", "dog", "k"]
    assert make.boxes()["b.jpg"] == [DOG, DOG]
    assert make.problems() == [("class merged", "b.xml")] * 2 + [
        ("similar classes", "c.xml"),
        ("similar classes", "d.xml"),
    ]


def test_a_declared_list_tells_spellings_apart(make):
    make.image("a.jpg")
    make.file("classes.txt", "dog\nDog\n")
    make.file("a.txt", make.YOLO_DOG * 5 + "1 0.5 0.5 0.1 0.1")
    assert make.read().classes == ["dog", "Dog"]
    assert make.problems() == [("similar classes", "a.txt")]


def test_negative_unlabelled_and_broken_images(make):
    for stem in ("a", "b", "c", "cut", "gone", "bad"):
        make.pair(stem)
    make.pair("nothing", [])
    make.pair("blank").with_suffix(".xml").write_text("")
    make.image("todo.jpg")
    make.file("cut.jpg", (make.root / "cut.jpg").read_bytes()[:-50])
    make.file("bad.xml", "<annotation><object>")
    (make.root / "gone.jpg").unlink()
    assert make.boxes() == {"a.jpg": [DOG], "b.jpg": [DOG], "c.jpg": [DOG], "nothing.jpg": [], "blank.jpg": []}
    assert make.problems() == [
        ("missing image", "gone.xml"),
        ("not labelled", "todo.jpg"),
        ("unreadable image", "cut.jpg"),
        ("unreadable labels", "bad.xml"),
    ]


def test_an_error_when_most_images_are_unusable(make):
    make.pair("a")
    make.pair("b").write_text("not a picture")
    make.pair("c").unlink()
    with pytest.raises(FrcnnError, match=r"(?s)only 1 of the 3.*c\.xml.*b\.jpg"):
        make.read()


def test_splits_are_compared(make):
    photo = make.pair("train/a")
    make.pair("val/copy").write_bytes(photo.read_bytes())
    make.pair("val/b", [("zebra", 1, 1, 9, 9)])
    assert make.problems() == [("class not in training", "val/b.jpg"), ("in two splits", "val/copy.jpg")]


def test_an_edit_counts(make):
    make.pair("a")
    before = sorted(make.root.iterdir())
    make.read()
    make.voc("a.xml", [("cat", *DOG[1:])])
    assert make.read().classes == ["cat"]
    assert sorted(make.root.iterdir()) == before


def test_summary(make):
    make.pair("train/a", [DOG, ("dog", 0, 0, 10, 10), ("猫", 0, 0, 100, 80)])
    make.pair("val/b", [])
    for i in range(7):
        make.image(f"todo{i}.jpg")
    dataset = make.read()
    summary = summarise(dataset)
    assert (summary["images"], summary["boxes"], summary["classes"]) == (2, 3, ["dog", "猫"])
    assert summary["splits"]["train"]["per_class"]["dog"] == {"images": 1, "boxes": 2}
    assert [summary["sizes"][size] for size in ("small", "medium", "large")] == [1, 2, 0]
    assert [problem["file"] for problem in summary["problems"]] == [f"todo{i}.jpg" for i in range(7)]
    assert "not labelled (7)" in describe(dataset, brief=False)
    first, second = describe(dataset, brief=True).splitlines()
    assert first.endswith("voc labels, 2 images (train 1, val 1), 3 boxes, 2 classes")
    assert "todo0.jpg" in second and "6 more" in second
