"""The few operators that torch's exporter gets wrong for this graph, as ONNX."""

import operator
import sys
from collections.abc import Callable
from typing import Any

import torch
import torchvision  # noqa: F401 (it registers roi_pool)
from onnx import TensorProto
from onnxscript import opset20 as op


def _at_most(size: Any, bound: Any) -> Any:
    """torch bounds a sum of open sizes by a number that is too large for ONNX's integers."""
    bound = min(bound, sys.maxsize) if isinstance(bound, int) else bound
    return op.LessOrEqual(size, bound)


def _double(size: Any) -> Any:
    """Sizes are worked out in 64 bits, as in Python. In 32, some images would be resized to a pixel more."""
    return op.Cast(size, to=TensorProto.DOUBLE)


def _quotient(first: Any, second: Any) -> Any:
    return op.Div(_double(first), _double(second))


def _roi_pool(level: Any, rois: Any, scale: float, height: int, width: int) -> Any:
    pooled = op.MaxRoiPool(level, rois, pooled_shape=(height, width), spatial_scale=scale)
    return pooled, op.Identity(pooled)  # in place of the maxima's positions, which only a gradient needs


TRANSLATIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    operator.le: _at_most,
    operator.truediv: _quotient,
    torch.sym_float: _double,
    torch.ops.torchvision.roi_pool.default: _roi_pool,
}
