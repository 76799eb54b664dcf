"""The Fast R-CNN head (Girshick 2015): for each region of interest, which class is it, and where exactly?"""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from frcnn.config import Config
from frcnn.model.cues import RegionCues
from frcnn.model.layers import Conv, Linear
from frcnn.model.records import Features, Objects, Proposals, Sampled, Verdicts
from frcnn.model.sampling import label, sample
from frcnn.ops.boxes import area, clip, decode, encode, generalized_iou, sides
from frcnn.ops.nms import nms, soft_nms
from frcnn.ops.pooling import roi_align, roi_max_pool

DELTA_SCALE = (10, 5)  # for the shift and for the size: brings the targets to about unit variance
JITTER = 0.15  # the spread of a shaken object's deltas
CENTRING = 0.8  # the share of its mean that is taken from a pooled RoI, so that its layout stands out
GIOU_WEIGHT = 10


class Head(nn.Module):
    def __init__(self, channels: int, classes: int, config: Config, token_channels: int = 0) -> None:
        super().__init__()
        self.config = config
        widths = [channels * config.pool_size**2, *config.head_widths]
        self.convs = nn.Sequential(*(Conv(channels, channels, 3, relu=True) for _ in range(config.head_convs)))
        self.hidden = nn.ModuleList(
            Linear(inputs, outputs, not config.head_norm) for inputs, outputs in pairwise(widths)
        )
        self.scores = nn.Linear(widths[-1], classes + 1)  # background comes first
        self.deltas = nn.Linear(widths[-1], 4 * (classes + 1 if config.box_per_class else 1))
        self.cues = RegionCues(token_channels, widths[1], classes + 1) if token_channels else None
        for weight in self.convs.parameters():
            if weight.ndim > 1:
                nn.init.kaiming_normal_(weight)
        for layer, std in (self.scores, 0.01), (self.deltas, 0.001):
            nn.init.normal_(layer.weight, std=std)
            nn.init.zeros_(layer.bias)

    def levels(self, boxes: Tensor) -> Tensor:
        """The level that suits each RoI's size (Lin et al. 2017, equation 1)."""
        finest, coarsest = math.log2(self.config.strides[0]), math.log2(self.config.strides[-1])
        octave = (4 + (area(boxes).sqrt() / self.config.pool_canonical_side).log2() + 1e-6).floor()
        return (octave.clamp(finest, coarsest) - finest).long()

    def pool(self, features: Features, rois: Sequence[Tensor]) -> Tensor:
        """From each image's boxes, (R, 7, 7, C) in all."""
        boxes = torch.cat(list(rois))
        images = torch.cat([torch.full_like(own[:, 0], image, dtype=torch.long) for image, own in enumerate(rois)])
        pool = roi_align if self.config.pooling == "align" else roi_max_pool
        return pool(features.table, features.grids(images, self.levels(boxes)), boxes, self.config.pool_size)

    def forward(self, features: Features, rois: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Class logits (R, K+1), and deltas for each class (R, K+1, 4)."""
        x = self.convs(self.pool(features, rois).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        x = (x - CENTRING * x.mean((1, 2), keepdim=True) if self.config.head_norm else x).flatten(1)
        cue, hint = self.cues(features.tokens, rois) if self.cues else (None, 0)
        for layer in self.hidden:
            x = layer(x) + cue if cue is not None and layer is self.hidden[0] else layer(x)
            x = F.layer_norm(x, x.shape[1:]).relu() if self.config.head_norm else x
            x = F.dropout(x, self.config.dropout, self.training)
        with torch.autocast(x.device.type, enabled=False):  # 16 bits would tie scores and coarsen boxes
            logits, deltas = self.scores(x.float()) + hint, self.deltas(x.float())
        return logits, deltas.unflatten(1, (-1, 4)).expand(-1, logits.shape[1], -1)

    def sample_rois(self, proposals: Sequence[Proposals], targets: Sequence[Objects]) -> Sampled:
        """The objects themselves join the proposals, so that there are positives before the RPN finds any."""
        config = self.config
        labelled = []
        for proposed, target in zip(proposals, targets, strict=True):
            copies = target.boxes.repeat(config.roi_jitter, 1)
            boxes = torch.cat([proposed.boxes, target.boxes, decode(torch.randn_like(copies) * JITTER, copies)])
            labelled.append(label(boxes, target, config.roi_positive_iou, config.roi_negative_iou))
        return sample(labelled, config.roi_samples, config.roi_positive_share)

    def losses(self, features: Features, rois: Sampled) -> tuple[Tensor, Tensor]:
        """Girshick's equation 1. Only the deltas of a RoI's own class are trained."""
        logits, deltas = self(features, rois.boxes.split(rois.counts))
        labels = rois.labels.clamp(min=0)
        deltas = deltas.take_along_dim(labels[:, None, None], 1)[:, 0]
        refined = decode(deltas, rois.boxes, DELTA_SCALE)
        wrong = F.cross_entropy(logits, labels, reduction="none")
        if self.config.box_loss == "giou":
            off = GIOU_WEIGHT * (1 - generalized_iou(refined, rois.objects))
        else:
            wanted = encode(rois.objects, rois.boxes, DELTA_SCALE)
            off = F.smooth_l1_loss(deltas, wanted, beta=self.config.box_beta, reduction="none").sum(1)
        return rois.mean(wrong), rois.mean(off, positives_only=True)

    def judge(
        self, features: Features, proposals: Sequence[Proposals], sizes: Sequence[tuple[int, int]]
    ) -> list[Verdicts]:
        """Each RoI offers one box and one score for each class."""
        config, rois = self.config, [proposed.boxes for proposed in proposals]
        counts = [boxes.shape[0] for boxes in rois]
        for _ in range(config.head_passes):
            logits, deltas = self(features, rois)
            moved = decode(
                deltas[:, 1:] if config.box_per_class else deltas[:, :1], torch.cat(rois)[:, None], DELTA_SCALE
            )
            refined = [clip(boxes, size) for boxes, size in zip(moved.split(counts), sizes, strict=True)]
            rois = [boxes[:, 0] for boxes in refined]
        objectness = torch.cat([proposed.scores for proposed in proposals])[:, None] ** config.objectness_power
        scores = (objectness * logits.softmax(1)[:, 1:]).split(counts)
        return [Verdicts(boxes.expand(-1, own.shape[1], -1), own) for boxes, own in zip(refined, scores, strict=True)]

    def select(self, verdicts: Verdicts, min_score: float | Tensor) -> Objects:
        """The boxes that score enough, thinned by NMS class by class."""
        config = self.config
        roi, labels = ((verdicts.scores > min_score) & (sides(verdicts.boxes).amin(2) >= 0.01)).nonzero().unbind(1)
        boxes, scores = verdicts.boxes[roi, labels], verdicts.scores[roi, labels]
        if not config.soft_nms:
            return Objects(boxes, labels, scores)[nms(boxes, scores, labels, config.nms, config.max_detections)]
        keep, scores = soft_nms(boxes, scores, labels, config.soft_nms, config.max_detections)
        return Objects(boxes[keep], labels[keep], scores)[scores > min_score]
