"""What `frcnn check` says about a dataset, as JSON and as text."""

from collections import defaultdict
from dataclasses import asdict
from typing import Any

import numpy as np

from frcnn.data.dataset import Dataset, Problem, Sample

SMALL, LARGE = 32, 96  # COCO's bounds on the square root of an object's area, in pixels
EXAMPLES = 5


def summarise(dataset: Dataset) -> dict[str, Any]:
    samples = dataset.samples
    whole = _counts(samples, dataset.classes)
    return {
        "root": str(dataset.root),
        "format": dataset.format,
        **whole,
        "classes": dataset.classes,
        "splits": {name: _counts(split, dataset.classes) for name, split in dataset.splits.items()},
        "sizes": _sizes(samples),
        "problems": [asdict(problem) for problem in dataset.problems],
        "notes": dataset.notes,
    }


def _counts(samples: list[Sample], classes: list[str]) -> dict[str, Any]:
    labels = [sample.labels.tolist() for sample in samples]
    boxes = np.bincount(np.array([label for each in labels for label in each], int), minlength=len(classes))
    images = np.bincount(np.array([label for each in labels for label in set(each)], int), minlength=len(classes))
    return {
        "images": len(samples),
        "boxes": int(boxes.sum()),
        "empty_images": sum(not each for each in labels),
        "difficult": sum(int(np.count_nonzero(sample.difficult)) for sample in samples),
        "crowd": sum(int(np.count_nonzero(sample.crowd)) for sample in samples),
        "per_class": {name: {"images": int(images[i]), "boxes": int(boxes[i])} for i, name in enumerate(classes)},
    }


def _sizes(samples: list[Sample]) -> dict[str, Any]:
    boxes = np.concatenate([np.zeros((0, 4)), *(sample.boxes for sample in samples)])
    sides = np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(axis=1))
    return {
        "image_width": _spread([sample.width for sample in samples]),
        "image_height": _spread([sample.height for sample in samples]),
        "object_side": _spread(sides),
        "small": int((sides < SMALL).sum()),
        "medium": int(((sides >= SMALL) & (sides < LARGE)).sum()),
        "large": int((sides >= LARGE).sum()),
    }


def _spread(values: Any) -> dict[str, float]:
    points = np.percentile(values if len(values) else [0], [0, 50, 100]).round(1).tolist()
    return dict(zip(("min", "median", "max"), points, strict=True))


def describe(dataset: Dataset, brief: bool = False) -> str:
    """Plain text for a terminal. The brief form has the totals, and one line for each kind of problem."""
    summary = summarise(dataset)
    splits = ", ".join(f"{name} {len(split):,}" for name, split in dataset.splits.items())
    lines = [
        f"{dataset.root}: {dataset.format} labels, {_count(summary['images'], 'image')} ({splits}), "
        f"{_count(summary['boxes'], 'box')}, {_count(len(dataset.classes), 'class')}",
        *dataset.notes,
    ]
    if not brief:
        lines += ["", *_table(summary), "", *_size_lines(summary), ""]
        lines.append(f"{_count(len(dataset.problems), 'problem')}{':' if dataset.problems else '.'}")
    by_kind: dict[str, list[Problem]] = defaultdict(list)
    for problem in dataset.problems:
        by_kind[problem.kind].append(problem)
    for kind, problems in by_kind.items():
        examples = [f"{problem.file}: {problem.detail}" for problem in problems[:EXAMPLES]]
        if brief:
            more = f" (and {len(problems) - 1:,} more; see frcnn check)" if len(problems) > 1 else ""
            lines.append(f"  {kind}: {examples[0]}{more}")
        else:
            more = f"and {len(problems) - EXAMPLES:,} more; --json lists them all"
            lines.append(f"  {kind} ({len(problems):,})")
            lines += [f"    {line}" for line in examples + [more] * (len(problems) > EXAMPLES)]
    return "\n".join("".join(c if c.isprintable() else "?" for c in line) for line in lines)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun[-1] in 'sx' else 's'}"


def _table(summary: dict[str, Any]) -> list[str]:
    def cell(counts: dict[str, int]) -> str:
        return f"{counts['boxes']:,} in {counts['images']:,}"

    splits = summary["splits"]
    rows = [["boxes in images", *splits]]
    rows += [[name, *(cell(split["per_class"][name]) for split in splits.values())] for name in summary["classes"]]
    rows.append(["total", *map(cell, splits.values())])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["   ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)]) for row in rows]


def _size_lines(summary: dict[str, Any]) -> list[str]:
    def spread(key: str) -> str:
        return "{min:g} to {max:g} px (median {median:g})".format(**sizes[key])

    sizes = summary["sizes"]
    return [
        f"Images: width {spread('image_width')}, height {spread('image_height')}; "
        f"{summary['empty_images']:,} with no objects",
        f"Objects: side {spread('object_side')}; {sizes['small']:,} small (under {SMALL} px), "
        f"{sizes['medium']:,} medium, {sizes['large']:,} large (from {LARGE} px); "
        f"{summary['difficult']:,} difficult, {summary['crowd']:,} crowds",
    ]
