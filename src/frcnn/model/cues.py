"""What the detector reads from a frozen transformer's tokens.

A token says much about what it lies on, and little about where that ends. But tokens on one object are alike, so their
likeness outlines objects of any class. Given that outline, boxes are learnt from far fewer images.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from frcnn.ops.boxes import scaled_about_centre
from frcnn.ops.pooling import bin_weights

NEIGHBOURS = (-10, -6, -3, -1, 0, 1, 3, 6, 10)  # how far, in tokens along each axis, likeness is looked up
OUTLINE = 9  # cells along each side of a RoI's outline...
SURROUNDINGS = 1.5  # ...which spans this multiple of the RoI
FAINT = 0.01  # a shorter query fades out: the mean distinct token of a whole image is 0, but for rounding
GAIN = 3  # a cue has few numbers beside the features that it joins, and would otherwise be drowned


class Tokens(NamedTuple):
    """Of one image. The first two axes are rows and columns."""

    plain: Tensor  # the last block's
    distinct: Tensor  # (rows, columns, blocks, C): less what all of the image's tokens share
    directions: Tensor  # (C, rows × columns): the last block's distinct tokens, of length 1
    size: tuple[int, int]  # of the image in its batch

    @classmethod
    def of(cls, tokens: Tensor, size: tuple[int, int]) -> Self:
        centred = tokens - tokens.mean((0, 1))
        distinct = centred * (centred.square().mean((0, 1)) + 0.05).rsqrt()
        return cls(tokens[:, :, -1], distinct, F.normalize(distinct[:, :, -1].flatten(0, 1), dim=-1).T, size)

    def likeness(self, queries: Tensor) -> Tensor:
        """The cosine between (..., C) and each token, as (..., rows × columns)."""
        return F.normalize(queries, dim=-1, eps=FAINT) @ self.directions

    def weights(self, boxes: Tensor, bins: tuple[int, int]) -> tuple[Tensor, Tensor]:
        """The share of each row, and of each column, in each bin of each box: (R, bins, rows or columns)."""
        (rows, columns), (height, width) = self.plain.shape[:2], self.size
        x1, y1, x2, y2 = boxes.unbind(1)
        return (
            bin_weights(y1 * rows / height, y2 * rows / height, bins[0], rows),
            bin_weights(x1 * columns / width, x2 * columns / width, bins[1], columns),
        )

    def mean(self, values: Tensor, boxes: Tensor) -> Tensor:
        """Of values (rows, columns, C) within each box."""
        down, across = self.weights(boxes, (1, 1))
        return (down.mT * across).flatten(1) @ values.flatten(0, 1)


class CellCues(nn.Module):
    """For the pyramid: each token, and its likeness to its neighbours."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.content, self.likeness = nn.Linear(channels, width), nn.Linear(len(NEIGHBOURS) ** 2, width)

    def forward(self, images: list[Tokens], shape: tuple[int, int], stride: int) -> Tensor:
        """A map (N, width, *shape) at this stride."""
        maps = []
        for tokens in images:
            rows, columns = tokens.plain.shape[:2]
            around = torch.tensor(NEIGHBOURS).to(tokens.plain.device, non_blocking=True)
            y, x = (torch.arange(cells, device=around.device)[:, None] + around for cells in (rows, columns))
            y, x = y[:, None, :, None], x[None, :, None, :]
            inside = ((y >= 0) & (y < rows) & (x >= 0) & (x < columns)).flatten(2)
            near = tokens.likeness(tokens.distinct[:, :, -1]).gather(2, (y * columns + x).flatten(2) * inside) * inside
            cells = self.content(tokens.distinct.flatten(2)) + self.likeness(GAIN * (near - 0.3))
            whole = torch.tensor([[0, 0, shape[1] * stride, shape[0] * stride]]).to(around.device, non_blocking=True)
            down, across = tokens.weights(whole, shape)
            maps.append(across[0] @ (down[0] @ cells.flatten(1)).unflatten(1, cells.shape[1:]))
        return torch.stack(maps).permute(0, 3, 1, 2)


class RegionCues(nn.Module):
    """For the head: each RoI's mean token, and how far the likeness to it and to its middle reaches."""

    def __init__(self, channels: int, width: int, scores: int) -> None:
        super().__init__()
        self.content, self.outline = (nn.Linear(inputs, width, bias=False) for inputs in (channels, 2 * OUTLINE**2))
        self.scores = nn.Linear(channels, scores, bias=False)
        nn.init.zeros_(self.scores.weight)

    def forward(self, images: list[Tokens], rois: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """What to add to the head's first layer, and to its logits."""
        means, outlines = [], []
        for tokens, own in zip(images, rois, strict=True):
            means.append(tokens.mean(tokens.plain, own))
            queries = [tokens.mean(tokens.distinct[:, :, -1], part) for part in (scaled_about_centre(own, 0.5), own)]
            alike = tokens.likeness(torch.stack(queries, 1)).unflatten(2, tokens.plain.shape[:2])
            down, across = tokens.weights(scaled_about_centre(own, SURROUNDINGS), (OUTLINE, OUTLINE))
            outlines.append((down[:, None] @ alike @ across[:, None].mT).flatten(2))
        mean = GAIN * F.layer_norm(torch.cat(means), (self.content.in_features,))
        outline = GAIN * F.layer_norm(torch.cat(outlines), (OUTLINE**2,), eps=1e-3)
        with torch.autocast(mean.device.type, enabled=False):  # as the logits are
            hint = self.scores(mean.float())
        return self.content(mean) + self.outline(outline.flatten(1)), hint
