"""Labels as a format's reader hands them over: as written, with nothing yet checked."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from frcnn.data.files import FileError


class Box(msgspec.Struct, gc=False):
    name: str
    x1: float
    y1: float
    x2: float
    y2: float
    difficult: bool = False
    crowd: bool = False
    area: float | None = None

    @classmethod
    def around(cls, name: str, points: list[float]) -> Box:
        """The bounding box of x, y, x, y, ..."""
        if len(points) < 4 or len(points) % 2 or math.isnan(sum(points)):
            return cls(name, math.nan, math.nan, math.nan, math.nan)
        return cls(name, min(points[::2]), min(points[1::2]), max(points[::2]), max(points[1::2]))


class Entry(msgspec.Struct, gc=False):
    """What one label file says about one image."""

    source: Path  # the label file
    name: str  # the image, as that file spells it
    boxes: list[Box]
    size: tuple[float, float] = (0, 0)  # as declared
    splits: tuple[str, ...] = ()  # empty: the folders' names decide
    own_file: bool = False  # the file labels this image alone, so it has the image's stem
    fractions: bool = False  # coordinates are fractions of the image's sides
    image_id: int | str | None = None


@dataclass
class Labels:
    entries: list[Entry] = field(default_factory=list)
    class_lists: list[list[str]] = field(default_factory=list)  # every list of classes that the files declare
    category_ids: dict[str, int] = field(default_factory=dict)
    unreadable: list[FileError] = field(default_factory=list)
    problems: list[tuple[str, Path, str]] = field(default_factory=list)  # kind, file, detail
    notes: list[str] = field(default_factory=list)
    negatives: list[Entry] = field(default_factory=list)  # YOLO: the images with no label file
    implies_negatives: bool = False  # whether convention says that those show no objects

    def report(self, kind: str, file: Path, detail: str) -> None:
        self.problems.append((kind, file, detail))

    def read_each(self, files: Iterable[Path], read: Callable[[Path], Entry]) -> None:
        """Read files that label one image each. A bad one costs only its own image."""
        for path in files:
            try:
                self.entries.append(read(path))
            except FileError as error:
                self.unreadable.append(error)
