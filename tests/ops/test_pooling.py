import pytest
import torch
import torchvision

from frcnn.model.records import Features
from frcnn.ops.pooling import roi_align, roi_max_pool

METHODS = {
    "align": (roi_align, lambda *arguments: torchvision.ops.roi_align(*arguments, sampling_ratio=2, aligned=False)),
    "max": (roi_max_pool, torchvision.ops.roi_pool),
}


def divide_as_cuda_does(tensor, by):
    return tensor.div(by) if isinstance(by, torch.Tensor) else tensor * (1 / by)


@pytest.mark.parametrize(("method", "on_cpu"), [("align", True), ("max", True), ("max", False)])
@pytest.mark.parametrize("seed", range(4))
def test_values_and_gradients_match_torchvision(method, on_cpu, seed, monkeypatch):
    """Over two images and two levels, with RoIs that are tiny, huge, or partly off the map."""
    ours, theirs = METHODS[method]
    if not on_cpu:  # a GPU's route, and its rounding
        monkeypatch.setattr(torch.Tensor, "is_cpu", False)
        monkeypatch.setattr(torch.Tensor, "__truediv__", divide_as_cuda_does)
    torch.manual_seed(seed)
    maps = [torch.randn(2, 5, 23, 31, requires_grad=True), torch.randn(2, 5, 12, 16, requires_grad=True)]
    corners = torch.rand(200, 2) * 260 - 15
    boxes = torch.cat([corners, corners + torch.rand(200, 2) ** 3 * 300], 1)
    images, levels = torch.randint(2, (200,)), torch.randint(2, (200,))
    features = Features(maps, [8, 16], (184, 248))

    got = ours(features.table, features.grids(images, levels), boxes, 7).permute(0, 3, 1, 2)
    rois = torch.cat([images[:, None], boxes], 1)
    fine, coarse = theirs(maps[0], rois, 7, 1 / 8), theirs(maps[1], rois, 7, 1 / 16)
    expected = torch.where(levels[:, None, None, None] == 0, fine, coarse)
    torch.testing.assert_close(got, expected, atol=1e-4, rtol=0)
    without_gradient = ours(features.table.detach(), features.grids(images, levels), boxes, 7).permute(0, 3, 1, 2)
    torch.testing.assert_close(without_gradient, expected, atol=1e-4, rtol=0)
    upstream = torch.randn_like(expected)
    gradients = [torch.autograd.grad(pooled, maps, upstream) for pooled in (got, expected)]
    torch.testing.assert_close(*gradients, atol=5e-4, rtol=1e-4)


def test_a_bins_gradient_goes_to_just_one_of_the_cells_that_tie():
    torch.manual_seed(0)
    level = torch.randint(2, (1, 3, 70, 70)).float().requires_grad_()
    features, first = Features([level], [1], (70, 70)), torch.zeros(1, dtype=torch.long)
    pooled = roi_max_pool(features.table, features.grids(first, first), torch.tensor([[0.0, 0, 69, 69]]), 7)
    pooled.sum().backward()
    assert (pooled == 1).all()
    assert level.grad.sum() == 3 * 49 and ((level.grad * level).view(3, 7, 10, 7, 10).sum((2, 4)) == 1).all()


@pytest.mark.parametrize("pool", [roi_align, roi_max_pool])
def test_no_rois(pool):
    features, none = Features([torch.ones(1, 3, 4, 4)], [16], (64, 64)), torch.zeros(0, dtype=torch.long)
    assert pool(features.table, features.grids(none, none), torch.zeros(0, 4), 7).shape == (0, 7, 7, 3)
