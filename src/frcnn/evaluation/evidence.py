"""How near each stage of the detector came to each labelled object."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from frcnn.model.records import Stages
from frcnn.model.sampling import PAIRS_AT_ONCE
from frcnn.ops.boxes import iou

IOUS = (0.5, 0.6, 0.7, 0.8, 0.9)


class Evidence(NamedTuple):
    """Each field has a row for each of an image's G objects."""

    anchor: NDArray  # the best IoU of any anchor
    ranks: NDArray  # (G, IOUS): how many proposals it takes to reach each IoU; infinite if none does
    score: (
        NDArray  # the best score for its class of any box that fits it, before NMS; −1 if none; NaN for a class unknown
    )


def gather(stages: Stages, boxes: NDArray, labels: NDArray) -> Evidence:
    """`labels` are places in the model's classes, or −1 for a class that it does not know."""
    anchors = torch.cat(stages.anchors).T.contiguous().T
    objects, classes = anchors.new_tensor(boxes * np.tile(stages.scale, 2)), torch.tensor(labels, device=anchors.device)
    wanted, at_once = anchors.new_tensor(IOUS)[:, None], max(1, PAIRS_AT_ONCE // len(anchors))
    parts = []
    for some, kinds in zip(objects[:, None].split(at_once), classes.split(at_once), strict=True):
        reached = (iou(some, stages.proposals.boxes)[:, None] >= wanted).cumsum(2) > 0
        ranks = torch.where(reached.any(2), 1.0 + (~reached).sum(2), torch.inf)
        offered, scores = (field[:, kinds].transpose(0, 1) for field in stages.verdicts)
        scores = torch.where(iou(some, offered) >= IOUS[0], scores, -1)
        best = torch.nn.functional.pad(scores, (0, 1), value=-1).amax(1)
        parts.append((iou(some, anchors).amax(1), ranks, torch.where(kinds >= 0, best, torch.nan)))
    return Evidence(*(torch.cat(field).cpu().numpy() for field in zip(*parts, strict=True)))


def proposal_recall(ranks: NDArray, counts: Sequence[int]) -> dict[int, dict[float, float]]:
    """The share of objects that one of the first so many proposals overlaps by each IoU (Ren et al., figure 4)."""
    return {n: dict(zip(IOUS, (ranks <= n).mean(0).tolist(), strict=True)) for n in counts} if len(ranks) else {}
