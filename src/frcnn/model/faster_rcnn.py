"""The whole detector: a trunk, an RPN that proposes regions, and a head that names and refines them."""

from collections.abc import Sequence
from typing import Literal, Self

import torch
from torch import Tensor, nn

from frcnn.config import Config
from frcnn.model.anchors import anchors_for
from frcnn.model.cues import Tokens
from frcnn.model.head import Head
from frcnn.model.inputs import ImageBatch, make_batch
from frcnn.model.pyramid import Pyramid
from frcnn.model.records import Features, Losses, Objects, Stages
from frcnn.model.rpn import RPN
from frcnn.model.transformer import Transformer
from frcnn.model.trunk import Trunk

type Images = ImageBatch | Sequence[Tensor]
type Part = Literal["rpn", "head"]


class FasterRCNN(nn.Module):
    """Images are RGB tensors (3, H, W) of any sizes, uint8 or floats from 0 to 1. Boxes are in their pixels."""

    def __init__(
        self, config: Config, classes: Sequence[str], network: nn.Module, vit: nn.Module | None = None
    ) -> None:
        """`network` is the timm classifier that becomes the trunk, and `vit` the one that becomes the transformer."""
        super().__init__()
        self.config, self.classes = config, list(classes)
        self.precision = torch.float32  # what the layers compute in; weights and boxes stay fp32
        self.trunk = Trunk(network, config)
        self.transformer = Transformer(vit, config) if vit else None
        token_channels = self.transformer.width if self.transformer else 0
        all_blocks = token_channels * len(config.transformer_blocks)
        self.pyramid = Pyramid(self.trunk.channels, config, all_blocks) if config.pyramid_width else None
        channels = config.pyramid_width or self.trunk.channels[0]
        self.rpn = RPN(channels, config)
        self.head = Head(channels, len(classes), config, token_channels)
        self.channels_last().train()

    def channels_last(self) -> Self:
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
        return self

    def losses(
        self, images: Images, targets: Sequence[Objects], only: Part | None = None, proposer: Self | None = None
    ) -> Losses:
        """The four losses of approximate joint training (Ren et al., section 3.2): proposals carry no gradient.

        Alternating training asks for `only` one part's losses, and may take proposals from another network.
        """
        batch = self.batch(images)
        features = self.features(batch)
        targets = [target.scaled(x, y, self.device) for target, (x, y) in zip(targets, batch.scales, strict=True)]
        rpn_losses = head_losses = (torch.zeros((), device=self.device),) * 2
        with self.autocast():
            if only != "head":
                rpn_losses = self.rpn.losses(features, self.rpn.sample_anchors(features, batch.sizes, targets))
            if only != "rpn":
                with torch.no_grad():
                    rpn, maps = (proposer.rpn, proposer.features(batch)) if proposer else (self.rpn, features)
                    proposals = rpn.propose(maps, batch.sizes, self.config.train_proposals)
                head_losses = self.head.losses(features, self.head.sample_rois(proposals, targets))
        return Losses(*rpn_losses, *head_losses)

    forward = losses  # for wrappers such as DistributedDataParallel

    def detect(self, images: Images, min_score: float | Tensor | None = None) -> list[Objects]:
        """Each image's detections, best first. Call `eval()` first, as for any module with dropout."""
        return [stages.found for stages in self.stages(images, min_score)]

    @torch.no_grad()
    def stages(self, images: Images, min_score: float | Tensor | None = None) -> list[Stages]:
        """`detect`, with all that led to each image's detections."""
        batch, (before, after) = self.batch(images), self.config.test_proposals
        features = self.features(batch)
        anchors = anchors_for(features, self.config)
        with self.autocast():
            candidates = self.rpn.candidates(features, anchors, batch.sizes, before)
            proposals = [self.rpn.thin(regions, after) for regions in candidates]
            verdicts = self.head.judge(features, proposals, batch.sizes)
        floor = self.config.min_score if min_score is None else min_score
        return [
            Stages(
                (x, y), anchors, many, few, judged, self.head.select(judged, floor).scaled(1 / x, 1 / y, self.device)
            )
            for (x, y), many, few, judged in zip(batch.scales, candidates, proposals, verdicts, strict=True)
        ]

    @torch.no_grad()
    def with_features(self, images: Images) -> ImageBatch:
        """A batch for several calls, which then share one pass through the trunk."""
        batch = self.batch(images)
        return batch._replace(features=self.features(batch))

    def features(self, batch: ImageBatch) -> Features:
        if batch.features:
            return batch.features
        tokens = list(map(Tokens.of, batch.tokens, batch.sizes, strict=bool(self.transformer)))
        with self.autocast():
            maps = self.trunk(batch.pixels)
            maps = self.pyramid(maps, tokens) if self.pyramid else maps
        strides = [*self.config.strides, 2 * self.config.strides[-1]][: len(maps)]
        return Features(maps, strides, (batch.pixels.shape[2], batch.pixels.shape[3]), tokens)

    def batch(self, images: Images) -> ImageBatch:
        if isinstance(images, ImageBatch):
            return images
        tokens = [self.tokens(image) for image in images if self.transformer]
        return make_batch(images, self.config, self.device)._replace(tokens=tokens)

    def tokens(self, image: Tensor) -> Tensor:
        assert self.transformer
        with self.autocast():
            return self.transformer(image)

    def autocast(self) -> torch.autocast:
        """With no cache: a weight that was cast for `propose`, without a gradient, must not be reused for a loss."""
        narrow = self.precision != torch.float32
        return torch.autocast(self.device.type, self.precision if narrow else None, narrow, cache_enabled=False)

    @property
    def device(self) -> torch.device:
        return self.head.scores.weight.device
