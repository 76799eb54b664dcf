"""What every format is read into, and written from."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, slots=True, eq=False)
class Sample:
    """One image and its N objects. Coordinates are the upright image's pixels."""

    image: Path
    width: int
    height: int
    boxes: NDArray[np.float64]  # (N, 4): x1, y1, x2, y2
    labels: NDArray[np.int64]  # (N,): places in the dataset's `classes`, from 0
    difficult: NDArray[np.bool_]  # (N,): VOC's flag
    crowd: NDArray[np.bool_]  # (N,): COCO's flag
    areas: NDArray[np.float64] | None = None  # (N,): COCO's mask areas, where the file gives them
    scores: NDArray[np.float64] | None = None  # (N,): only where the objects are predictions
    fingerprint: str = ""  # a short hash of the image file's content, which outlives a move or a new name
    image_id: int | str | None = None  # COCO's
    window: tuple[float, ...] = (0, 0, 1, 1)  # for a crop: the part of the file's image, in shares of its sides

    @property
    def ignored(self) -> NDArray[np.bool_]:
        """The objects that count as neither a positive nor a negative in training."""
        return self.difficult | self.crowd

    @property
    def known_scores(self) -> NDArray[np.float64]:
        """`scores`, of objects that must be predictions."""
        assert self.scores is not None
        return self.scores

    def where(self, keep: NDArray[np.bool_]) -> Self:
        """The same image with only some of its objects."""
        names = "boxes", "labels", "difficult", "crowd", "areas", "scores"
        return replace(self, **{name: values[keep] for name in names if (values := getattr(self, name)) is not None})


@dataclass(frozen=True, slots=True)
class Problem:
    """Something wrong with one file, and what was done about it."""

    kind: str
    file: str
    detail: str


@dataclass(frozen=True, eq=False)
class Dataset:
    """Checked and repaired labels. A dataset that has no splits has the one split "all"."""

    root: Path
    format: str
    classes: list[str]
    splits: dict[str, list[Sample]]
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # choices made in reading, as sentences
    category_ids: dict[str, int] = field(default_factory=dict)  # COCO's, by class name

    @property
    def samples(self) -> list[Sample]:
        """Each image once, however many splits list it."""
        return distinct(sample for split in self.splits.values() for sample in split)


def distinct(samples: Iterable[Sample]) -> list[Sample]:
    """The first sample of each image file."""
    first: dict[Path, Sample] = {}
    for sample in samples:
        first.setdefault(sample.image, sample)
    return list(first.values())
