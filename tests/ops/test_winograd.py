import pytest
import torch
import torch.nn.functional as F

from frcnn.ops.winograd import Convolution


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 7, 7), (70, 7, 7), (1, 8, 12), (3, 61, 47), (1, 5, 900)])
def test_values_and_gradients_match_plain_convolution(shape):
    torch.manual_seed(0)
    inputs = x, weight, bias = [torch.randn(size, requires_grad=True) for size in ((*shape, 6), (5, 6, 3, 3), (5,))]
    got = Convolution.apply(x, weight, bias)
    expected = F.conv2d(x.permute(0, 3, 1, 2), weight, bias, padding=1).permute(0, 2, 3, 1)
    upstream = torch.randn_like(expected)
    ours, plain = ([y, *torch.autograd.grad(y, inputs, upstream)] for y in (got, expected))
    for a, b in zip(ours, plain, strict=True):
        assert a.shape == b.shape
        assert (a - b).abs().max() <= 3e-5 * b.abs().max()
