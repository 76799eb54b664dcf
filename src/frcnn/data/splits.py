"""Which images a run trains on, and which it is validated on."""

import hashlib
import re
from collections import Counter, defaultdict

from frcnn.data.dataset import Dataset, Sample, distinct
from frcnn.data.layout import role
from frcnn.errors import FrcnnError

HELD_OUT_SHARE = 0.15
HELD_OUT_MOST = 1000
FEWEST_TO_SPLIT = 5  # with fewer different images, all are trained on
ROBOFLOW_COPY = re.compile(r"(.+?)(_[a-z]{3,4})?\.rf\.\w+", re.IGNORECASE)


def named_split(dataset: Dataset, name: str) -> list[Sample]:
    """A split's images. `val` also finds `valid` and `val2017`, `all` is every image, and `a+b` joins two splits."""
    if name in dataset.splits:
        return dataset.splits[name]
    if name == "all":
        return dataset.samples
    if "+" in name:
        return distinct(sample for part in name.split("+") for sample in named_split(dataset, part))
    if not re.search(r"\d", name) and (wanted := role(name)) and (samples := _with_role(dataset, wanted)):
        return samples
    raise FrcnnError(f"{dataset.root} has no split '{name}'. Its splits are: {', '.join(dataset.splits)}.")


def choose_splits(
    dataset: Dataset, train: str | None = None, val: str | None = None
) -> tuple[list[Sample], list[Sample]]:
    """The training and validation images, which never overlap. `val="none"` trains on all and validates on none."""
    training = named_split(dataset, train) if train else _default_training(dataset)
    if val and not train and val != "none" and not _with_role(dataset, "train"):
        training = _without(training, named_split(dataset, val))  # as when `trainval` stands in for `train`
    if not any(len(sample.boxes) and not sample.ignored.all() for sample in training):
        raise FrcnnError(f"{dataset.root}: the training images have no boxes to learn from.")
    if val == "none":
        return training, []
    validation = _without(named_split(dataset, val) if val else _with_role(dataset, "val"), training)
    if val and not validation:
        raise FrcnnError(f"Every image of '{val}' is also trained on. Name another split, or pass --val-split none.")
    if val or any(len(sample.boxes) for sample in validation):
        return training, validation
    return _hold_out(training)


def _with_role(dataset: Dataset, wanted: str | None) -> list[Sample]:
    return distinct(sample for name, split in dataset.splits.items() if role(name) == wanted for sample in split)


def _without(samples: list[Sample], others: list[Sample]) -> list[Sample]:
    taken = {sample.fingerprint or sample.image for sample in others}
    return [sample for sample in samples if (sample.fingerprint or sample.image) not in taken]


def _default_training(dataset: Dataset) -> list[Sample]:
    if len(dataset.splits) == 1:
        return dataset.samples
    if training := _with_role(dataset, "train"):
        return training
    rest = _with_role(dataset, "trainval") or _with_role(dataset, None)
    if training := _without(rest, _with_role(dataset, "val") + _with_role(dataset, "test")):
        return training
    raise FrcnnError(f"{dataset.root} has no training split. Pass --train-split with: {', '.join(dataset.splits)}.")


def _hold_out(samples: list[Sample]) -> tuple[list[Sample], list[Sample]]:
    """Set aside the families that hash lowest, so that the choice hardly changes as images are added."""
    families = _families(samples)
    if len(families) < FEWEST_TO_SPLIT:
        return samples, []
    wanted = min(max(round(HELD_OUT_SHARE * len(samples)), 1), HELD_OUT_MOST)
    in_training = Counter(label for sample in samples for label in sample.labels.tolist())
    held: set[Sample] = set()
    for key in sorted(families, key=lambda key: hashlib.sha256(key.encode(errors="replace")).digest()):
        family = families[key]
        counts = Counter(label for sample in family for label in sample.labels.tolist())
        # Validation starts with an image that has objects, and training keeps at least one object of each class.
        allowed = (held or counts) and all(in_training[label] > count for label, count in counts.items())
        if allowed and len(held) < wanted and len(held) + len(family) <= len(samples) / 2:
            held.update(family)
            in_training.subtract(counts)
    return [sample for sample in samples if sample not in held], [sample for sample in samples if sample in held]


def _families(samples: list[Sample]) -> dict[str, list[Sample]]:
    """Images grouped with their exact duplicates and with Roboflow's augmented copies of the same photo."""
    parents: dict[str, str] = {}

    def head(key: str) -> str:
        while (parent := parents.get(key, key)) != key:
            parents[key] = key = parents.get(parent, parent)
        return key

    contents = [sample.fingerprint or str(sample.image) for sample in samples]
    originals = [ROBOFLOW_COPY.fullmatch(sample.image.stem) for sample in samples]
    copied = {match[1] for match in originals if match}
    for sample, content, match in zip(samples, contents, originals, strict=True):
        if (stem := match[1] if match else sample.image.stem) in copied:
            first, second = sorted((head(content), head(f"/{stem}")))
            parents[second] = first
    families = defaultdict(list)
    for sample, content in zip(samples, contents, strict=True):
        families[head(content)].append(sample)
    return families
