"""The model's own `detect`, recorded as an ONNX graph for one image of any size."""

import copy
import json
import logging
import warnings
from functools import partial

import onnx
import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor, nn
from torch.fx.experimental import _config as shapes_config

from frcnn.deploy.runtime import INPUTS, OUTPUTS
from frcnn.deploy.translations import TRANSLATIONS
from frcnn.model.faster_rcnn import FasterRCNN
from frcnn.model.head import Head
from frcnn.model.layers import Conv
from frcnn.model.records import Features
from frcnn.weights.model_file import Header, encode_header

OPSET = 20  # the first with GELU
PREPROCESSING = {"image": "uint8 (height, width, 3), RGB, upright, of any size", "inside_the_graph": True}


class _OneImage(nn.Module):
    def __init__(self, model: FasterRCNN) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: Tensor, min_score: Tensor) -> tuple[Tensor, Tensor | None, Tensor]:
        (found,) = self.model.detect([image.permute(2, 0, 1)], min_score)
        return found.boxes, found.scores, found.labels


def _pool(head: Head, features: Features, image: list[Tensor]) -> Tensor:
    """`Head.pool` in ONNX's own operators, since its look-ups would become a slow loop."""
    (boxes,) = image
    levels, size = head.levels(boxes), head.config.pool_size
    align = partial(torchvision.ops.roi_align, sampling_ratio=2)
    pool = align if head.config.pooling == "align" else torchvision.ops.roi_pool
    rois, places, parts = F.pad(boxes, (1, 0)), [], []  # each starts with the number of its image
    # In reading order, each RoI finds most of its cells in the cache, which halves the time.
    by_place = ((boxes[:, 1] / 64).floor() * head.config.long_side + boxes[:, 0]).topk(boxes.shape[0]).indices
    for level, stride in enumerate(sorted(set(head.config.strides))):
        places.append(by_place[(levels[by_place] == level).nonzero()[:, 0]])
        parts.append(pool(features.maps[level], rois[places[-1]], size, 1 / stride))
    order = torch.zeros_like(levels).scatter(0, everyone := torch.cat(places), torch.arange(everyone.shape[0]))
    return torch.cat(parts)[order].permute(0, 2, 3, 1)


def record(model: FasterRCNN, header: Header) -> onnx.ModelProto:
    model = copy.deepcopy(model).cpu().eval().requires_grad_(False)
    model.precision = torch.float32
    vars(model.head)["pool"] = partial(_pool, model.head)
    for layer in model.modules():
        if isinstance(layer, Conv):
            layer.weight, layer.scale = nn.Parameter(layer.folded().contiguous(), requires_grad=False), None
    example, any_size = (torch.zeros(375, 500, 3, dtype=torch.uint8), torch.tensor(0.5)), torch.export.Dim.DYNAMIC
    for name in "torch.onnx", "onnxscript", "onnx_ir":
        logging.getLogger(name).setLevel(logging.ERROR)
    # Else a map that is one cell high in the example would be so for every image.
    with warnings.catch_warnings(action="ignore"), shapes_config.patch(backed_size_oblivious=True):  # type: ignore[attr-defined]
        traced = torch.export.export(_OneImage(model), example, dynamic_shapes=({0: any_size, 1: any_size}, None))
        program = torch.onnx.export(
            traced,
            input_names=INPUTS,
            output_names=OUTPUTS,
            opset_version=OPSET,
            custom_translation_table=TRANSLATIONS,
            verbose=False,
        )
    assert program is not None
    graph = program.model_proto
    for part in graph.graph, *graph.graph.node, *graph.graph.value_info, *graph.graph.input, *graph.graph.output:
        del part.metadata_props[:]  # stack traces, with the paths of this machine
    config = model.config
    resizing = {name: getattr(config, name) for name in ("short_side", "long_side", "mean", "std", "tile")}
    plain = {"classes": model.classes, "threshold": config.score_threshold, "preprocessing": PREPROCESSING | resizing}
    onnx.helper.set_model_props(graph, encode_header(header) | {key: json.dumps(value) for key, value in plain.items()})
    return graph
