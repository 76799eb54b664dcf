"""Labelling candidate boxes by their overlap with objects, and choosing which to learn from.

The RPN does this with anchors (Ren et al., section 3.1.2) and the head with proposals (Girshick 2015, section 2.3).
No shape here depends on a tensor's values, so a GPU never has to wait for the host.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from frcnn.model.records import Objects, Sampled
from frcnn.ops.boxes import area, intersection, iou

PAIRS_AT_ONCE = 1 << 20  # bounds the memory that a crowded image takes
TIE = 1 - 1e-5  # all anchors of one size that hold a small object overlap it equally, but for rounding


class Labelled(NamedTuple):
    """One image's candidates."""

    boxes: Tensor
    labels: Tensor  # 1 + its object's class; 0 for background; −1 for neither
    objects: Tensor  # its object's box; its own box where it has no object
    rivals: Tensor  # how many positives its object has


def label(
    boxes: Tensor,
    target: Objects,
    positive_iou: float,
    negative_iou: tuple[float, float],
    usable: Tensor | None = None,
    keep_best: bool = False,
) -> Labelled:
    """`keep_best` also makes each object's best candidates positive, however poor, so that none is left without."""
    columns = boxes.T.contiguous().T  # the same boxes, stored so that each coordinate is read in one sweep
    at_once = max(1, PAIRS_AT_ONCE // max(1, len(boxes)))
    usable = torch.ones_like(boxes[:, 0], dtype=torch.bool) if usable is None else usable
    overlap, nearest = torch.zeros_like(boxes[:, 0]), torch.zeros_like(usable, dtype=torch.long)
    positive = torch.zeros_like(usable)
    for first in range(0, len(target.boxes), at_once):
        overlaps = iou(target.boxes[first : first + at_once, None], columns) * usable
        most, which = overlaps.max(0)
        overlap, nearest = torch.maximum(overlap, most), torch.where(most > overlap, which + first, nearest)
        if keep_best:  # the floor stops an object that overlaps nothing from making every candidate its best
            positive |= (overlaps >= (overlaps.amax(1, keepdim=True) * TIE).clamp(min=1e-9)).any(0)
    positive |= (overlap >= positive_iou) & (overlap > 0)

    negative = usable & (overlap < negative_iou[1])
    for regions in () if target.ignored is None or not len(target.ignored) else target.ignored[:, None].split(at_once):
        within = intersection(regions, columns) > area(columns) / 2
        negative &= ~(within | (iou(regions, columns) >= negative_iou[1])).any(0)
    hard = negative & (overlap >= negative_iou[0])
    negative = torch.where(hard.any(), hard, negative)  # the floor must not leave an image with no background

    labels = negative.long() - 1
    if not len(target.boxes):
        return Labelled(boxes, labels, boxes, nearest)
    objects = torch.where(positive[:, None], target.boxes[nearest], boxes)
    rivals = torch.zeros_like(target.labels, dtype=torch.long).scatter_add_(0, nearest, positive.long())[nearest]
    return Labelled(boxes, torch.where(positive, target.labels[nearest] + 1, labels), objects, rivals)


def sample(images: Sequence[Labelled], count: int, positive_share: float) -> Sampled:
    """From each image, `count` candidates at random: positives up to their share, and background for the rest.

    Where there are too many positives, each object has an equal chance. The released code gives each candidate one,
    which starves the very objects that the RPN does not propose yet.
    """
    parts = []
    for image, (boxes, labels, objects, rivals) in enumerate(images):
        luck = torch.rand(len(labels), device=labels.device)
        claims = torch.where(labels > 0, (1 - luck).log() * rivals, -torch.inf)
        winners = claims.topk(min(int(count * positive_share), len(labels))).indices
        priority = torch.where(labels == 0, luck, -1)
        priority[winners] += 3 * (labels[winners] > 0)
        priority, places = priority.topk(min(count, len(labels)))
        chosen = torch.where(priority >= 0, labels[places], -1)
        parts.append((torch.full_like(places, image), places, boxes[places], chosen, objects[places]))
    return Sampled._make([*map(torch.cat, zip(*parts, strict=True)), [len(part[0]) for part in parts]])
