"""The frozen transformer is most of a step's cost, and gives the same tokens each epoch. So they are kept."""

from collections.abc import Sequence

import torch
from torch import Tensor

from frcnn.data.dataset import Sample
from frcnn.detections import as_pixels
from frcnn.model.faster_rcnn import FasterRCNN
from frcnn.model.inputs import ImageBatch, sent
from frcnn.training.batches import View

MOST_BYTES = 1_700_000_000  # about 2,900 images; any more are worked out each time
SLAB = 64 << 20  # bytes: taken one by one, kept tokens would pin down the freed memory around them
STEP = 1 / 8  # of the 8-bit values, which then span a normalised token's range of ±16


class TokenCache:
    """Tokens are rounded whether they are kept or not, so that a resumed run has the same result."""

    def __init__(self, model: FasterRCNN) -> None:
        self.model, self.room, self.full = model, MOST_BYTES, False
        self.kept: dict[str, Tensor] = {}
        self._spare = torch.empty(0, dtype=torch.int8)

    def batch(self, batch: ImageBatch, samples: Sequence[Sample], views: Sequence[View]) -> ImageBatch:
        """With its tokens, if the model has a transformer."""
        tokens = map(self._tokens, samples, views, strict=True)
        return batch._replace(tokens=list(tokens)) if self.model.transformer else batch

    def _tokens(self, sample: Sample, view: View) -> Tensor:
        """A mirrored image gets its own tokens in mirrored order, which costs nothing."""
        if (rounded := self.kept.get(sample.fingerprint)) is None:
            rounded = (self.model.tokens(as_pixels(view.image)) / STEP).round().clamp(-127, 127).to(torch.int8)
            self.full |= rounded.nbytes > self.room
            if not self.full and not self.model.config.tile:  # no two crops are the same
                self.kept[sample.fingerprint], self.room = self._stored(rounded), self.room - rounded.nbytes
        rounded = sent(rounded, self.model.device)
        return (rounded.flip(1) if view.mirrored else rounded) * STEP

    def _stored(self, rounded: Tensor) -> Tensor:
        spare = self._spare if len(self._spare) >= rounded.nbytes else self._spare.new_empty(SLAB + rounded.nbytes)
        self._spare = spare[rounded.nbytes :]
        return spare[: rounded.nbytes].view(rounded.shape).copy_(rounded)
