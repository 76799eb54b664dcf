"""From a path to a dataset: finds the format, reads it, and has it checked."""

import os
import re
from collections import Counter
from pathlib import Path

from frcnn.data.assembly import assemble
from frcnn.data.dataset import Dataset
from frcnn.data.formats import READERS
from frcnn.data.labels import Labels
from frcnn.data.layout import Folder
from frcnn.errors import FrcnnError

LAYOUTS = """These are read, with or without train/, val/ and test/ folders:
  voc      an .xml file for each image
  coco     .json files with "images", "annotations" and "categories"
  cvat     annotations.xml (CVAT for images)
  labelme  a .json file for each image
  yolo     a .txt file for each image, with data.yaml, classes.txt or obj.names
  csv      a header, then a row for each box: filename, class, xmin, ymin, xmax, ymax"""


def read_dataset(path: Path | str, format: str | None = None, *, unlabelled: str | None = None) -> Dataset:
    """Read a folder, a label file or a `data.yaml`.

    `unlabelled` says what an image with no label file is in a YOLO dataset: "skip" it, or a "negative" example.
    """
    path = Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111 (resolving links would lose their names)
    if format not in (None, *READERS):
        raise FrcnnError(f"Unknown format '{format}'. Choose from {', '.join(READERS)}.")
    if unlabelled not in (None, "skip", "negative"):
        raise FrcnnError(f"--unlabelled takes skip or negative, not '{unlabelled}'.")
    if not os.path.exists(path):  # noqa: PTH110 (never raises)
        raise FrcnnError(f"{path}: no such file or folder")
    whole_folder = path.is_dir()
    folder = Folder(path if whole_folder else path.parent)
    candidates = folder.files if whole_folder else [path]
    found = {name: READERS[name].find(candidates, folder) for name in READERS if format in (None, name)}
    found = {name: files for name, files in found.items() if files}
    if not found:
        seen = Counter(file.suffix.lower() or "other" for file in candidates).most_common(8)
        listed = ", ".join(f"{count} {suffix}" for suffix, count in seen) or "none"
        advice = " Unpack the archive first." if {".zip", ".tar", ".gz", ".tgz", ".7z"} & dict(seen).keys() else ""
        raise FrcnnError(
            f"{path}: no {format + ' ' if format else ''}labels found. Files: {listed}.{advice}\n{LAYOUTS}"
        )
    format, labels = _read_richest(found, folder)
    if format in ("coco", "cvat", "csv"):  # one file holds a whole split, so passing over one must not be silent
        suffixes = {file.suffix for file in found[format]} - {".txt"}
        others = sorted({file for file in candidates if file.suffix in suffixes} - set(found[format]))
        if others := [file for file in others if re.search("train|val|test|annot", file.name)]:
            labels.notes.append(f"Not read as {format} labels: {', '.join(map(folder.shown, others[:5]))}.")
    _settle_unlabelled(labels, folder, unlabelled)
    return assemble(labels, folder, format, whole_folder)


def _read_richest(found: dict[str, list[Path]], folder: Folder) -> tuple[str, Labels]:
    """Of several formats, the one that holds the most about a box, unless another covers clearly more images."""
    read: dict[str, Labels] = {}
    errors: list[FrcnnError] = []
    for name, files in found.items():
        try:
            read[name] = READERS[name].read(files, folder)
        except FrcnnError as error:
            errors.append(error)
    covered = {name: len({(e.name or e.source) for e in labels.entries if e.boxes}) for name, labels in read.items()}
    most = max(covered.values(), default=0)
    if errors and 2 * most <= len(folder.images):
        raise errors[0]
    best = max(read, key=lambda name: (covered[name] >= 0.8 * most, bool(read[name].entries or read[name].unreadable)))
    read[best].notes += [f"Not read: {error}" for error in errors]
    if others := [name for name in read if name != best and covered[name]]:
        read[best].notes.append(f"Read the {best} labels, and not the {' or '.join(others)} ones; --format chooses.")
    return best, read[best]


def _settle_unlabelled(labels: Labels, folder: Folder, choice: str | None) -> None:
    """Beside a `data.yaml`, no label file means no objects. Many such images suggest unfinished labelling instead."""
    count, total = len(labels.negatives), len(labels.negatives) + len(labels.entries) + len(labels.unreadable)
    if choice is None and labels.implies_negatives:
        if 3 * count > total:
            raise FrcnnError(
                f"{folder.root}: {count} of {total} images have no label file, such as "
                f"{folder.shown(labels.negatives[0].source)}. If they show no objects, pass --unlabelled negative; "
                "if they are not labelled yet, pass --unlabelled skip."
            )
        choice = "negative"
    if choice == "negative" and count:
        labels.entries += labels.negatives
        labels.notes.append(f"{count} images have no label file, and count as images with no objects.")
