"""A page that follows one image through the detector. Everything on it is read from the model's own stages."""

import base64
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from frcnn.data.dataset import Sample
from frcnn.detections import Detections, as_pixels, as_target
from frcnn.detector import METRIC_FLOOR
from frcnn.evaluation.evidence import gather
from frcnn.evaluation.review import outcome
from frcnn.evaluation.scores import REMEDIES
from frcnn.model.faster_rcnn import FasterRCNN
from frcnn.model.inputs import ImageBatch
from frcnn.model.records import Features, Losses, Objects, Proposals, Stages
from frcnn.views.pages import css_colour, data_url, write_page

PICTURE = 1100  # px
POOLED = 8  # RoIs


@torch.no_grad()
def write_explanation(out: Path, model: FasterRCNN, path: Path, image: Image.Image, truth: Sample | None) -> None:
    """The labels of `truth` are places in the model's classes. Boxes on the page are in the network's pixels."""
    batch, threshold = model.with_features([as_pixels(image)]), model.config.score_threshold
    features, (stages,) = model.features(batch), model.stages(batch, METRIC_FLOOR)
    found = Detections.of(stages.found, model.classes, image.size, path)
    colours = _principal_colours(features.table.float())
    picture = image.copy()
    picture.thumbnail((PICTURE, PICTURE))
    data = {
        "picture": data_url(picture),
        "size": batch.sizes[0][::-1],
        "classes": [{"name": name, "colour": css_colour(name)} for name in model.classes],
        "levels": [_level(model, features, stages, colours, level) for level in range(len(features.maps))],
        "candidates": _best_first(stages.candidates),
        "proposals": _best_first(stages.proposals),
        "pooled": _pooled(model, features, stages, colours),
        "found": _rows(stages.found.scaled(*stages.scale, model.device).boxes, found.scores, found.labels),
        "threshold": threshold,
    }
    if truth:
        target = as_target(truth, truth.boxes).scaled(*stages.scale, model.device)
        evidence = gather(stages, truth.boxes, truth.labels)
        missed = outcome(truth, found.as_sample(path), evidence, threshold).missed
        data |= _lesson(model, batch, features, target)
        data["objects"] = [
            {
                "box": (truth.boxes[number] * np.tile(stages.scale, 2)).round(1).tolist(),
                "name": model.classes[truth.labels[number]],
                "anchor": float(evidence.anchor[number]),
                "rank": int(rank) if np.isfinite(rank := evidence.ranks[number, 0]) else None,
                "score": float(score) if (score := evidence.score[number]) >= 0 else None,
                "reason": missed.get(number),
            }
            for number in np.flatnonzero(~truth.ignored).tolist()
        ]
    shapes = {"image": [3, image.height, image.width], "input": list(batch.pixels.shape[1:])}
    write_page(out, "explain.html", title=path.name, data=data, shapes=shapes, config=model.config, remedies=REMEDIES)


def _level(model: FasterRCNN, features: Features, stages: Stages, colours: Tensor, level: int) -> dict[str, Any]:
    """The anchors of any cell are those of the first, moved by a whole number of steps."""
    cells = features.maps[level][0].permute(1, 2, 0)
    anchors = stages.anchors[level].view(*cells.shape[:2], -1, 4)
    steps = (anchors[-1, -1, 0, :2] - anchors[0, 0, 0, :2]).tolist()
    with model.autocast():
        objectness = model.rpn(features.maps[level])[0].sigmoid()
    return {
        "shape": list(features.maps[level].shape[1:]),
        "stride": (stride := features.strides[level]),
        "step": [span / (n - 1) if n > 1 else stride for span, n in zip(steps, cells.shape[1::-1], strict=True)],
        "map": _painted(cells, colours),
        "anchors": _rows(anchors[0, 0]),
        "objectness": base64.b64encode((255 * objectness).round().byte().cpu().numpy().tobytes()).decode(),
    }


def _pooled(model: FasterRCNN, features: Features, stages: Stages, colours: Tensor) -> list[dict[str, Any]]:
    """The RoIs that the head is surest of, one for each detection, and the one that it thinks least of."""
    scores, labels = stages.verdicts.scores.max(1)
    refined = stages.verdicts.boxes.take_along_dim(labels[:, None, None], 1)
    found = stages.found.scaled(*stages.scale, model.device).boxes
    sources = ((refined - found).abs() < 0.01).all(2).any(1).nonzero()[:, 0]
    chosen = torch.cat([sources[scores[sources].argsort(descending=True)][: POOLED - 1], scores.argsort()[:1]])
    boxes = stages.proposals.boxes[chosen]
    patches = model.head.pool(features, [boxes])
    rows = _rows(boxes, scores[chosen], labels[chosen])
    return [{"row": row, "map": _painted(patch, colours)} for row, patch in zip(rows, patches, strict=True)]


def _lesson(model: FasterRCNN, batch: ImageBatch, features: Features, target: Objects) -> dict[str, Any]:
    """What a training step would take from this image."""
    gpus = [model.device.index] if model.device.type == "cuda" else []
    with model.autocast(), torch.random.fork_rng(gpus):
        for generator in torch.default_generator, *(torch.cuda.default_generators[gpu] for gpu in gpus):
            generator.manual_seed(0)
        (labelled,) = model.rpn.label_anchors(features, batch.sizes, [target])
        anchors = model.rpn.sample_anchors(features, batch.sizes, [target])
        rois = model.head.sample_rois(model.rpn.propose(features, batch.sizes, model.config.train_proposals), [target])
        losses = Losses(*model.rpn.losses(features, anchors), *model.head.losses(features, rois))
    return {
        "anchor_counts": (labelled.labels.sign() + 1).bincount(minlength=3).tolist(),
        "sampled_anchors": _rows(anchors.boxes, anchors.labels),
        "sampled_rois": _rows(rois.boxes, rois.labels),
        "losses": {name: loss.item() for name, loss in losses._asdict().items()},
    }


def _principal_colours(table: Tensor) -> Tensor:
    """(C + 1, 3): weights and an offset that turn a cell's channels into red, green and blue from about 0 to 1."""
    table = table.cpu()
    variances, directions = torch.linalg.eigh(table.T.cov(correction=0))
    weights = (directions / (4 * variances.clamp(min=1e-12).sqrt()))[:, -3:]
    return torch.cat([weights, 0.5 - table.mean(0, keepdim=True) @ weights])


def _painted(cells: Tensor, colours: Tensor) -> str:
    rgb = (cells.float().cpu() @ colours[:-1] + colours[-1]).clamp(0, 1)
    return data_url(Image.fromarray((255 * rgb).byte().numpy()), "png")


def _best_first(regions: Proposals) -> list[list[float]]:
    return sorted(_rows(regions.boxes, regions.scores), key=lambda row: -row[4])


def _rows(boxes: Tensor, *columns: Any) -> list[list[float]]:
    rows = zip(boxes.tolist(), *(column.tolist() for column in columns), strict=True)
    return [[*(round(value, 1) for value in box), *(round(value, 4) for value in rest)] for box, *rest in rows]
