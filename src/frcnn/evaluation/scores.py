"""The result of an evaluation, as data and as a table."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from rich.cells import cell_len

from frcnn.data.dataset import Sample

type Metric = Literal["coco", "voc07", "voc12"]
REMEDIES = {  # for each reason that an object is missed, in the order of the detector's stages
    "unknown class": "train on images of this class",
    "no anchor fits": "train with other `anchor_sizes` or `anchor_ratios`, or a larger `short_side`",
    "not proposed": "raise `test_proposals`, or train for longer",
    "wrong class": "label more examples of the classes that are confused",
    "loose box": "train for longer or with a larger `short_side`, and check that the labels are tight",
    "low score": "predict with a lower --score, or train for longer",
    "suppressed": "raise `max_detections`, and `soft_nms` if it is set, or else `nms`",
}


@dataclass(frozen=True)
class Scores:
    """Fractions from 0 to 1, or None where there was nothing to find."""

    protocol: str
    metric: Metric
    images: int
    summary: dict[str, float | None]
    per_class: dict[str, dict[str, Any]]  # "objects", "AP" and, for COCO, "AP50"
    proposal_recall: dict[int, dict[float, float]] = field(default_factory=dict)  # by count of proposals, then by IoU
    missed: dict[str, int] = field(default_factory=dict)  # objects by reason...
    threshold: float | None = None  # ...when only scores above this count

    @property
    def headline(self) -> float:
        """COCO's AP or VOC's mAP; 0 when there was nothing to find."""
        return self.summary["AP" if self.metric == "coco" else "mAP"] or 0.0

    def as_dict(self) -> dict[str, Any]:
        heading = {"metric": self.metric, "protocol": self.protocol, "images": self.images}
        stages = {"proposal_recall": self.proposal_recall, "missed": self.missed, "threshold": self.threshold}
        return {**heading, **self.summary, "per_class": self.per_class, **stages}

    def __str__(self) -> str:
        blocks = [
            f"{self.protocol} on {self.images:,} image{'s' * (self.images != 1)}, in percent",
            _table([list(self.summary), list(self.summary.values())]),
        ]
        if rows := [{"class": name, **row} for name, row in self.per_class.items()]:
            blocks.append(_table([list(rows[0]), *(list(row.values()) for row in rows)]))
        if recalls := self.proposal_recall:
            heading = ["proposals", *(f"IoU {iou}" for iou in next(iter(recalls.values())))]
            table = _table([heading, *([count, *recall.values()] for count, recall in recalls.items())])
            blocks.append(f"Recall of the proposals\n{table}")
        if any(self.missed.values()):
            lines = [f"{count:7,}  {reason:15}{REMEDIES[reason]}" for reason, count in self.missed.items() if count]
            blocks.append(
                "\n".join([f"Objects missed at scores above {self.threshold:g}, and what would help", *lines])
            )
        return "\n\n".join(blocks)


def count_objects(truth: Sequence[Sample], classes: int) -> list[int]:
    """How many objects of each class there are to find."""
    return np.bincount(np.concatenate([s.labels[~s.ignored] for s in truth]), minlength=classes).tolist()


def _table(rows: list[list[Any]]) -> str:
    """The first column is aligned left and the rest right, in terminal cells: a Chinese character fills two."""
    cells = [["-" if v is None else f"{100 * v:.1f}" if isinstance(v, float) else str(v) for v in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    lines = []
    for first, *rest in cells:
        figures = map(str.rjust, rest, (width + 2 for width in widths[1:]), strict=True)
        line = first + " " * (widths[0] - cell_len(first)) + "".join(figures)
        lines.append(line.rstrip())
    return "\n".join(lines)
