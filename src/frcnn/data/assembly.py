"""The one place where any format's labels meet their images and become a checked dataset."""

import os
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from frcnn.data.boxes import repair_boxes
from frcnn.data.classes import settle_classes, tidy
from frcnn.data.dataset import Dataset, Problem, Sample
from frcnn.data.files import FileError
from frcnn.data.images import ImageFacts, inspect_image, is_image
from frcnn.data.labels import Entry, Labels
from frcnn.data.layout import Folder, folder_split, parts_of, role
from frcnn.errors import FrcnnError

UNSPLIT, LEFT_OVER = "all", "other"  # the split of an image that is in none: when none is, and when others are
SPLIT_ORDER = {"train": 0, "val": 1, "trainval": 2, "test": 3, None: 4}


def assemble(labels: Labels, folder: Folder, format: str, whole_folder: bool) -> Dataset:
    failures = [("unreadable labels", error) for error in labels.unreadable]
    pairs = _pair_with_images(labels, folder, failures)
    facts = _inspect_images([image for _, image in pairs], failures)
    usable = [(entry, image) for entry, image in pairs if image in facts]
    if not usable and not failures:
        raise FrcnnError(" ".join([f"{folder.root}: its {format} labels name no images.", *labels.notes]))
    if len(failures) > len(usable):
        examples = "".join(f"\n  {error}" for _, error in failures[:5])
        raise FrcnnError(
            f"{folder.root}: only {len(usable)} of the {len(usable) + len(failures)} images "
            f"in its {format} labels can be used:{examples}"
        )
    for kind, error in failures:
        labels.report(kind, error.path, error.cause)
    if whole_folder and not folder.borrowed:
        accounted_for = {image for _, image in pairs}
        for error in labels.unreadable:
            accounted_for.update(folder.finder.find(error.path.stem, error.path.parent))
        for image in folder.images:
            if image not in accounted_for:
                labels.report("not labelled", image, "has no labels, and is skipped")
    if folder.borrowed:
        labels.notes.append(f"The images are those in {usable[0][1].parent}.")

    for entry, image in usable:
        entry.boxes = repair_boxes(entry, facts[image], labels)
    classes, places = settle_classes(labels, [entry for entry, _ in usable])
    splits: dict[str, list[Sample]] = defaultdict(list)
    for entry, image in usable:
        sample = _sample(entry, image, facts[image], places)
        for split in entry.splits:
            splits[split].append(sample)
    if UNSPLIT in splits and len(splits) > 1:
        splits[LEFT_OVER] += splits.pop(UNSPLIT)
        labels.notes.append(f"{len(splits[LEFT_OVER])} labelled images are in no split; they are called '{LEFT_OVER}'.")
    splits = {name: splits[name] for name in sorted(splits, key=lambda name: (SPLIT_ORDER[role(name)], name))}
    _compare_splits(splits, classes, labels)

    problems = [Problem(kind, folder.shown(file), detail) for kind, file, detail in labels.problems]
    ids = {classes[places[tidy(name)]]: id for name, id in labels.category_ids.items() if tidy(name) in places}
    return Dataset(folder.root, format, classes, splits, problems, labels.notes, ids)


def _pair_with_images(
    labels: Labels, folder: Folder, failures: list[tuple[str, FileError]]
) -> list[tuple[Entry, Path]]:
    """Find each entry's image, and settle its splits. Within a split, an image goes to the entry that suits it best."""
    found = [(entry, _candidates(entry, folder)) for entry in labels.entries]
    found.sort(key=lambda pair: len(pair[1]) == 1 and _is_astray(pair[0], pair[1][0], folder))
    image_splits = {role(folder_split(parent, folder.root) or "") for parent in {i.parent for i in folder.images}}
    claims: dict[tuple[Path, tuple[str, ...]], list[Entry]] = defaultdict(list)
    claimed: set[Path] = set()
    for entry, images in found:
        if len(images) == 1:
            image, split = images[0], _split_of(entry, folder)
            # `train/1.jpg`, which has labels of its own, is not the `1.jpg` that `val/` has lost.
            if not (image in claimed and role(split or "") in image_splits and _is_astray(entry, image, folder)):
                entry.splits = entry.splits or (split or folder_split(image.parent, folder.root) or UNSPLIT,)
                claims[image, entry.splits].append(entry)
                claimed.add(image)
                continue
        why = f"could be {' or '.join(map(folder.shown, images[:3]))}" if len(images) > 1 else "was not found"
        failures.append(("missing image", FileError(entry.source, f"image {entry.name or entry.source.stem} {why}")))

    pairs = []
    for (image, _), entries in claims.items():
        if len(entries) > 1:
            entries.sort(key=lambda entry: _likeness(entry, image), reverse=True)
        pairs.append((entries[0], image))
        for loser in entries[1:]:
            if loser.source == entries[0].source and parts_of(loser.name) == parts_of(entries[0].name):
                if loser.boxes != entries[0].boxes:  # some converters list an image again for each of its boxes
                    entries[0].boxes += loser.boxes
                continue
            detail = f"{folder.shown(image)} already has labels in {folder.shown(entries[0].source)}; these are skipped"
            labels.report("labelled twice", loser.source, detail)
    return pairs


def _split_of(entry: Entry, folder: Folder) -> str | None:
    return folder_split(entry.source.parent, folder.root) or next(iter(entry.splits), None)


def _is_astray(entry: Entry, image: Path, folder: Folder) -> bool:
    """Whether the image lies in another split's folder, without the entry saying so."""
    lies_in = folder_split(image.parent, folder.root)
    roles = {role(_split_of(entry, folder) or ""), role(lies_in or "")} - {None, "trainval"}
    return len(roles) == 2 and lies_in not in parts_of(entry.name.lower())


def _candidates(entry: Entry, folder: Folder) -> list[Path]:
    """Renaming a pair of files leaves the old name inside the label file, so its own stem comes first."""
    if is_image(entry.source):
        return [entry.source]
    name, stem = entry.name, entry.source.stem
    if entry.own_file and folder.finder.has(stem) and Path((parts_of(name) or [""])[-1]).stem != stem:
        name = stem
    for spelling in (name, unquote(name)):  # Label Studio writes URLs
        if found := folder.finder.find(spelling, entry.source.parent, _split_of(entry, folder)):
            return found
    as_written = entry.source.parent / name.replace("\\", "/")
    return [as_written] if is_image(as_written) and os.path.isfile(as_written) else []  # noqa: PTH113 (never raises)


def _likeness(entry: Entry, image: Path) -> tuple[bool, int, int, int]:
    shared_folders = len(set(entry.source.parents) & set(image.parents))
    shared_names = len(set(parts_of(entry.name)) & set(image.parts))
    return entry.source.stem == image.stem, shared_folders, shared_names, len(entry.boxes)


def _inspect_images(images: list[Path], failures: list[tuple[str, FileError]]) -> dict[Path, ImageFacts]:
    facts: dict[Path, ImageFacts] = {}
    errors: list[FileError] = []

    def inspect(share: tuple[Path, ...]) -> None:
        for image in share:
            try:
                facts[image] = inspect_image(image)
            except FileError as error:
                errors.append(error)

    with ThreadPoolExecutor(min(os.process_cpu_count() or 1, 8)) as pool:
        list(pool.map(inspect, batched(dict.fromkeys(images), 16, strict=False)))
    failures += [("unreadable image", error) for error in sorted(errors, key=str)]
    return facts


def _sample(entry: Entry, image: Path, facts: ImageFacts, places: dict[str, int]) -> Sample:
    boxes = entry.boxes
    areas = [box.area if box.area and box.area > 0 else (box.x2 - box.x1) * (box.y2 - box.y1) for box in boxes]
    return Sample(
        image,
        facts.width,
        facts.height,
        boxes=np.array([(box.x1, box.y1, box.x2, box.y2) for box in boxes], np.float64).reshape(-1, 4),
        labels=np.array([places[tidy(box.name)] for box in boxes], np.int64),
        difficult=np.array([box.difficult for box in boxes], np.bool_),
        crowd=np.array([box.crowd for box in boxes], np.bool_),
        areas=np.array(areas, np.float64) if any(box.area for box in boxes) else None,
        fingerprint=facts.fingerprint,
        image_id=entry.image_id,
    )


def _compare_splits(splits: dict[str, list[Sample]], classes: list[str], labels: Labels) -> None:
    """Report what would make a score mislead: images on both sides, and classes that are never trained on."""
    trained = {label for name in splits if "train" in (role(name) or "") for s in splits[name] for label in s.labels}
    first_seen: dict[str, tuple[str, Sample]] = {}
    for name, samples in splits.items():
        if role(name) is None:
            continue
        untrained: dict[int, Path] = {}
        for sample in samples:
            split, twin = first_seen.setdefault(sample.fingerprint, (name, sample))
            if role(split) != role(name) and role(name) != "trainval":
                same = "" if twin.image == sample.image else f", as {twin.image.name}"
                labels.report("in two splits", sample.image, f"is in '{name}' and also in '{split}'{same}")
            untrained |= {label: sample.image for label in sample.labels if trained and label not in trained}
        for label, image in untrained.items():
            labels.report("class not in training", image, f"'{classes[label]}' is in '{name}' but in no training image")
