"""Reads the state dict of a torchvision Faster R-CNN into the matching preset."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torchvision.models.detection import FasterRCNN_ResNet50_FPN_V2_Weights

from frcnn import presets
from frcnn.errors import FrcnnError
from frcnn.model.faster_rcnn import FasterRCNN
from frcnn.model.rewriting import fold_norm
from frcnn.weights.pretrained import untrained_model

COCO = FasterRCNN_ResNet50_FPN_V2_Weights.COCO_V1
# Two published files need a setting that no state dict records. They are known by the start of their SHA-256.
NO_EPSILON = "258fb6c6"
SMALL_IMAGES = "907ea3f9"


def download_coco() -> FasterRCNN:
    try:
        state = torch.hub.load_state_dict_from_url(COCO.url, map_location="cpu", check_hash=True, weights_only=True)
    except (OSError, RuntimeError) as error:
        raise FrcnnError(
            f"Could not download {COCO.url} ({error}). Fetch it by hand and give its path instead."
        ) from error
    return convert(state)


def read_checkpoint(path: Path, classes: Sequence[str] | None = None) -> FasterRCNN:
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged pickle can raise almost anything
        raise FrcnnError(
            f"{path} is damaged, or holds more than weights. Code in a checkpoint is never run: "
            "save it with torch.save(model.state_dict(), ...)."
        ) from error
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    try:
        return convert(_unwrap(state), classes, digest)
    except (KeyError, ValueError, RuntimeError) as error:
        raise FrcnnError(
            f"{path} is not a torchvision Faster R-CNN on ResNet-50 FPN (v1, v2) or MobileNetV3 FPN."
        ) from error


@torch.no_grad()
def convert(state: dict[str, Tensor], classes: Sequence[str] | None = None, digest: str = "") -> FasterRCNN:
    if "backbone.body.0.0.weight" in state:
        config = presets.MOBILENET_FPN
    else:
        config = presets.RESNET50_FPN if "roi_heads.box_head.fc6.weight" in state else presets.RESNET50_FPN_V2
    if digest.startswith(SMALL_IMAGES):
        config = config.changed({"short_side": 320, "long_side": 640, "test_proposals": (150, 150)})
    model = untrained_model(config, _class_names(len(state["roi_heads.box_predictor.cls_score.bias"]) - 1, classes))
    rpn, head = model.rpn, model.head
    assert model.pyramid
    parts: dict[str, Any] = {
        "backbone.body.": model.trunk.convs,
        "backbone.fpn.inner_blocks.": model.pyramid.lateral,
        "backbone.fpn.layer_blocks.": model.pyramid.smooth,
        "rpn.head.": [rpn.deltas, rpn.scores, *rpn.convs],
        "roi_heads.box_head.": [*head.convs, *head.hidden],
        "roi_heads.box_predictor.": [head.deltas, head.scores],
    }
    # Names differ between the two libraries, and between torchvision's releases, but the order of the layers does not.
    theirs = sorted((key.removesuffix(".weight") for key, value in state.items() if value.ndim > 1), key=_natural)
    for prefix, layers in parts.items():
        for layer, name in zip(layers, [name for name in theirs if name.startswith(prefix)], strict=True):
            weight, bias = state[f"{name}.weight"].float(), state.get(f"{name}.bias")
            if layer is head.hidden[0]:  # its input is channels-last here
                weight = weight.unflatten(1, (-1, config.pool_size**2)).mT.flatten(1)
            if norm := _norm_after(name, state):
                scale, bias = fold_norm(norm, 0 if digest.startswith(NO_EPSILON) else 1e-5, bias)
                if layer.scale is None:
                    weight = weight * scale[:, None, None, None]
                else:
                    layer.scale.copy_(scale)
            layer.load_state_dict({**layer.state_dict(), "weight": weight, "bias": bias})
    return model


def _unwrap(saved: Any) -> dict[str, Tensor]:
    """The weights in what training scripts save: perhaps under a key such as "model", or a prefix such as "module."."""
    for state in (saved, *saved.values()) if isinstance(saved, dict) else ():
        for key in state if isinstance(state, dict) else ():
            prefix, found, _ = str(key).partition("roi_heads.")
            if found:
                return {name.removeprefix(prefix): value for name, value in state.items() if torch.is_tensor(value)}
    raise ValueError("no detector")


def _norm_after(conv: str, state: dict[str, Tensor]) -> dict[str, Tensor] | None:
    name = re.sub(r"\.0$", ".1", re.sub(r"conv(\d)$", r"bn\1", conv))
    if f"{name}.running_var" not in state:
        return None
    return {part: state[f"{name}.{part}"].float() for part in ("weight", "bias", "running_mean", "running_var")}


def _natural(name: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(3), name)


def _class_names(count: int, given: Sequence[str] | None) -> list[str]:
    if given is not None:
        if len(given) != count or len(set(given)) != count:
            raise FrcnnError(
                f"The checkpoint needs {count} different class names, without the background; got {list(given)}."
            )
        return list(given)
    coco = COCO.meta["categories"]
    return [coco[slot] if count == 90 and coco[slot] != "N/A" else str(slot) for slot in range(1, count + 1)]
