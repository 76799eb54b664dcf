"""Opens a model by whatever a user calls it, as it is or as the start of another."""

from collections.abc import Sequence
from pathlib import Path

import torch

from frcnn.config import Config
from frcnn.errors import FrcnnError
from frcnn.model.faster_rcnn import FasterRCNN
from frcnn.weights import model_file, torchvision_checkpoint
from frcnn.weights.model_file import Seen
from frcnn.weights.pretrained import untrained_model


def open_model(name: str | Path, classes: Sequence[str] | None = None) -> tuple[FasterRCNN, Seen]:
    """A run folder, a model file, a torchvision checkpoint (whose `classes` may be named), "voc" or "coco"."""
    path = Path(name).expanduser()
    if path.is_dir() and (name not in ("voc", "coco") or (path / model_file.NAME).exists()):  # those are often datasets
        path /= model_file.NAME
    if name == "voc" and not path.is_file():
        path = model_file.BUNDLED
    if path.is_file() and path.suffix.lower() == ".onnx":
        raise FrcnnError(f"{path} gives only detections. Use the model that it was exported from.")
    if path.is_file() and path.suffix.lower() != ".safetensors":
        return torchvision_checkpoint.read_checkpoint(path, classes), Seen()
    if not path.is_file() and name != "coco":
        raise FrcnnError(f"There is no model at {path}. Give a run folder, a .safetensors or .pth file, voc or coco.")
    if classes is not None:
        raise FrcnnError(f"{name} has its own class names. Only a torchvision checkpoint takes others.")
    return model_file.read_model(path) if path.is_file() else (torchvision_checkpoint.download_coco(), Seen())


@torch.no_grad()
def adapted(source: FasterRCNN, config: Config, classes: Sequence[str]) -> FasterRCNN:
    """The same network with other settings and classes. What it knows of a class is kept, by the class's name."""
    model = untrained_model(config, classes)
    old, new = source.state_dict(), model.state_dict()
    slots = {name: slot for slot, name in enumerate(source.classes, 1)}
    pairs = [(0, 0), *((slot, slots[name]) for slot, name in enumerate(classes, 1) if name in slots)]
    try:
        for key in old:
            if key.startswith(("head.scores", "head.cues.scores")) or (
                key.startswith("head.deltas") and config.box_per_class
            ):
                rows = new[key].unflatten(0, (len(classes) + 1, -1))
                old_rows = old[key].unflatten(0, (len(source.classes) + 1, -1))
                for slot, old_slot in pairs:
                    rows[slot] = old_rows[old_slot]
                old[key] = new[key]
        model.load_state_dict(old)
    except RuntimeError as error:
        raise FrcnnError("These settings describe another network than that of the model given to --init.") from error
    return model
