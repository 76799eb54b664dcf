"""Times resnet50-fpn beside torchvision's: the same weights, photos, image size, proposal count and threads.

    python benchmarks/speed.py DATA [--photos 8] [--device auto]

The contenders take turns on each photo. Inference runs from the decoded photo to the final boxes. A training step is
the forward pass, the backward pass and the optimiser, on one photo. The trunk has ImageNet weights and the rest is new.
"""

import argparse
import copy
import statistics
import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import timm
import torch
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

from frcnn import Detector, Objects, build, presets
from frcnn.data import read_dataset
from frcnn.data.images import read_image
from frcnn.hardware import place
from frcnn.training.fitting import fitted
from frcnn.training.learner import Learner
from frcnn.weights.torchvision_checkpoint import convert

Work = Callable[[torch.Tensor, Objects], object]
SHIPPED = "torchvision as shipped"


def torchvision_model() -> FasterRCNN:
    """What `fasterrcnn_resnet50_fpn` builds for pre-trained weights: frozen batch norm, and three stages trained."""
    backbone = resnet_fpn_backbone(backbone_name="resnet50", weights=None, trainable_layers=3)
    imagenet = timm.create_model(presets.RESNET50_FPN.backbone, pretrained=True, num_classes=0)
    backbone.body.load_state_dict(imagenet.state_dict())
    return FasterRCNN(backbone, num_classes=91)


def theirs(model: FasterRCNN, device: torch.device, tuned: torch.dtype | None, training: bool) -> Work:
    model = copy.deepcopy(model).to(device, memory_format=torch.channels_last if tuned else torch.preserve_format)
    autocast = torch.autocast(device.type, tuned) if tuned and tuned != torch.float32 else nullcontext()
    optimizer = torch.optim.SGD(
        [weight for weight in model.parameters() if weight.requires_grad], 1e-4, momentum=0.9, weight_decay=1e-4
    )
    model.train(training)

    def infer(image: torch.Tensor, _: Objects) -> object:
        with torch.inference_mode(), autocast:
            return model([image.to(device) / 255])[0]["boxes"].cpu()

    def step(image: torch.Tensor, target: Objects) -> None:
        labels = {"boxes": target.boxes.to(device), "labels": target.labels.to(device) + 1}
        with autocast:
            losses = model([image.to(device) / 255], [labels])
        sum(losses.values()).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step if training else infer


def ours(model: torch.nn.Module, training: bool) -> Work:
    if training:
        learner = Learner(model)
        return lambda image, target: learner.step([([image], [target])], number=0, progress=0)
    detector = Detector(model)
    return lambda image, _: detector.predict(image, score=0.05)


def race(contenders: dict[str, Work], photos: list[tuple[torch.Tensor, Objects]]) -> None:
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for photo in [photos[0], *photos]:  # the first round warms up
        for name, work in contenders.items():
            began = time.perf_counter()
            work(*photo)
            if torch.accelerator.is_available():
                torch.accelerator.synchronize()
            seconds[name].append(time.perf_counter() - began)
    for name, times in seconds.items():
        ratio = statistics.median(shipped / own for shipped, own in zip(seconds[SHIPPED][1:], times[1:], strict=True))
        print(f"  {name:24}{statistics.median(times[1:]):7.3f} s {ratio:6.2f}x", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--photos", type=int, default=8)
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    dataset = read_dataset(options.data)
    photos = [
        (
            torch.from_numpy(np.array(read_image(s.image))).permute(2, 0, 1),
            Objects(torch.tensor(s.boxes).float(), torch.tensor(s.labels)),
        )
        for s in dataset.samples[: options.photos]
    ]
    torch.manual_seed(0)
    peer = torchvision_model()
    for training in False, True:
        model = place(convert(peer.state_dict()), options.device, "auto")
        job = "Training step" if training else "Inference"
        print(f"{job}, {model.device}, {torch.get_num_threads()} threads; tuned and frcnn in {model.precision}")
        contenders = {
            SHIPPED: theirs(peer, model.device, None, training),
            "torchvision tuned": theirs(peer, model.device, model.precision, training),
            "frcnn": ours(model, training),
        }
        for preset in () if training else ("balanced", "fast"):  # other networks, at the size that suits these photos
            own = build(preset, model.classes[:20], config=fitted(presets.preset_config(preset), dataset.samples))
            contenders[f"frcnn's {preset}"] = ours(place(own, options.device, "auto"), training)
        race(contenders, photos)


if __name__ == "__main__":
    main()
