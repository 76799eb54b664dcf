"""Non-maximum suppression that stops once it has enough."""

import torch
import torchvision
from torch import Tensor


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
