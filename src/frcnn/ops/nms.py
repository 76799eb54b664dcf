"""Non-maximum suppression: the hard kind, which stops once it has enough, and the soft kind."""

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor

from frcnn.ops import boxes as geometry

SOFT_LIMIT = 0.7  # above this IoU, soft NMS drops a box as the hard kind does
AT_ONCE = 256


def nms(boxes: Tensor, scores: Tensor, groups: Tensor, iou: float, limit: int) -> Tensor:
    """The places of the best `limit` boxes that no better, kept box of their group overlaps by more than `iou`.

    A box's fate depends only on better boxes. So the candidates are taken a batch at a time, best first, and the
    many poor ones are usually never compared.
    """
    if not torch.compiler.is_exporting() and not len(boxes):
        return groups
    apart = boxes + groups[:, None] * (boxes.max() - boxes.min() + 1)  # so that groups never overlap
    if torch.compiler.is_exporting():  # a graph cannot stop early
        kept = torchvision.ops.nms(apart, scores, iou)
        return kept[torch.arange(kept.shape[0]) < limit]
    order = scores.argsort(descending=True, stable=True)
    kept = order[:0]
    for batch in order.split(max(2 * limit, 512)):
        kept = torch.cat([kept, batch])
        kept = kept[torchvision.ops.nms(apart[kept], scores[kept], iou)]
        if len(kept) >= limit:
            break
    return kept[:limit]


def soft_nms(boxes: Tensor, scores: Tensor, groups: Tensor, sigma: float, limit: int) -> tuple[Tensor, Tensor]:
    """The places of the best boxes, and their scores, each lowered for the better box that overlaps it most.

    Bodla et al. 2017 take one box after another. Without that, the result is as good, and needs no loop.
    """
    kept = nms(boxes, scores, groups, SOFT_LIMIT, 3 * limit)  # some will sink below others
    boxes, groups, ranks = boxes[kept], groups[kept], torch.arange(kept.shape[0], device=kept.device)
    overlaps = []
    for some in [ranks] if torch.compiler.is_exporting() else ranks.split(AT_ONCE):  # which bounds a crowd's memory
        rivals = (groups[some, None] == groups) & (some[:, None] > ranks)
        overlaps.append(F.pad(geometry.iou(boxes[some, None], boxes) * rivals, (0, 1)).amax(1))
    lowered = scores[kept] * (-torch.cat(overlaps).square() / sigma).exp()
    lowered, order = lowered.topk(torch.sym_min(limit, kept.shape[0]))
    return kept[order], lowered
