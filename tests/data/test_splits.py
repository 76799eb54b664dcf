from pathlib import Path

import numpy as np
import pytest

from frcnn.data import Dataset, Sample
from frcnn.data.splits import choose_splits, named_split
from frcnn.errors import FrcnnError


def sample(name, content=None, label=0):
    no = np.zeros(1, bool)
    box = np.array([[1.0, 1, 5, 5]])
    return Sample(Path(f"{name}.jpg"), 9, 9, box, np.array([label]), no, no, fingerprint=content or str(name))


def dataset(**splits):
    return Dataset(Path("data"), "voc", ["a", "b"], splits)


A, B, C = ([sample(f"{letter}{i}") for i in range(40)] for letter in "abc")


@pytest.mark.parametrize(
    ("splits", "train", "val", "expected"),
    [
        ({"train": A, "valid": B, "test": C}, None, None, (A, B)),
        ({"train2017": A, "val2017": B}, None, None, (A, B)),
        ({"train": A, "val": B, "trainval": A + B}, None, None, (A, B)),
        ({"val": B, "trainval": A + B, "test": C}, None, None, (A, B)),
        ({"train": A, "val": B + A[:3] + [sample("copy", "a7")]}, None, None, (A, B)),
        ({"train": A, "val": B, "trainval": A + B}, "trainval", "none", (A + B, [])),
        ({"train": A, "valid": B, "test": C}, "train+val", "test", (A + B, C)),
        ({"other": A, "val": B}, None, None, (A, B)),
        ({"monday": A, "friday": B}, None, "friday", (A, B)),
        ({"default": A[:4]}, None, None, (A[:4], [])),
    ],
)
def test_named_splits(splits, train, val, expected):
    assert choose_splits(dataset(**splits), train, val) == expected


@pytest.mark.parametrize(
    "splits", [{"all": A}, {"default": A}, {"train": A, "test": B}, {"trainval": A, "test": B}, {"train": A, "val": A}]
)
def test_validation_is_held_out_of_training(splits):
    training, validation = choose_splits(dataset(**splits), None, None)
    assert (len(training), len(validation)) == (34, 6)
    assert set(training + validation) == set(A)


def test_holding_out_is_stable():
    _, before = choose_splits(dataset(all=A + B))
    _, reordered = choose_splits(dataset(all=(A + B)[::-1]))
    _, grown = choose_splits(dataset(all=A + B + C[:4]))
    assert set(before) == set(reordered)
    assert len(set(before) - set(grown)) <= 2


def test_copies_stay_on_one_side():
    copies = [sample(f"{i}_jpg.rf.{i}{j}f", f"{i}-{j}") for i in range(30) for j in range(3)]
    duplicates = [sample(f"{i}_again", f"{i}-2") for i in range(30)]
    sides = choose_splits(dataset(all=copies + duplicates))
    training, validation = ({s.image.name.split("_")[0] for s in side} for side in sides)
    assert validation and not training & validation


def test_a_class_keeps_its_only_image():
    for i in range(40):
        rare = sample(f"rare{i}", label=1)
        assert rare in choose_splits(dataset(all=[*A[:9], rare]))[0]


def test_errors():
    with pytest.raises(FrcnnError, match=r"no split 'dev'.*train, test"):
        named_split(dataset(train=A, test=B), "dev")
    with pytest.raises(FrcnnError, match="also trained on"):
        choose_splits(dataset(trainval=A + B, val=B), "trainval", "val")
    with pytest.raises(FrcnnError, match="no training split"):
        choose_splits(dataset(val=A, test=B))
