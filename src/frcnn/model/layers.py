"""Layers that take the fastest route the processor offers. The results are the usual ones."""

import math
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from frcnn.ops import winograd

BAND_VALUES = 3_000_000
LARGE_WEIGHT = 10_000_000  # values: a packed copy of more would cost memory, and save no time

_prepared: WeakKeyDictionary[Conv | Linear, tuple[object, dict[object, Tensor]]] = WeakKeyDictionary()


class Conv(nn.Conv2d):
    """A convolution, then optionally a frozen batch norm, a residual and a ReLU, as one step."""

    scale: Tensor | None  # all that is left of a frozen batch norm; its shift is the bias

    def __init__(self, inputs: int, outputs: int, size: Any, relu: bool = False, **options: Any) -> None:
        super().__init__(inputs, outputs, size, **(options or {"padding": size // 2}))
        self.relu = relu
        self.plain = self.kernel_size == (3, 3) and {*self.stride, *self.padding, *self.dilation, self.groups} == {1}
        self.register_buffer("scale", None)

    def folded(self) -> Tensor:
        return self.weight if self.scale is None else self.weight * self.scale[:, None, None, None]

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        """The residual may be overwritten."""
        x = x.to(_precision(x))
        fixed = not _needs_gradient(x, residual, self.weight, self.bias)
        cells, on_cpu_in_fp32 = x.permute(0, 2, 3, 1), _runs_on_cpu(x) and x.dtype == torch.float32
        if on_cpu_in_fp32 and self._suits_winograd(x, fixed):
            if fixed:
                # Transposed twice, it comes out in the quicker layout with no copy.
                kernel = _once(self, "winograd", lambda: winograd.transform_kernel(self.folded().transpose(0, 1)).mT)
                y = winograd.convolve(cells, kernel, self.bias, self.relu and residual is None).permute(0, 3, 1, 2)
                if residual is None:
                    return y
            else:
                y = winograd.Convolution.apply(cells, self.folded(), self.bias).permute(0, 3, 1, 2)
        elif fixed and _has_onednn(x):
            return self._fused(x.contiguous(memory_format=torch.channels_last), residual)
        elif on_cpu_in_fp32 and (self.kernel_size, self.padding, self.groups) == ((1, 1), (0, 0), 1):
            cells = cells[:, :: self.stride[0], :: self.stride[1]]  # as a matrix product, the gradient is much quicker
            y = F.linear(cells, self.folded().flatten(1), self.bias).permute(0, 3, 1, 2)
        else:
            y = self._conv_forward(x, self.folded(), self.bias)
        if residual is not None:
            y = y + residual
        return F.relu(y, inplace=y._base is None) if self.relu else y  # autograd copies a view that changes in place

    def _suits_winograd(self, x: Tensor, fixed: bool) -> bool:
        """With few channels or cells the transforms cost more than they save; in training, the kernel's does too."""
        cells = x.numel() // self.in_channels
        return self.plain and min(self.weight.shape[:2]) >= 128 and cells >= (2 * self.in_channels if fixed else 700)

    def _fused(self, x: Tensor, residual: Tensor | None) -> Tensor:
        ops, geometry = torch.ops.mkldnn, (self.padding, self.stride, self.dilation, self.groups)
        weight = _once(
            self, x.dtype, lambda: ops._reorder_convolution_weight(self.folded().to(x.dtype), *geometry, x.shape)
        )
        bias, after = None if self.bias is None else self.bias.to(x.dtype), "relu" if self.relu else None
        if residual is None:
            return ops._convolution_pointwise(x, weight, bias, *geometry, after or "none", [], "")
        residual = residual.to(x.dtype, memory_format=torch.channels_last)
        return ops._convolution_pointwise_.binary(residual, x, weight, bias, *geometry, "add", 1.0, after, [], "")


class Linear(nn.Linear):
    """A linear layer, and optionally a ReLU."""

    def __init__(self, inputs: int, outputs: int, relu: bool = True, **options: Any) -> None:
        super().__init__(inputs, outputs, **options)
        self.relu = relu

    def forward(self, x: Tensor) -> Tensor:
        x, ops = x.to(_precision(x)), torch.ops.mkldnn
        if _needs_gradient(x, self.weight, self.bias) or not _has_onednn(x):
            y = F.linear(x, self.weight, self.bias)
            return y.relu_() if self.relu else y
        weight: Tensor = self.weight.detach()
        if x.dtype != weight.dtype or weight.numel() < LARGE_WEIGHT:
            weight = _once(self, x.dtype, lambda: ops._reorder_linear_weight(weight.to(x.dtype), x[..., 0].numel()))
        bias = None if self.bias is None else self.bias.to(x.dtype)
        return ops._linear_pointwise(x, weight, bias, "relu" if self.relu else "none", [], "")


def convolve_and_pool(x: Tensor, *convs: Conv) -> Tensor:
    """A block of VGG: 3×3 convolutions, then the maximum of each 2×2 cells.

    Its maps are huge, and fresh memory is slow, so where no gradient is needed it works through bands of rows.
    """
    if _needs_gradient(x, *(weight for conv in convs for weight in conv.parameters())) or not _runs_on_cpu(x):
        return F.max_pool2d(nn.Sequential(*convs)(x), 2)
    height, margin, pooled = x.shape[2], len(convs), []
    step = 2 * math.ceil(height / 2 / math.ceil(x[:, 0].numel() * convs[-1].out_channels / BAND_VALUES))
    for top in range(0, height - 1, step):
        band = nn.Sequential(*convs)(x[:, :, max(0, top - margin) : top + step + margin])
        band = band[:, :, min(top, margin) :][:, :, :step]
        band = torch.maximum(band[:, :, :-1:2], band[:, :, 1::2])  # max_pool2d would also note where each one lay
        pooled.append(torch.maximum(band[..., :-1:2], band[..., 1::2]))
    return torch.cat(pooled, 2)


def _precision(x: Tensor) -> torch.dtype:
    return torch.get_autocast_dtype(x.device.type) if torch.is_autocast_enabled(x.device.type) else x.dtype


def _needs_gradient(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in tensors)


def _runs_on_cpu(x: Tensor) -> bool:
    """An exporter or a compiler wants the plain operators, and chooses its own kernels."""
    return x.is_cpu and not torch.compiler.is_compiling()


def _has_onednn(x: Tensor) -> bool:
    """Whether oneDNN's fused kernels can take x. PyTorch has them on x86, and checks 16-bit support at run time."""
    if not (_runs_on_cpu(x) and x.numel() and torch.backends.mkldnn.is_available()):
        return False
    return x.dtype == torch.float32 or (x.dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def _once(layer: Conv | Linear, form: object, prepare: Callable[[], Tensor]) -> Tensor:
    """The layer's weight in a kernel's own layout, made again only when the weight may have changed."""
    state = layer.weight.data_ptr(), layer.weight.is_inference() or layer.weight._version
    if layer not in _prepared or _prepared[layer][0] != state:
        _prepared[layer] = state, {}
    if form not in (forms := _prepared[layer][1]):
        forms[form] = prepare()
    return forms[form]


@register_optimizer_step_post_hook
def _forget_trained(*_: object) -> None:
    """A fused optimiser changes weights without counting up their `_version`."""
    for layer in list(_prepared):
        if layer.weight.requires_grad:
            del _prepared[layer]
