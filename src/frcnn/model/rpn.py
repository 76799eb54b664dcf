"""The region proposal network (Ren et al., section 3.1): for each anchor, is it an object, and where exactly?"""

from collections.abc import Sequence
from itertools import accumulate
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from frcnn.config import Config
from frcnn.model.anchors import anchors_for
from frcnn.model.layers import Conv
from frcnn.model.records import Features, Objects, Proposals, Sampled
from frcnn.model.sampling import Labelled, label, sample
from frcnn.ops.boxes import clip, decode, encode, sides
from frcnn.ops.nms import nms


class RPN(nn.Module):
    def __init__(self, channels: int, config: Config) -> None:
        super().__init__()
        self.config = config
        self.per_cell = len(config.anchor_sizes[0]) * len(config.anchor_ratios)
        widths = [channels] + [config.rpn_width] * (config.rpn_depth - 1)
        self.convs = nn.Sequential(*(Conv(inputs, config.rpn_width, 3, relu=True) for inputs in widths))
        self.scores = Conv(config.rpn_width, self.per_cell * (2 if config.rpn_softmax else 1), 1)
        self.deltas = Conv(config.rpn_width, self.per_cell * 4, 1)
        for name, parameter in self.named_parameters():
            nn.init.normal_(parameter, std=0.01 if name.endswith("weight") else 0)

    def forward(self, level: Tensor) -> tuple[Tensor, Tensor]:
        """For all anchors of one level, the log-odds of an object (N, H×W×A) and the deltas (N, H×W×A, 4)."""
        return self._outputs(self.convs(level))

    def _outputs(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        scores, deltas = (layer(hidden).permute(0, 2, 3, 1).flatten(1).float() for layer in (self.scores, self.deltas))
        if self.config.rpn_softmax:  # a softmax over (background, object) is the sigmoid of their difference
            scores = scores[:, 1::2] - scores[:, ::2]
        return scores, deltas.unflatten(1, (-1, 4))

    def propose(self, features: Features, sizes: Sequence[tuple[int, int]], counts: tuple[int, int]) -> list[Proposals]:
        """`counts` are those before and after NMS."""
        candidates = self.candidates(features, anchors_for(features, self.config), sizes, counts[0])
        return [self.thin(regions, counts[1]) for regions in candidates]

    @torch.no_grad()
    def candidates(
        self, features: Features, anchors: list[Tensor], sizes: Sequence[tuple[int, int]], count: int
    ) -> list[Proposals]:
        """The best anchors of each level, moved by their deltas and clipped to the image."""
        parts = []
        for index, (level, boxes) in enumerate(zip(features.maps, anchors, strict=True)):
            logits, deltas = self(level)
            logits, best = logits.topk(torch.sym_min(count, boxes.shape[0]))
            moved = decode(deltas.gather(1, best[..., None].expand(-1, -1, 4)), boxes[best])
            parts.append((moved, logits.sigmoid(), torch.full_like(best, index)))
        images = zip(sizes, *(torch.cat(part, 1) for part in zip(*parts, strict=True)), strict=True)
        return [Proposals(clip(boxes, size), scores, levels) for size, boxes, scores, levels in images]

    def thin(self, candidates: Proposals, count: int) -> Proposals:
        """Drop the very small and the very unlikely, then those that overlap a better one."""
        boxes, scores, levels = candidates
        assert levels is not None
        large = sides(boxes).amin(1) >= self.config.proposal_min_side
        keep = (large & (scores >= self.config.proposal_min_score)).nonzero()[:, 0]
        keep = keep[nms(boxes[keep], scores[keep], levels[keep], self.config.proposal_nms, count)]
        return Proposals(boxes[keep], scores[keep], levels[keep])

    def label_anchors(
        self, features: Features, sizes: Sequence[tuple[int, int]], targets: Sequence[Objects]
    ) -> list[Labelled]:
        config = self.config
        anchors = torch.cat(anchors_for(features, config))
        labelled = []
        for size, target in zip(sizes, targets, strict=True):
            inside = None
            if config.inside_anchors_only:
                inside = (clip(anchors, size) == anchors).all(1)
                inside |= ~inside.any()  # an image smaller than every anchor learns from those that cross its border
            negative = 0, config.anchor_negative_iou
            labelled.append(label(anchors, target, config.anchor_positive_iou, negative, inside, keep_best=True))
        return labelled

    def sample_anchors(
        self, features: Features, sizes: Sequence[tuple[int, int]], targets: Sequence[Objects]
    ) -> Sampled:
        labelled = self.label_anchors(features, sizes, targets)
        return sample(labelled, self.config.anchor_samples, self.config.anchor_positive_share)

    def losses(self, features: Features, anchors: Sampled) -> tuple[Tensor, Tensor]:
        """Equation 1, with both terms over the number of samples, as in the released code."""
        logits, deltas = self.at(features, anchors.images, anchors.places)
        wrong = F.binary_cross_entropy_with_logits(logits, (anchors.labels > 0).float(), reduction="none")
        off = F.smooth_l1_loss(deltas, encode(anchors.objects, anchors.boxes), beta=1 / 9, reduction="none").sum(1)
        return anchors.mean(wrong), anchors.mean(off, positives_only=True)

    def at(self, features: Features, images: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
        """`forward` for a few anchors only, run on just the patch of map that each one sees.

        Only sampled anchors have a loss, so this gives the same gradient as the whole map for a sliver of the work.
        """
        cells, anchor = places // self.per_cell, places % self.per_cell
        firsts = torch.tensor([0, *accumulate(level[0, 0].numel() for level in features.maps)])
        firsts = firsts.to(cells.device, non_blocking=True)
        levels = torch.bucketize(cells, firsts, right=True) - 1
        grids = features.grids(images, levels)
        cells, height, width = (value[:, None, None] for value in (cells - firsts[levels], grids.height, grids.width))
        around = torch.arange(-len(self.convs), len(self.convs) + 1, device=cells.device)
        y, x = cells // width + around[:, None], cells % width + around
        on_map = (y >= 0) & (y < height) & (x >= 0) & (x < width)
        patches = F.embedding(grids.rows(y, x) * on_map, features.table).permute(0, 3, 1, 2)
        for conv in cast(list[Conv], self.convs):  # each takes a cell off each side, and sees zeros beyond the map
            patches = F.conv2d(patches * on_map[:, None], conv.weight, conv.bias).relu()
            on_map = on_map[:, 1:-1, 1:-1]
        logits, deltas = self._outputs(patches)
        each = torch.arange(len(anchor), device=anchor.device)
        return logits[each, anchor], deltas[each, anchor]
