"""report.html: how training went, and what the detector gets right and wrong."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from frcnn.data.images import read_sample
from frcnn.evaluation.review import NONE, Review
from frcnn.evaluation.scores import REMEDIES
from frcnn.evaluation.voc import best_threshold, rank
from frcnn.model.records import Losses
from frcnn.views.drawing import draw_boxes
from frcnn.views.pages import css_colour, data_url, write_page

MOST_CLASSES = 24  # in a chart or the confusion matrix: the commonest ones
MOST_POINTS = 200  # on a line
WORST = 6  # images
PICTURE = 640  # px
COLOURS = "#2f6fde", "#e07b1a", "#1a9c6e", "#c8409a", "#7d6bd8"


def write_report(path: Path, title: str, review: Review | None, log: Sequence[dict[str, float]] = ()) -> None:
    """A run without validation has no `review`, and an evaluation may have no `log`."""
    values = _findings(review) if review else {}
    write_page(path, "report.html", title=title, review=review, progress=_progress(log), **values)


def _progress(log: Sequence[dict[str, float]]) -> list[dict[str, Any]]:
    def lines(*names: str, factor: int = 1) -> dict[str, Any]:
        return {n: [(row["epoch"], factor * row[n]) for row in log if n in row] for n in names}

    log = [row | {"training_loss": sum(row[n] for n in Losses._fields)} if "rpn_box" in row else row for row in log]
    charts = [
        _chart("Loss", "epoch", lines("training_loss", "validation_loss")),
        _chart("The four losses in training", "epoch", lines(*Losses._fields)),
        _chart("COCO AP on validation", "epoch", lines("AP", "AP50", factor=100), top=100),
    ]
    return [chart for chart in charts if chart["lines"]]


def _findings(review: Review) -> dict[str, Any]:
    pairs = Counter(pair for image in review.outcomes for pair in image.pairs)
    objects, detections = Counter[int](), Counter[int]()
    for (labelled, detected), count in pairs.items():
        objects[labelled] += count
        detections[detected] += count
    shown = sorted([k for k, _ in (objects + detections).most_common() if k != NONE][:MOST_CLASSES])
    _, labels, hits = rank(review.truth, review.found, 0.5)
    curves = {}
    for k in filter(objects.get, shown):
        correct = hits[labels == k].cumsum()
        points = 100 * np.stack([correct / objects[k], correct / np.arange(1, len(correct) + 1)], 1)
        curves[review.classes[k]] = points[hits[labels == k]]
    charts = [_chart("Precision against recall, at IoU 0.5", "recall", curves, 100, 100, by_name=True)]
    if recalls := review.scores.proposal_recall:
        lines = {f"{n} proposals": [(100 * iou, 100 * r) for iou, r in row.items()] for n, row in recalls.items()}
        charts.append(_chart("Recall of the proposals", "IoU", lines, 100, 100, left=50))
    return {
        "recommended": best_threshold(review.truth, review.found),
        "rates": {
            name: [pairs[k, k] / total[k] if total[k] else None for total in (detections, objects)]
            for k, name in enumerate(review.classes)
        },
        "charts": charts,
        "matrix": {
            "names": [*(review.classes[k] for k in shown), "nothing"],
            "rows": [[pairs[labelled, detected] for detected in (*shown, NONE)] for labelled in (*shown, NONE)],
        },
        "remedies": REMEDIES,
        "worst": _worst(review),
    }


def _chart(
    title: str,
    along: str,
    lines: Mapping[str, ArrayLike],
    top: float = 0,
    right: float = 0,
    left: float = 0,
    by_name: bool = False,
) -> dict[str, Any]:
    """Lines of (x, y) points, as shares of the plot's width and height. Axes that are not given fit the points."""
    arrays = {name: points for name, line in lines.items() if len(points := np.array(line, float))}
    most = np.concatenate([[[1e-3, 1e-3]], *arrays.values()]).max(0)
    unit = 5 * 10 ** np.floor(np.log10(most / 10))
    right, top = np.where([right, top], [right, top], np.ceil(most / unit) * unit)  # so that fifths are round
    drawn = [
        {
            "name": name if by_name else name.replace("_", " "),
            "colour": css_colour(name) if by_name else COLOURS[number % len(COLOURS)],
            "points": ((points[:: -1 - len(points) // MOST_POINTS] - (left, 0)) / (right - left, top)).tolist(),
        }
        for number, (name, points) in enumerate(arrays.items())
    ]
    return {"title": title, "along": along, "lines": drawn, "left": left, "right": right, "top": top}


def _worst(review: Review) -> list[dict[str, Any]]:
    pictures = []
    images = zip(review.outcomes, review.truth, review.found, strict=True)
    for outcome, truth, found in sorted((i for i in images if i[0].errors), key=lambda i: -i[0].errors)[:WORST]:
        scale = PICTURE / max(truth.width, truth.height)
        size = max(1, round(truth.width * scale)), max(1, round(truth.height * scale))
        image = read_sample(truth, scale)[1].resize(size, Image.Resampling.BILINEAR)
        drawings = [
            draw_boxes(image, s.boxes * scale, [review.classes[k] for k in s.labels], s.scores, dashed=s.ignored)
            for s in (truth, found.where(found.known_scores > review.threshold))
        ]
        errors = Counter(reason or "missed" for reason in outcome.missed.values())
        errors["false alarm"] = outcome.errors - len(outcome.missed)
        pictures.append({"name": truth.image.name, "errors": +errors, "drawings": list(map(data_url, drawings))})
    return pictures
