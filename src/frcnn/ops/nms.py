"""Non-maximum suppression that stops once it has enough."""

import torch
import torchvision
from torch import Tensor


def nms(boxes: Tensor, scores: Tensor, groups: Tensor, iou: float, limit: int) -> Tensor:
    """The places of the best `limit` boxes that no better, kept box of their group overlaps by more than `iou`.

    A box's fate depends only on better boxes. So the candidates are taken a batch at a time, best first, and the
    many poor ones are usually never compared.
    """
    order = scores.argsort(descending=True, stable=True)
    kept = order[:0]
    if not len(order):
        return kept
    apart = boxes + groups[:, None] * (boxes.max() - boxes.min() + 1)  # so that groups never overlap
    for batch in order.split(max(2 * limit, 512)):
        kept = torch.cat([kept, batch])
        kept = kept[torchvision.ops.nms(apart[kept], scores[kept], iou)]
        if len(kept) >= limit:
            break
    return kept[:limit]
