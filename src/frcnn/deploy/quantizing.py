"""Weights and activations in 8 bits, with ranges measured on the user's images."""

import re
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime.quantization.quant_utils import add_pre_process_metadata
from torch import Tensor

from frcnn.deploy.runtime import inputs

# Scores and boxes come from layers that stay in fp32.
LAYERS = r"model\.(trunk|pyramid\.lateral|pyramid\.smooth|rpn\.convs|head\.convs|head\.hidden)\."
FOLLOWERS = {"Relu": 1, "MaxPool": 1, "Resize": 1, "Add": 2}  # in 8 bits too, if this many of their inputs are
LEAST_TRANSFORMER = 192  # channels


class _Images(quantization.CalibrationDataReader):
    def __init__(self, images: Iterable[Tensor]) -> None:
        self.images = iter(images)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next((inputs(image, 0) for image in self.images), None)


def quantized(graph: onnx.ModelProto, images: Iterable[Tensor]) -> onnx.ModelProto:
    """Each image must give a proposal, or the head has no range in it."""
    add_pre_process_metadata(graph)  # the exporter has already done what the quantiser would ask for
    for node in graph.graph.node:  # RoIAlign stays in fp32, and at 2×2 samples a bin is the slowest step
        for attribute in node.attribute:
            if attribute.name == "sampling_ratio":
                attribute.i = 1
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "fp32.onnx"), Path(folder, "int8.onnx")
        onnx.save(graph, source)
        quantization.quantize_static(
            source,
            result,
            _Images(images),
            op_types_to_quantize=["Conv", "Gemm", "MatMul", *FOLLOWERS],
            nodes_to_quantize=_layers(graph.graph) + _transformer_layers(graph.graph),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            reduce_range=True,  # on x86 without VNNI, sums over full-range weights overflow
            extra_options={
                "CalibMovingAverage": True,  # the mean of each image's range, so that no one image sets it
                "OpTypesToExcludeOutputQuantization": ["MatMul"],
            },
        )
        return onnx.load(result)


def _layers(graph: onnx.GraphProto) -> list[str]:
    chosen, results = [], set[str]()
    for node in graph.node:
        is_layer = node.op_type in ("Conv", "Gemm") and re.match(LAYERS, node.input[1])
        if is_layer or (node.op_type in FOLLOWERS and results.issuperset(node.input[: FOLLOWERS[node.op_type]])):
            chosen.append(node.name)
            results.update(node.output)
    return chosen


def _transformer_layers(graph: onnx.GraphProto) -> list[str]:
    """Known by shape, since the exporter renames their weights. Those that narrow read outliers beyond 8 bits."""
    wide = {w.name for w in graph.initializer if len(w.dims) == 2 and LEAST_TRANSFORMER <= w.dims[0] <= w.dims[1]}
    return [node.name for node in graph.node if node.op_type == "MatMul" and node.input[1] in wide]
