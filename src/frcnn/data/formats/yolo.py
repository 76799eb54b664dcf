"""YOLO: a text file for each image, with Ultralytics' `data.yaml` or Darknet's lists of names and images."""

import os
import re
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from frcnn.data.dataset import Sample, distinct
from frcnn.data.files import FileError, number, peek, read_lines, read_text, read_yaml
from frcnn.data.labels import Box, Entry, Labels
from frcnn.data.layout import Folder, apply_split_lists, parts_of, role, split_in
from frcnn.data.output import Output
from frcnn.errors import FrcnnError

NAME_LISTS = ("classes.txt", ".names", "_darknet.labels", "labels.txt")
DESCRIBES = re.compile(rb"\bnames[\"']?\s*:|\btrain:[^\n]*(images|\.txt)")
ROW = re.compile(rb"\W*\d+(\.0*)?([ \t,;]+-?[\d.][\d.eE+-]*){4}")


def find(files: list[Path], folder: Folder) -> list[Path]:
    """The YAML file that describes the dataset, or else the label files."""
    described = [path for path in files if path.suffix.lower() in (".yaml", ".yml")]
    described = [path for path in described if len(files) == 1 or DESCRIBES.search(peek(path))]
    if described:
        ranks = {path: (path.stem not in ("data", "dataset"), len(path.parts)) for path in described}
        best = min(ranks.values())
        return [path for path in described if ranks[path] == best]
    if len(files) == 1 and files[0].name.lower().endswith((".data", *NAME_LISTS)):
        files = folder.files
    found = _label_files(files, folder)
    return found if any(ROW.match(peek(path, 512)) for path in found) or any(map(_is_name_list, files)) else []


def _is_name_list(path: Path) -> bool:
    return path.name.lower().endswith(NAME_LISTS) and (path.suffix != ".txt" or path.name.lower() in NAME_LISTS)


def _label_files(files: list[Path], folder: Folder) -> list[Path]:
    """Text files named after an image, and those whose rows show them to be the labels of a missing one."""
    texts = [path for path in files if path.suffix.lower() == ".txt" and not _is_name_list(path)]
    return [path for path in texts if folder.finder.has(path.stem) or ROW.match(peek(path, 512))]


def read(files: list[Path], folder: Folder) -> Labels:
    labels = Labels()
    described = files[0] if files[0].suffix.lower() != ".txt" else None
    config = _read_config(described) if described else {}
    places = _split_places(described, config, labels) if described else []
    if described:
        if len(files) > 1:
            raise FrcnnError(f"Both {files[0]} and {files[1]} describe a dataset. Give the one that you mean.")
        for _, place in places:
            if place.is_dir():
                folder.include(place)
                folder.include(Path(*("labels" if part == "images" else part for part in place.parts)))
            else:
                folder.include(place.parent)
        files = _label_files(folder.files, folder)
    elif above := [path for path in (folder.root.parent / "data.yaml",) if path.is_file()]:
        described, config = above[0], _read_config(above[0])  # one split's folder was given

    name_lists = {path.parent: path for path in reversed(folder.files) if _is_name_list(path)}

    @cache
    def names_for(parent: Path) -> tuple[Path | None, dict[int, str]]:
        """The YAML's names, or else the nearest list: labelImg keeps one in each folder, in an order of its own."""
        if described and "names" in config:
            return described, _yaml_names(described, config["names"])
        near = [name_lists[up] for up in (parent, *parent.parents) if up in name_lists]
        for path in near or list(name_lists.values())[:1] or filter(Path.is_file, [folder.root.parent / "classes.txt"]):
            return path, _listed_names(path)
        return None, {}

    lists = dict(names_for(parent) for parent in dict.fromkeys(path.parent for path in files))
    labels.class_lists = [list(names.values()) for names in lists.values()]
    labels.read_each(files, lambda path: _read_file(path, *names_for(path.parent), "kpt_shape" in config))
    if None in lists:
        labels.notes.append("No data.yaml, classes.txt or .names file names the classes, so their numbers do.")
        labels.class_lists.append(sorted({box.name for entry in labels.entries for box in entry.boxes}, key=int))

    labelled = {image for path in files for image in folder.finder.find(path.stem, path.parent)}
    labels.negatives = [Entry(image, image.name, [], own_file=True) for image in folder.images if image not in labelled]
    labels.implies_negatives = described is not None
    _assign_splits(labels, places, folder)
    return labels


def _read_config(path: Path) -> dict[str, Any]:
    config = read_yaml(path)
    if not isinstance(config, dict):
        raise FileError(path, "is not a YOLO data.yaml, which has keys such as names, train and val")
    return config


def _listed_names(path: Path) -> dict[int, str]:
    names = [line.strip() for line in read_text(path).rstrip().splitlines()]
    if "" in names:
        raise FileError(path, f"line {names.index('') + 1} is blank, so the later classes' numbers are in doubt")
    return dict(enumerate(names))


def _yaml_names(path: Path, names: Any) -> dict[int, str]:
    if isinstance(names, list):
        names = {str(place): name for place, name in enumerate(names)}
    if not isinstance(names, dict) or not all(re.fullmatch("[0-9]{1,9}", key) for key in names):
        raise FileError(path, "its names must be a list, or a mapping from class numbers to names")
    if not all(isinstance(name, str) for name in names.values()):
        raise FileError(path, "each of its names must be text")
    return {int(key): names[key] for key in sorted(names, key=int)}


def _split_places(path: Path, config: dict[str, Any], labels: Labels) -> list[tuple[str, Path]]:
    """Each split's folders and lists. Exports and moves leave paths with stale beginnings, which are dropped."""
    base = config["path"] if isinstance(config.get("path"), str) else ""
    places = []
    for split, values in config.items():
        values = (values if isinstance(values, list) else [values]) if role(split) else []
        for value in dict.fromkeys(it for it in values if isinstance(it, str) and it not in ("", "null", "~")):
            parts = parts_of(f"{base}/{value}")[-32:]
            tails = ["/".join(parts[start:]) for start in range(len(parts))]
            tails = [tail for tail in tails if split_in(tail) or not split_in(value)]
            written = path.parent / base.replace("\\", "/") / value.replace("\\", "/")
            options = [*(path.parent / tail for tail in tails), written, path.parent.parent / (tails or [value])[0]]
            if place := next(filter(os.path.exists, options), None):
                places.append((split, Path(os.path.normpath(place))))
            else:
                labels.report("bad split list", path, f"{split}: {value} was not found")
    return places


def _assign_splits(labels: Labels, places: list[tuple[str, Path]], folder: Folder) -> None:
    folders: dict[Path, list[str]] = {}
    for split, place in places:
        if place.is_dir():
            folders.setdefault(place, []).append(split)

    @cache
    def splits_of(parent: Path) -> tuple[str, ...]:
        return tuple(dict.fromkeys(split for up in (parent, *parent.parents) for split in folders.get(up, ())))

    for entry in labels.entries if folders else ():
        for image in folder.finder.find(entry.source.stem, entry.source.parent)[:1]:
            entry.splits = splits_of(image.parent)
    for entry in labels.negatives:
        entry.splits = splits_of(entry.source.parent)
    lists = [(split, place) for split, place in places if not place.is_dir()]
    apply_split_lists(labels, lists if places else folder.split_lists(), folder.root)
    if places:  # an image that the YAML does not mention is not a negative example
        labels.negatives = [entry for entry in labels.negatives if entry.splits]


def _read_file(path: Path, list_file: Path | None, names: dict[int, str], keypoints: bool) -> Entry:
    boxes = []
    for row in read_lines(path):
        if row.startswith("#"):
            continue
        fields = row.replace(";", " ").split()
        if len(fields) < 5 or "." in row or ", " in row:  # commas separate, unless they are the decimal mark
            fields = row.replace(",", " ").replace(";", " ").split()
        id, *values = [number(field) for field in fields] or [-1.0]
        if not (id >= 0 and id.is_integer()) or len(values) < 4:
            raise FileError(path, f"the row '{row[:80]}' is not a class number followed by x, y, width and height")
        if list_file and id not in names:
            listed = ", ".join(f"{key} {name}" for key, name in list(names.items())[:100])
            raise FrcnnError(f"{path}: class {id:g} is not among the {len(names)} names in {list_file} ({listed})")
        name = names.get(int(id), str(int(id)))
        if keypoints or len(values) <= 5:  # a fifth value is a score
            x, y, width, height = values = values[:4]
            boxes.append(Box(name, x - width / 2, y - height / 2, x + width / 2, y + height / 2))
        elif len(values) % 2:
            raise FileError(path, f"the row '{row[:80]}' is neither a box nor a polygon; keypoints need kpt_shape")
        else:
            boxes.append(Box.around(name, values))
        if sum(value >= 2 for value in values) >= 2:
            raise FileError(path, f"the row '{row[:80]}' is in pixels, or has keypoints but no kpt_shape in a YAML")
    return Entry(path, "", boxes, own_file=True, fractions=True)


def write(output: Output) -> None:
    dataset = output.dataset
    homes = _write_config(output) if output.with_images else {}
    stems = output.label_stems()
    numbers: dict[Path, list[int]] = {}
    for sample in dataset.samples:
        place, listed_in = stems[sample.image], Path("classes.txt")
        if output.with_images:
            output.files[f"images/{homes[sample.image]}/{output.names[sample.image]}"] = sample.image
            place = f"labels/{homes[sample.image]}/{place}"
        else:
            listed_in = Path(place).with_name("classes.txt")
        if listed_in not in numbers:
            numbers[listed_in] = _write_classes(output, listed_in)
        output.files[f"{place}.txt"] = _rows(sample, numbers[listed_in])
    if not output.with_images and len(dataset.splits) > 1:
        output.losses.append("YOLO labels without their images hold no splits.")
    output.lose("difficult", "YOLO has no difficult flag: {} difficult boxes become ordinary ones.")
    output.lose("crowd", "YOLO has no crowd flag: {} crowd boxes become ordinary ones.")
    output.lose("areas", "YOLO holds boxes only: the COCO areas of {} objects, and any masks, are left out.")
    output.lose("scores", "YOLO holds no scores: those of {} boxes are left out.")


def _write_classes(output: Output, place: Path) -> list[int]:
    """Each class's number. A list that already lies among the photos keeps its order, since other labels rely on it."""
    existing = output.folder / place
    listed = read_lines(existing) if not output.with_images and existing.is_file() else []
    names = listed + [name for name in output.dataset.classes if name not in listed]
    if names != listed or not listed:
        output.files[place.as_posix()] = "".join(f"{name}\n" for name in names)
    return [names.index(name) for name in output.dataset.classes]


def _rows(sample: Sample, numbers: list[int]) -> str:
    corners = (sample.boxes / ([sample.width, sample.height] * 2)).tolist()
    return "".join(
        f"{numbers[label]} {(x1 + x2) / 2:.8f} {(y1 + y2) / 2:.8f} {x2 - x1:.8f} {y2 - y1:.8f}\n"
        for label, (x1, y1, x2, y2) in zip(sample.labels.tolist(), corners, strict=True)
    )


def _write_config(output: Output) -> dict[Path, str]:
    """Write `data.yaml`, and return each image's folder. A split that shares images with another becomes a list."""
    splits: dict[str, list[Sample]] = {}
    has_training = any("train" in (role(name) or "") for name in output.dataset.splits)
    for name, samples in output.dataset.splits.items():
        key = role(name) or ("other" if has_training else "train")
        splits[key] = distinct(splits.get(key, []) + samples)
        if key != name:
            output.losses.append(f"YOLO's splits have fixed names: '{name}' is written as '{key}'.")
    homes: dict[Path, str] = {}
    config: dict[str, Any] = {}
    for key, samples in splits.items():
        config[key] = f"images/{key}"
        if {homes.setdefault(sample.image, key) for sample in samples} != {key}:
            config[key] = f"{key}.txt"
            output.files[f"{key}.txt"] = "".join(
                f"./images/{homes[s.image]}/{output.names[s.image]}\n" for s in samples
            )
    if "val" not in config:
        output.losses.append("There is no validation split, so data.yaml has no val: line; Ultralytics needs one.")
    config["names"] = dict(enumerate(output.dataset.classes))
    output.files["data.yaml"] = yaml.safe_dump(config, allow_unicode=True, sort_keys=False)
    return homes
