"""Writes what the contenders of speed.py share: one network in each library's form, photos, and the work to be done."""

import json
import sys
import time
from pathlib import Path

import timm
import torch
from peers import torchvision_network
from torch.utils.flop_counter import FlopCounterMode

import frcnn
from frcnn import presets
from frcnn.data import read_dataset
from frcnn.detections import as_pixels
from frcnn.hardware import choose_device, choose_precision
from frcnn.training.fitting import fitted
from frcnn.weights.model_file import Header, Seen, write_model
from frcnn.weights.torchvision_checkpoint import convert

PHOTO = 500, 375  # one size, so that a compiled peer is compiled once


def resnet() -> tuple[torch.nn.Module, torch.nn.Module]:
    peer, imagenet = torchvision_network("resnet50-fpn"), timm.create_model(presets.RESNET50_FPN.backbone, True)
    peer.backbone.body.load_state_dict({k: w for k, w in imagenet.state_dict().items() if not k.startswith("fc.")})
    return peer, convert(peer.state_dict())


def vgg(classes: list[str]) -> tuple[torch.nn.Module, torch.nn.Module]:
    """With the RPN that torchvision builds: 512 channels, and one score an anchor."""
    own = frcnn.build("vgg16", classes, config={"rpn_width": 512, "rpn_softmax": False, "torchvision_anchors": True})
    peer = torchvision_network("vgg16")
    weights = [weight.detach() for weight in own.parameters()]
    weights[-8] = weights[-8].unflatten(1, (49, 512)).mT.flatten(1)  # fc6 reads channels first there
    peer.load_state_dict(dict(zip(peer.state_dict(), weights, strict=True)))
    return peer, own


def operations(peer: torch.nn.Module, photo: dict) -> dict[str, float]:
    """GFLOP in convolutions and matrix products, done the plain way."""
    with FlopCounterMode(display=False) as prediction, torch.no_grad():
        peer.eval()([photo["image"] / 255])
    with FlopCounterMode(display=False) as training:
        sum(peer.train()([photo["image"] / 255], [photo | {"labels": photo["labels"] + 1}]).values()).backward()
    return {"prediction": prediction.get_total_flops() / 1e9, "training": training.get_total_flops() / 1e9}


def peak(device: torch.device, precision: torch.dtype) -> float:
    """GFLOP/s in a large matrix product, by torch's default library or by oneDNN, whichever is quicker."""
    side = 2048 if device.type == "cpu" else 8192
    matrix, times = torch.rand(side, side, device=device, dtype=precision), []
    products = [lambda: matrix @ matrix]
    if device.type == "cpu" and torch.backends.mkldnn.is_available():
        packed = torch.ops.mkldnn._reorder_linear_weight(matrix, side)
        products.append(lambda: torch.ops.mkldnn._linear_pointwise(matrix, packed, None, "none", [], ""))
    for product in products * 5:
        began = time.perf_counter()
        product()[0, 0].item()
        times.append(time.perf_counter() - began)
    return 2 * side**3 / min(times) / 1e9


def main(folder: Path, network: str, data: Path, count: int, device: torch.device) -> None:
    dataset = read_dataset(data)
    photos = [
        {"image": as_pixels(s.image), "boxes": torch.tensor(s.boxes).float(), "labels": torch.tensor(s.labels)}
        for s in [sample for sample in dataset.samples if (sample.width, sample.height) == PHOTO][:count]
    ]
    torch.manual_seed(0)
    peer, own = vgg(dataset.classes) if network == "vgg16" else resnet()
    torch.save(photos, folder / "photos.pt")
    torch.save(peer.state_dict(), folder / "torchvision.pth")
    fast = frcnn.build("fast", dataset.classes, config=fitted(presets.FAST, dataset.samples))
    for name, model in ("frcnn", own), ("fast", fast):
        write_model(model, Header(model.config, model.classes, Seen()), folder / f"{name}.safetensors")
    precisions = {str(p).removeprefix("torch."): p for p in (torch.float32, choose_precision("auto", device))}
    facts = {
        "network": network,
        "device": str(device),
        "precision": list(precisions)[-1],
        "hardware": torch.cuda.get_device_name() if device.type == "cuda" else f"{torch.get_num_threads()} threads",
        "peaks": {name: peak(device, precision) for name, precision in precisions.items()},
    }
    (folder / "facts.json").write_text(json.dumps(facts | operations(peer, photos[0])))


if __name__ == "__main__":
    folder, network, data, count, device = sys.argv[1:]
    main(Path(folder), network, Path(data), int(count), choose_device(device))
