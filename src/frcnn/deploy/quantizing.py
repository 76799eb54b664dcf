"""Weights and activations in 8 bits, with ranges measured on the user's images."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization
from torch import Tensor

from frcnn.deploy.runtime import inputs

# Scores and boxes come from layers that stay in fp32, as do the transformer's, whose outliers 8 bits cannot span.
LAYERS = ("trunk.", "pyramid.lateral", "pyramid.smooth", "rpn.convs", "head.convs", "head.hidden")
OPERATORS = ["Conv", "Gemm", "Add", "Relu", "MaxPool"]


class _Images(quantization.CalibrationDataReader):
    def __init__(self, images: Iterable[Tensor]) -> None:
        self.images = iter(images)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next((inputs(image, 0.5) for image in self.images), None)


def quantized(graph: onnx.ModelProto, images: Iterable[Tensor]) -> onnx.ModelProto:
    nodes = [node.name for node in graph.graph.node if node.name.startswith(LAYERS) and node.op_type in OPERATORS]
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "fp32.onnx"), Path(folder, "int8.onnx")
        onnx.save(graph, source)
        quantization.quantize_static(
            source,
            result,
            _Images(images),
            op_types_to_quantize=OPERATORS,
            nodes_to_quantize=nodes,
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            reduce_range=True,  # on x86 without VNNI, sums over full-range weights overflow
            extra_options={"CalibMovingAverage": True},  # the mean of each image's range, so that no one image sets it
        )
        return onnx.load(result)
