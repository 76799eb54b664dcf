"""COCO's protocol. hotcoco does the matching and builds the curves; the averages are taken here."""

from collections.abc import Sequence

import numpy as np
from hotcoco import COCO, COCOeval
from numpy.typing import NDArray

from frcnn.data.dataset import Sample
from frcnn.evaluation.scores import Scores, count_objects

SIZES = {"s": 1, "m": 2, "l": 3}  # places on the curves' size axis, where 0 is every size


def score_coco(truth: Sequence[Sample], found: Sequence[Sample], classes: list[str], max_detections: int) -> Scores:
    caps = sorted({min(cap, max_detections) for cap in (1, 10, 100, max_detections)})
    precision, recall = _curves(truth, found, len(classes), caps)
    precision = precision[..., -1]
    summary = {
        "AP": _mean(precision[..., 0]),
        "AP50": _mean(precision[0, ..., 0]),
        "AP75": _mean(precision[5, ..., 0]),
        **{f"AP{size}": _mean(precision[..., i]) for size, i in SIZES.items()},
        **{f"AR{cap}": _mean(recall[..., 0, caps.index(min(cap, max_detections))]) for cap in (1, 10, 100)},
        **{f"AR{size}": _mean(recall[..., i, -1]) for size, i in SIZES.items()},
    }
    per_class = {
        name: {"objects": objects, "AP": _mean(precision[:, :, k, 0]), "AP50": _mean(precision[0, :, k, 0])}
        for k, (name, objects) in enumerate(zip(classes, count_objects(truth, len(classes)), strict=True))
    }
    protocol = "COCO" if max_detections == 100 else f"COCO (up to {max_detections} detections)"
    return Scores(protocol, "coco", len(truth), summary, per_class)


def _curves(truth: Sequence[Sample], found: Sequence[Sample], classes: int, caps: list[int]) -> tuple[NDArray, NDArray]:
    """Precision (IoU, recall, class, size, cap) and recall (IoU, class, size, cap); −1 where there is no object."""
    images, boxes, labels = _columns(truth)
    areas = np.concatenate([_xywh(s.boxes)[:, 2:].prod(1) if s.areas is None else s.areas for s in truth])
    # COCO ignores an object whose area is outside the range being scored, and −1 is outside them all.
    areas = np.where(np.concatenate([s.difficult for s in truth]), -1.0, areas)
    objects = COCO.from_arrays(
        [{"id": i, "width": s.width, "height": s.height} for i, s in enumerate(truth)],
        [{"id": k, "name": str(k)} for k in range(classes)],
        image_ids=images,
        category_ids=labels,
        boxes=boxes,
        area=areas,
        iscrowd=np.concatenate([s.crowd for s in truth]),
    )
    images, boxes, labels = _columns(found)
    scores = np.concatenate([s.known_scores for s in found])
    evaluator = COCOeval(objects, objects.load_res(np.column_stack([images, boxes, scores, labels])), "bbox")
    evaluator.params.max_dets = caps
    evaluator.evaluate()
    evaluator.accumulate()
    curves = evaluator.eval
    assert curves is not None
    return curves["precision"], curves["recall"]


def _columns(samples: Sequence[Sample]) -> tuple[NDArray, NDArray, NDArray]:
    """Every object's image number, xywh box and label."""
    images = np.repeat(np.arange(len(samples)), [len(s.labels) for s in samples])
    return images, _xywh(np.concatenate([s.boxes for s in samples])), np.concatenate([s.labels for s in samples])


def _xywh(boxes: NDArray) -> NDArray:
    return np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])


def _mean(values: NDArray) -> float | None:
    defined = values[values >= 0]
    return float(defined.mean()) if defined.size else None
