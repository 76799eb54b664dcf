"""PASCAL VOC's protocol (Everingham et al. 2010), and the score threshold that its matching favours."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from frcnn.data.dataset import Sample
from frcnn.evaluation.scores import Metric, Scores, count_objects

PROTOCOLS = {"voc07": "VOC07 (11-point)", "voc12": "VOC12 (all-point)"}


def score_voc(
    truth: Sequence[Sample], found: Sequence[Sample], classes: list[str], metric: Metric, min_iou: float = 0.5
) -> Scores:
    _, labels, hits = rank(truth, found, min_iou)
    counts = count_objects(truth, len(classes))
    aps = [_average_precision(hits[labels == k], n, metric) if n else None for k, n in enumerate(counts)]
    defined = [ap for ap in aps if ap is not None]
    per_class = {name: {"objects": n, "AP": ap} for name, n, ap in zip(classes, counts, aps, strict=True)}
    return Scores(PROTOCOLS[metric], metric, len(truth), {"mAP": fmean(defined) if defined else None}, per_class)


def best_threshold(truth: Sequence[Sample], found: Sequence[Sample]) -> float | None:
    """The one score threshold with the best F1 at IoU 0.5 over all classes; None when nothing matches."""
    scores, _, hits = rank(truth, found, 0.5)
    if not hits.any():
        return None
    f1 = 2 * hits.cumsum() / (np.arange(1, len(hits) + 1) + sum(count_objects(truth, 0)))
    next_scores = np.append(scores[1:], 0)
    last_kept = np.where(scores > next_scores, f1, 0).argmax()  # no threshold can part equal scores
    return float(scores[last_kept] + next_scores[last_kept]) / 2


def rank(truth: Sequence[Sample], found: Sequence[Sample], min_iou: float) -> tuple[NDArray, NDArray, NDArray]:
    """The score, label and correctness of each detection that counts, best first. Ties keep the order given."""
    matches, first = [], 0
    for objects, detections in zip(truth, found, strict=True):
        match = nearest(objects, detections, min_iou)
        matches.append(np.where(match >= 0, first + match, -1))  # objects are numbered across all images
        first += len(objects.labels)
    matched, scores = np.concatenate(matches), np.concatenate([s.known_scores for s in found])
    ignored = np.flatnonzero(np.concatenate([s.ignored for s in truth]))
    order = np.argsort(-scores, kind="stable")
    order = order[~np.isin(matched[order], ignored)]
    hits = np.zeros(len(order), bool)
    claimed, first_claims = np.unique(matched[order], return_index=True)
    hits[first_claims[claimed >= 0]] = True  # later claims on an object are duplicates
    return scores[order], np.concatenate([s.labels for s in found])[order], hits


def nearest(objects: Sample, detections: Sample, min_iou: float) -> NDArray:
    """For each detection, the object of its class that it overlaps most, or −1 if that is too little."""
    if not len(objects.labels):
        return np.full(len(detections.labels), -1)
    iou = np.where(detections.labels[:, None] == objects.labels, overlaps(detections.boxes, objects.boxes), -1)
    return np.where(iou.max(1) >= min_iou, iou.argmax(1), -1)


def overlaps(first: NDArray, second: NDArray) -> NDArray:
    """The IoU of each pair of boxes."""
    a, b = first[:, None], second[None]
    shared = _pixels(np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:]))
    return shared / (_pixels(a[..., :2], a[..., 2:]) + _pixels(b[..., :2], b[..., 2:]) - shared)


def _pixels(top_left: NDArray, bottom_right: NDArray) -> NDArray:
    """VOC's area, which counts the pixels at both ends of a side."""
    sides = np.maximum(bottom_right - top_left + 1, 0)
    return sides[..., 0] * sides[..., 1]


def _average_precision(hits: NDArray, objects: int, metric: Metric) -> float:
    correct = hits.cumsum()
    precision = correct / np.arange(1, len(hits) + 1)
    envelope = np.maximum.accumulate(precision[::-1])[::-1]  # the best precision at this recall or beyond
    if metric == "voc07":
        # Not exact tenths: 0.3, 0.6 and 0.7 come out a hair high, and published scores depend on that.
        return float(np.append(envelope, 0)[np.searchsorted(correct / objects, np.linspace(0, 1, 11))].mean())
    return float(envelope[hits].sum() / objects)
