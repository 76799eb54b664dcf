"""The model file: safetensors, with everything else that the detector needs as JSON in its metadata."""

from pathlib import Path

import msgspec
import safetensors
import safetensors.torch
from torch import Tensor

from frcnn.config import Config
from frcnn.errors import FrcnnError
from frcnn.model.faster_rcnn import FasterRCNN
from frcnn.outputs import write_safely
from frcnn.weights.pretrained import empty_model

FORMAT = 1
NAME = "model.safetensors"  # in a run folder
BUNDLED = Path(__file__).with_name("voc.safetensors")  # in fp16, and without the transformer, which the hub has


class Seen(msgspec.Struct, frozen=True):
    """Fingerprints of the images that a model was trained and validated on."""

    training: frozenset[str] = frozenset()
    validation: frozenset[str] = frozenset()


class Header(msgspec.Struct):
    config: Config
    classes: list[str]
    seen: Seen


def encode_header(header: Header) -> dict[str, str]:
    return {"frcnn_format": str(FORMAT), "frcnn": msgspec.json.encode(header, order="deterministic").decode()}


def decode_header(metadata: dict[str, str], path: Path) -> Header:
    if "frcnn_format" not in metadata:
        raise FrcnnError(f"{path} holds weights, but is not a frcnn model file.")
    try:
        if int(metadata["frcnn_format"]) > FORMAT:
            raise FrcnnError(f"{path} was written by a newer frcnn. Upgrade to open it.")
        return msgspec.json.decode(metadata["frcnn"], type=Header)
    except (msgspec.DecodeError, KeyError, ValueError) as error:
        raise FrcnnError(f"{path} is damaged: {error}") from error


def write_model(model: FasterRCNN, header: Header, path: Path) -> None:
    weights = {name: tensor.contiguous() for name, tensor in model.state_dict().items()}
    write_safely(path, lambda file: file.write(safetensors.torch.save(weights, encode_header(header))))


def read_model(path: Path) -> tuple[FasterRCNN, Seen]:
    header, weights = read_contents(path)
    if path == BUNDLED:
        model = empty_model(header.config, header.classes, pretrained_transformer=True)
        model.load_state_dict(model.state_dict() | weights)
        return model, header.seen
    try:
        model = empty_model(header.config, header.classes)
        model.load_state_dict(weights, assign=True)
    except (FrcnnError, RuntimeError) as error:
        raise FrcnnError(f"{path} is damaged: its weights do not fit its settings.") from error
    return model.float().channels_last(), header.seen


def read_contents(path: Path) -> tuple[Header, dict[str, Tensor]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
        return decode_header(metadata, path), safetensors.torch.load_file(path, backend="pread")
    except safetensors.SafetensorError as error:
        raise FrcnnError(f"{path} is damaged, or is not a model file: {error}") from error
