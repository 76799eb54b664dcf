"""Scoring the model during a run."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from frcnn.data.dataset import Sample
from frcnn.detector import METRIC_FLOOR, Detections
from frcnn.evaluation import Scores, best_threshold, score
from frcnn.model.faster_rcnn import FasterRCNN
from frcnn.prefetch import prefetched
from frcnn.training.batches import as_target, as_tensor, read_or_blank
from frcnn.training.team import Team

COST = 0.4  # of validating an image, as a share of training on one


class Verdict(NamedTuple):
    scores: Scores
    loss: float
    threshold: float | None  # the score with the best F1


def validate(model: FasterRCNN, truth: Sequence[Sample], team: Team) -> Verdict:
    """Each member of the team takes its share of the images, and all get the same verdict."""
    model.eval()
    results = []
    for sample, image in prefetched(read_or_blank, truth[team.rank :: team.size]):
        torch.manual_seed(0)  # the loss samples anchors and RoIs; one draw for all epochs makes them comparable
        losses, (objects,) = model.assess([as_tensor(image)], [as_target(sample, sample.boxes)], METRIC_FLOOR)
        found = Detections.of(objects, model.classes, (sample.width, sample.height), sample.image)
        results.append((found.as_sample(sample.image), losses.total.item()))
    shares = team.gather(results)
    predictions, totals = zip(*(shares[i % team.size][i // team.size] for i in range(len(truth))), strict=True)
    scores = score(truth, predictions, model.classes, "coco", model.config.max_detections)
    return Verdict(scores, float(np.mean(totals)), best_threshold(truth, predictions))


def subset_size(images_between: int) -> int:
    """How many images can be validated in a tenth of the time of training on `images_between`.

    This is reckoned, not timed, so that a run's result does not depend on the machine's speed.
    """
    return max(8, int(0.1 * images_between / COST))
