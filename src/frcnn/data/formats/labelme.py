"""LabelMe: a JSON file of shapes for each image. X-AnyLabeling writes the same."""

import math
import re
from pathlib import Path
from typing import Any

import msgspec

from frcnn.data.files import peek, read_json
from frcnn.data.labels import Box, Entry, Labels
from frcnn.data.layout import Folder, apply_split_lists


class Shape(msgspec.Struct):
    label: str | int | None = None
    points: list[tuple[float | None, float | None]] = []
    shape_type: str | None = None
    group_id: int | str | None = None
    difficult: bool | None = None
    flags: dict[str, Any] | None = None


class File(msgspec.Struct, rename="camel"):
    shapes: list[Shape]
    image_path: str | None = None
    image_width: float | None = None
    image_height: float | None = None


def find(files: list[Path], folder: Folder) -> list[Path]:
    json = [path for path in files if path.suffix.lower() == ".json"]
    found = {path for path in json if re.search(rb'"shapes"\s*:', peek(path))}
    return [path for path in json if path in found or folder.finder.has(path.stem)] if found else []


def read(files: list[Path], folder: Folder) -> Labels:
    labels = Labels()
    labels.read_each(files, lambda path: _read_file(path, labels))
    apply_split_lists(labels, folder.split_lists(), folder.root)
    return labels


def _read_file(path: Path, labels: Labels) -> Entry:
    if not peek(path, 64).strip():
        return Entry(path, "", [], own_file=True)
    file = read_json(path, File)
    objects: dict[object, tuple[Shape, list[float]]] = {}
    for place, shape in enumerate(file.shapes):
        points = [math.nan if value is None else value for point in shape.points for value in point]
        if shape.shape_type in ("point", "points"):
            labels.report("shape skipped", path, f"'{shape.label}' is a point, which has no box")
            continue
        if shape.shape_type == "circle" and len(points) == 4:
            x, y, radius = points[0], points[1], math.dist(points[:2], points[2:])
            points = [x - radius, y - radius, x + radius, y + radius]
        is_part = shape.shape_type == "polygon" and shape.group_id is not None  # of an object seen in pieces
        objects.setdefault((shape.label, shape.group_id) if is_part else place, (shape, []))[1].extend(points)
    boxes = []
    for shape, points in objects.values():
        boxes.append(Box.around("" if shape.label is None else str(shape.label), points))
        boxes[-1].difficult = bool(shape.difficult or (shape.flags or {}).get("difficult"))
    return Entry(path, file.image_path or "", boxes, (file.image_width or 0, file.image_height or 0), own_file=True)
