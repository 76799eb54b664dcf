"""The model file: safetensors, with everything else that the detector needs as JSON in its metadata."""

from pathlib import Path

import msgspec
import safetensors
import safetensors.torch

from frcnn.config import Config
from frcnn.errors import FrcnnError
from frcnn.model.faster_rcnn import FasterRCNN
from frcnn.outputs import replacing
from frcnn.weights.pretrained import untrained_model

FORMAT = 1
NAME = "model.safetensors"  # in a run folder


class Seen(msgspec.Struct, frozen=True):
    """Fingerprints of the images that a model was trained and validated on."""

    training: frozenset[str] = frozenset()
    validation: frozenset[str] = frozenset()


class Header(msgspec.Struct):
    config: Config
    classes: list[str]
    seen: Seen


def write_model(model: FasterRCNN, seen: Seen, path: Path) -> None:
    header = msgspec.json.encode(Header(model.config, model.classes, seen), order="deterministic").decode()
    weights = {name: tensor.contiguous() for name, tensor in model.state_dict().items()}
    with replacing(path) as draft:
        draft.write_bytes(safetensors.torch.save(weights, {"frcnn_format": str(FORMAT), "frcnn": header}))


def read_model(path: Path) -> tuple[FasterRCNN, Seen]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if "frcnn_format" not in metadata:
                raise FrcnnError(f"{path} holds weights, but is not a frcnn model file.")
            if int(metadata["frcnn_format"]) > FORMAT:
                raise FrcnnError(f"{path} was written by a newer frcnn. Upgrade to open it.")
            header = msgspec.json.decode(metadata["frcnn"], type=Header)
            model = untrained_model(header.config, header.classes)
            model.load_state_dict({name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118 (not a dict)
    except (safetensors.SafetensorError, msgspec.DecodeError, KeyError, ValueError, RuntimeError) as error:
        raise FrcnnError(f"{path} is damaged, or is not a model file: {str(error).splitlines()[0]}") from error
    return model, header.seen
