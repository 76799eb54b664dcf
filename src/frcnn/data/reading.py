"""From a path to a dataset: finds the format, reads it, and has it checked."""

import os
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
    path = Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100 (resolving links would lose their names)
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
    _settle_unlabelled(labels, folder, unlabelled)
    return assemble(labels, folder, format, whole_folder)


def _read_richest(found: dict[str, list[Path]], folder: Folder) -> tuple[str, Labels]:
    """Of several formats, the one that holds the most about a box, unless another covers clearly more images."""
    read: dict[str, Labels] = {}
    for name, files in found.items():
        try:
            read[name] = READERS[name].read(files, folder)
        except FrcnnError:
            if not any(labels.entries for labels in read.values()):
                raise
    covered = {name: len({(e.name or e.source) for e in labels.entries if e.boxes}) for name, labels in read.items()}
    best = next(name for name in read if covered[name] >= 0.8 * max(covered.values()))
    if len(found) > 1:
        read[best].notes.append(f"Found labels as {', '.join(found)}, and read the {best} ones; --format chooses.")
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
