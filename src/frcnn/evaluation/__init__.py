"""How well predictions agree with the labels. `found[i]` always holds the predictions for `truth[i]`."""

from collections.abc import Sequence

from frcnn.data.dataset import Sample
from frcnn.errors import FrcnnError
from frcnn.evaluation.coco import score_coco
from frcnn.evaluation.scores import Metric, Scores
from frcnn.evaluation.voc import best_threshold, score_voc

__all__ = ["Metric", "Scores", "best_threshold", "score"]


def score(
    truth: Sequence[Sample], found: Sequence[Sample], classes: list[str], metric: Metric, max_detections: int = 100
) -> Scores:
    """Score by one protocol. `max_detections` is COCO's cap for each class in an image; VOC has no cap."""
    if not truth:
        raise FrcnnError("There are no images to score.")
    if metric == "coco":
        return score_coco(truth, found, classes, max_detections)
    if metric in ("voc07", "voc12"):
        return score_voc(truth, found, classes, metric)
    raise FrcnnError(f"Unknown metric {metric!r}: choose coco, voc07 or voc12.")
