"""What the stages of the detector hand to each other."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple, Self

import torch
from torch import Tensor

from frcnn.model.cues import Tokens
from frcnn.ops.pooling import Grids


@dataclass(frozen=True)
class Objects:
    """The boxes of one image: its labels, or what was found in it."""

    boxes: Tensor  # (G, 4): x1, y1, x2, y2
    labels: Tensor  # (G,): places in the list of classes, from 0
    scores: Tensor | None = None  # (G,), for detections
    ignored: Tensor | None = None  # (M, 4): crowds and difficult objects, which are neither positive nor negative

    def __getitem__(self, which: Tensor) -> Self:
        scores = None if self.scores is None else self.scores[which]
        return replace(self, boxes=self.boxes[which], labels=self.labels[which], scores=scores)

    def scaled(self, x: float, y: float, device: torch.device) -> Self:
        factors = torch.tensor([x, y, x, y]).to(device, non_blocking=True)
        boxes, ignored = (
            b if b is None else b.to(factors, non_blocking=True) * factors for b in (self.boxes, self.ignored)
        )
        assert boxes is not None
        return replace(self, boxes=boxes, labels=self.labels.to(device, non_blocking=True), ignored=ignored)


class Losses(NamedTuple):
    rpn_class: Tensor
    rpn_box: Tensor
    head_class: Tensor
    head_box: Tensor

    @property
    def total(self) -> Tensor:
        return self.rpn_class + self.rpn_box + self.head_class + self.head_box


@dataclass(frozen=True)
class Features:
    """The maps that the RPN and the head share, finest first."""

    maps: list[Tensor]  # each (N, C, H, W)
    strides: list[int]
    padded_size: tuple[int, int]  # of the batch that they were made from
    tokens: list[Tokens] = field(default_factory=list)  # for each image, where there is a transformer

    @cached_property
    def table(self) -> Tensor:
        """Every cell of every map as one row of C channels, so that one look-up can reach them all.

        Without a gradient, `maps` then become views of it, so that their own memory is freed.
        """
        levels = [level.permute(0, 2, 3, 1) for level in self.maps]
        table = torch.cat([level.flatten(0, 2) for level in levels])
        if table.requires_grad:
            return table.float()  # in 16 bits, the many small gradients of a cell would not add up
        parts = table.split([level[..., 0].numel() for level in levels])
        self.maps[:] = [part.view(level.shape).permute(0, 3, 1, 2) for part, level in zip(parts, levels, strict=True)]
        return table

    def grids(self, images: Tensor, levels: Tensor) -> Grids:
        """Where in the table the given images' maps of the given levels lie."""
        starts = accumulate((level[:, 0].numel() for level in self.maps), initial=0)
        layout = [
            (start, *level.shape[2:], s) for level, s, start in zip(self.maps, self.strides, starts, strict=False)
        ]
        start, height, width, stride = torch.tensor(layout).to(levels.device, non_blocking=True)[levels].unbind(1)
        return Grids(start + images * height * width, height, width, stride)


class Sampled(NamedTuple):
    """The S anchors or RoIs, of all images, that a training step learns from. Each tensor's first axis is S."""

    images: Tensor  # which image each is in
    places: Tensor  # its place among that image's candidates
    boxes: Tensor
    labels: Tensor  # 0 for background, else 1 + its object's class; −1 for filler, where candidates ran out
    objects: Tensor  # its object's box; its own box where it has no object
    counts: list[int]  # how many each image has

    def mean(self, losses: Tensor, positives_only: bool = False) -> Tensor:
        """The sum of (S,) losses, over the number of samples."""
        counted = self.labels >= (1 if positives_only else 0)
        return torch.where(counted, losses, 0).sum() / (self.labels >= 0).sum().clamp(min=1)


class Proposals(NamedTuple):
    """One image's regions that may hold an object. After NMS, the best come first."""

    boxes: Tensor
    scores: Tensor
    levels: Tensor | None = None  # of the maps that they came from; NMS keeps levels apart


class Verdicts(NamedTuple):
    """What the head makes of one image's R proposals, for each of the K classes."""

    boxes: Tensor  # (R, K, 4)
    scores: Tensor  # (R, K)


class Stages(NamedTuple):
    """Each step of detection in one image. `found` is in the image's own pixels, and the rest `scale` times those."""

    scale: tuple[float, float]
    anchors: list[Tensor]  # for each level
    candidates: Proposals  # before NMS
    proposals: Proposals
    verdicts: Verdicts
    found: Objects
