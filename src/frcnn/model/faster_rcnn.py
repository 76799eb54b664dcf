"""The whole detector: a trunk, an RPN that proposes regions, and a head that names and refines them."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from frcnn.config import Config
from frcnn.model.head import Head
from frcnn.model.inputs import ImageBatch, make_batch
from frcnn.model.pyramid import Pyramid
from frcnn.model.records import Features, Losses, Objects
from frcnn.model.rpn import RPN
from frcnn.model.trunk import Trunk

Images = ImageBatch | Sequence[Tensor]


class FasterRCNN(nn.Module):
    """Images are RGB tensors (3, H, W) of any sizes, uint8 or floats from 0 to 1. Boxes are in their pixels."""

    def __init__(self, config: Config, classes: Sequence[str], network: nn.Module) -> None:
        """`network` is the timm classifier that becomes the trunk."""
        super().__init__()
        self.config, self.classes = config, list(classes)
        self.precision = torch.float32  # what the layers compute in; weights and boxes stay fp32
        self.trunk = Trunk(network, config)
        self.pyramid = Pyramid(self.trunk.channels, config) if config.pyramid_width else nn.Identity()
        channels = config.pyramid_width or self.trunk.channels[0]
        self.rpn = RPN(channels, config)
        self.head = Head(channels, len(classes), config)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
        self.train()

    def losses(self, images: Images, targets: Sequence[Objects]) -> Losses:
        """The four losses of approximate joint training (Ren et al., section 3.2): proposals carry no gradient."""
        batch = self.batch(images)
        with self.autocast():
            return self._losses(self.features(batch), batch, targets)

    forward = losses  # for wrappers such as DistributedDataParallel

    @torch.no_grad()
    def detect(self, images: Images, min_score: float | None = None) -> list[Objects]:
        """Each image's detections, best first. Call `eval()` first, as for any module with dropout."""
        batch = self.batch(images)
        with self.autocast():
            return self._detect(self.features(batch), batch, self.config.min_score if min_score is None else min_score)

    @torch.no_grad()
    def assess(self, images: Images, targets: Sequence[Objects], min_score: float) -> tuple[Losses, list[Objects]]:
        """`losses` and `detect` from one pass through the trunk."""
        batch = self.batch(images)
        with self.autocast():
            features = self.features(batch)
            return self._losses(features, batch, targets), self._detect(features, batch, min_score)

    def _losses(self, features: Features, batch: ImageBatch, targets: Sequence[Objects]) -> Losses:
        targets = [target.scaled(x, y, self.device) for target, (x, y) in zip(targets, batch.scales, strict=True)]
        anchors = self.rpn.sample_anchors(features, batch.sizes, targets)
        proposals = self.rpn.propose(features, batch.sizes, self.config.train_proposals)
        rois = self.head.sample_rois(proposals, targets)
        return Losses(*self.rpn.losses(features, anchors), *self.head.losses(features, rois))

    def _detect(self, features: Features, batch: ImageBatch, min_score: float) -> list[Objects]:
        proposals = self.rpn.propose(features, batch.sizes, self.config.test_proposals)
        found = self.head.detect(features, proposals, batch.sizes, min_score)
        return [objects.scaled(1 / x, 1 / y, self.device) for objects, (x, y) in zip(found, batch.scales, strict=True)]

    def features(self, batch: ImageBatch) -> Features:
        maps = self.pyramid(self.trunk(batch.pixels))
        strides = [*self.config.strides, 2 * self.config.strides[-1]][: len(maps)]
        return Features(maps, strides, (batch.pixels.shape[2], batch.pixels.shape[3]))

    def batch(self, images: Images) -> ImageBatch:
        return images if isinstance(images, ImageBatch) else make_batch(images, self.config, self.device)

    def autocast(self) -> torch.autocast:
        """With no cache: a weight that was cast for `propose`, without a gradient, must not be reused for a loss."""
        narrow = self.precision != torch.float32
        return torch.autocast(self.device.type, self.precision if narrow else None, narrow, cache_enabled=False)

    @property
    def device(self) -> torch.device:
        return self.head.scores.weight.device
