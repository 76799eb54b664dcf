"""What a detector gets right and wrong at one score threshold, and why. Matching is VOC's, at IoU 0.5."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from frcnn.config import Config
from frcnn.data.dataset import Sample
from frcnn.evaluation import Metric, Scores, score
from frcnn.evaluation.evidence import Evidence, proposal_recall
from frcnn.evaluation.scores import REMEDIES
from frcnn.evaluation.voc import nearest, overlaps

NONE = -1  # in place of a class: no object, or no detection
FITTING_ANCHOR = 0.3  # an IoU; anchors below it are taught that they are background
COUNTS = (10, 50, 100, 300, 1000)  # of proposals


class Outcome(NamedTuple):
    """Of one image."""

    pairs: list[tuple[int, int]]  # the labelled class and the detected class, for each object and each false alarm
    missed: dict[int, str]  # the reason for each object's number; empty words where there is no evidence

    @property
    def errors(self) -> int:
        return sum(labelled != detected for labelled, detected in self.pairs)


@dataclass(frozen=True)
class Review:
    truth: Sequence[Sample]
    found: Sequence[Sample]  # down to a low score, best first
    evidence: Sequence[Evidence | None]  # exported and tiled models show no stages
    classes: list[str]
    config: Config
    threshold: float
    metric: Metric = "coco"

    @cached_property
    def outcomes(self) -> list[Outcome]:
        return [outcome(*image, self.threshold) for image in zip(self.truth, self.found, self.evidence, strict=True)]

    @cached_property
    def scores(self) -> Scores:
        scores = score(self.truth, self.found, self.classes, self.metric, self.config.max_detections)
        ranks = [seen.ranks[~sample.ignored] for sample, seen in zip(self.truth, self.evidence, strict=True) if seen]
        if not ranks:
            return scores
        most = self.config.test_proposals[1]
        reasons = Counter(reason for image in self.outcomes for reason in image.missed.values())
        return replace(
            scores,
            proposal_recall=proposal_recall(np.concatenate(ranks), [*(n for n in COUNTS if n < most), most]),
            missed={reason: reasons[reason] for reason in REMEDIES},
            threshold=self.threshold,
        )


def outcome(truth: Sample, found: Sample, evidence: Evidence | None, threshold: float) -> Outcome:
    found = found.where(found.known_scores > threshold)
    claims = nearest(truth, found, 0.5)
    claimed, firsts = np.unique(claims, return_index=True)
    spare = ~np.isin(claims, np.flatnonzero(truth.ignored))  # detections that are neither right nor excused
    spare[firsts[claimed >= 0]] = False
    hit = np.isin(np.arange(len(truth.labels)), claimed)
    pairs, missed = [(label, label) for label in truth.labels[hit & ~truth.ignored].tolist()], {}
    for number in np.flatnonzero(~hit & ~truth.ignored).tolist():
        label, iou = int(truth.labels[number]), overlaps(truth.boxes[[number]], found.boxes)[0] * spare
        mistaken = np.flatnonzero((iou >= 0.5) & (found.labels != label))[:1]
        spare[mistaken] = False
        pairs.append((label, int(found.labels[mistaken[0]]) if len(mistaken) else NONE))
        loose = bool(((iou >= 0.1) & (found.labels == label)).any())
        missed[number] = _reason(evidence, number, threshold, bool(len(mistaken)), loose) if evidence else ""
    return Outcome(pairs + [(NONE, label) for label in found.labels[spare].tolist()], missed)


def _reason(evidence: Evidence, number: int, threshold: float, mistaken: bool, loose: bool) -> str:
    """Works back from the last stage to the first one that lost the object."""
    anchor, ranks, score = (field[number] for field in evidence)
    if np.isnan(score):
        return "unknown class"
    if score > threshold:
        return "suppressed"
    if mistaken:
        return "wrong class"
    if score >= 0:
        return "loose box" if loose else "low score"
    if np.isfinite(ranks[0]):  # the head moved a good proposal off the object
        return "loose box"
    return "not proposed" if anchor >= FITTING_ANCHOR else "no anchor fits"
