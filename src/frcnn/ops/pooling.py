"""Cutting a fixed-size patch out of a feature map for each region of interest (RoI).

Both methods are look-ups in a table that has one row of C channels for each cell of each map.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

ROWS_AT_ONCE = 2048  # so that they stay in the processor's cache


class Grids(NamedTuple):
    """For each of R look-ups, the map that it reads: each field is (R,)."""

    start: Tensor  # the table's row for the map's first cell
    height: Tensor
    width: Tensor
    stride: Tensor

    def rows(self, y: Tensor, x: Tensor) -> Tensor:
        """The table's rows for cells (R, ...) of those maps."""
        shape = (-1,) + (1,) * (y.ndim - 1)
        return self.start.view(shape) + y * self.width.view(shape) + x


def roi_align(table: Tensor, grids: Grids, boxes: Tensor, size: int) -> Tensor:
    """(R, size, size, C): each bin is the mean of 2×2 bilinear samples, which is a weighted sum of 16 cells.

    This is the RoIAlign of He et al. 2017 as torchvision's detectors use it, with no half-pixel shift.
    """
    x1, y1, x2, y2 = (boxes / grids.stride[:, None]).unbind(1)
    y, y_weight = _samples(y1, y2, grids.height, size)
    x, x_weight = _samples(x1, x2, grids.width, size)
    rows = grids.rows(y[:, :, None, :, None], x[:, None, :, None, :])
    weights = (y_weight[:, :, None, :, None] * x_weight[:, None, :, None, :]).to(table.dtype)
    pooled = F.embedding_bag(rows.view(-1, 16), table, per_sample_weights=weights.view(-1, 16), mode="sum")
    return pooled.view(len(boxes), size, size, table.shape[1])


def _samples(low: Tensor, high: Tensor, cells: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Along one axis, the four cells that each bin reads and their weights: (R, size, 4) each."""
    steps = (torch.arange(2 * size, device=low.device) + 0.5) / (2 * size)
    at = low[:, None] + (high - low).clamp(min=1)[:, None] * steps
    last = cells[:, None] - 1
    share = ((at >= -1) & (at <= last + 1)) / 2  # a sample more than a cell outside the map counts as 0
    at = torch.minimum(at.clamp(min=0), last)
    before = at.long()
    beyond = at - before
    index = torch.stack([before, torch.minimum(before + 1, last)], -1)
    weight = torch.stack([(1 - beyond) * share, beyond * share], -1)
    return index.view(-1, size, 4), weight.view(-1, size, 4)


def roi_max_pool(table: Tensor, grids: Grids, boxes: Tensor, size: int) -> Tensor:
    """(R, size, size, C): the largest value in each bin, with RoIs rounded to whole cells (Girshick 2015)."""
    x1, y1, x2, y2 = (boxes / grids.stride[:, None] + 0.5).floor().long().unbind(1)
    top, heights = _bins(y1, y2, grids.height, size)
    left, widths = _bins(x1, x2, grids.width, size)
    # Bins differ in size, so their cells go in one long list, bin after bin.
    counts = (heights[:, :, None] * widths[:, None, :]).flatten()
    offsets = counts.cumsum(0) - counts
    bins = torch.repeat_interleave(counts)
    place = torch.arange(len(bins), device=bins.device) - offsets[bins]
    roi, row, column = bins // size**2, bins // size % size, bins % size
    y, x = top[roi, row] + place // widths[roi, column], left[roi, column] + place % widths[roi, column]
    rows = Grids(*(field[roi] for field in grids)).rows(y, x)
    pooled = _maxima(table, rows, counts) if table.is_cpu else F.embedding_bag(rows, table, offsets, mode="max")
    return pooled.view(len(boxes), size, size, table.shape[1])


def _maxima(table: Tensor, rows: Tensor, counts: Tensor) -> Tensor:
    """What `embedding_bag` gives, which on a CPU is several times slower. Here, bins of one size go together."""
    tracked = torch.is_grad_enabled() and table.requires_grad
    plain, offsets = table.detach(), counts.cumsum(0) - counts
    found = plain.new_zeros(len(counts), table.shape[1])
    for count in counts[counts > 0].unique().tolist():
        for bins in (counts == count).nonzero()[:, 0].split(-(-ROWS_AT_ONCE // count)):
            own = rows[offsets[bins, None] + torch.arange(count, device=rows.device)]
            values = F.embedding(own, plain)
            best = values.amax(1)
            # A gradient needs each maximum's row, counted from 1 in the table's fp32. `argmax` takes twice as long.
            found[bins] = values.eq_(best[:, None]).mul_(own[..., None] + 1.0).amax(1) if tracked else best
    return F.pad(table, (0, 0, 1, 0)).gather(0, found.long()) if tracked else found


def _bins(first: Tensor, last: Tensor, cells: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Along one axis, each bin's first cell and its number of cells: (R, size) each."""
    # By a tensor: CUDA would multiply by a number's reciprocal, and that rounding gives many bins a cell too many.
    step = (last - first + 1).clamp(min=1) / torch.full_like(first, size)
    edges = step[:, None] * torch.arange(size + 1, device=first.device)
    start = torch.minimum((first[:, None] + edges[:, :-1].floor().long()).clamp(min=0), cells[:, None])
    end = torch.minimum((first[:, None] + edges[:, 1:].ceil().long()).clamp(min=0), cells[:, None])
    return start, end - start


def bin_weights(low: Tensor, high: Tensor, bins: int, cells: int) -> Tensor:
    """(R, bins, cells): along one axis, each cell's share in the mean of each of the equal bins from `low` to `high`.

    A bin is widened to at least one cell, which makes this linear interpolation. One that is off the map gets nothing.
    """
    width = ((high - low) / bins)[:, None, None]
    centres = low[:, None, None] + width * (torch.arange(bins, device=low.device)[:, None] + 0.5)
    edges, half = torch.arange(cells, device=low.device), width.clamp(min=1) / 2
    shared = (torch.minimum(centres + half, edges + 1) - torch.maximum(centres - half, edges)).relu()
    return shared / shared.sum(2, keepdim=True).clamp(min=1e-6)
