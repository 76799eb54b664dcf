"""Accuracy against minutes of training, beside torchvision's Faster R-CNN.

    python benchmarks/learning.py RESULTS.json train DATA TRAIN_SPLIT SCORED_SPLIT [--rate R] [--trunk T] ...
    python benchmarks/learning.py RESULTS.json plot PICTURE.png

Each `train` adds to the results. torchvision starts from an ImageNet trunk, and is given frcnn's image size, anchors,
augmentation and schedule, channels-last tensors, and bf16 where that is native; its start-up is not counted. Its
earlier points are from partway through its run. Each of frcnn's points is a whole command.
"""

import argparse
import copy
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import matplotlib.pyplot as plt
import timm
import torch
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

import frcnn
from frcnn.data import Dataset, Sample, read_dataset
from frcnn.detections import Detections, as_pixels
from frcnn.detector import METRIC_FLOOR
from frcnn.evaluation import score
from frcnn.hardware import choose_precision
from frcnn.presets import BALANCED
from frcnn.training.batches import batches
from frcnn.training.fitting import fitted
from frcnn.training.schedule import rate_share

SCORED = 100  # images at most, in order of their hashes
SNAPSHOTS = 0.2, 1  # as shares of torchvision's run
NARROW = choose_precision("auto", torch.device("cpu")) == torch.bfloat16


def torchvision_runs(dataset: Dataset, options: argparse.Namespace) -> Iterator[tuple[float, FasterRCNN]]:
    samples = dataset.splits[options.train_split]
    given = {"short_side": options.peer_side} if options.peer_side else {}
    config = BALANCED.changed(given)
    config = config.changed(fitted(config, samples, given))
    trunk = resnet_fpn_backbone(backbone_name=options.trunk, weights=None, returned_layers=[2, 3, 4])
    trunk.body.load_state_dict(timm.create_model(f"{options.trunk}.tv_in1k", True, num_classes=0).state_dict())
    anchors = (*config.anchor_sizes, tuple(2 * side for side in config.anchor_sizes[-1]))
    model = FasterRCNN(
        trunk,
        len(dataset.classes) + 1,
        config.short_side,
        config.long_side,
        rpn_anchor_generator=AnchorGenerator(anchors, (config.anchor_ratios,) * len(anchors)),
        rpn_post_nms_top_n_test=config.test_proposals[1],
        box_batch_size_per_image=config.roi_samples,
        box_score_thresh=METRIC_FLOOR,
    ).to(memory_format=torch.channels_last)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, options.rate, weight_decay=0.05, fused=True)
    stream, spent = batches(samples, config, seed=0), 0.0
    for share in SNAPSHOTS:
        while spent < share * options.peer_minutes:
            began, batch = time.monotonic(), next(stream)
            optimizer.param_groups[0]["lr"] = options.rate * rate_share(config, spent / options.peer_minutes)
            targets = [{"boxes": objects.boxes, "labels": objects.labels + 1} for objects in batch.targets]
            with torch.autocast("cpu", enabled=NARROW):
                losses = model([image / 255 for image in batch.images], targets)
            sum(losses.values()).backward()
            torch.nn.utils.clip_grad_norm_(weights, config.max_gradient)
            optimizer.step()
            optimizer.zero_grad()
            spent += (time.monotonic() - began) / 60
        yield share * options.peer_minutes, copy.deepcopy(model).eval()


@torch.no_grad()
def torchvision_finds(model: FasterRCNN, sample: Sample, classes: list[str]) -> Detections:
    (found,) = model([as_pixels(sample.image) / 255])
    objects = frcnn.Objects(found["boxes"], found["labels"] - 1, found["scores"])
    return Detections.of(objects, classes, (sample.width, sample.height), sample.image)


def train(options: argparse.Namespace, results: list[dict]) -> None:
    dataset = read_dataset(options.data)
    truth = sorted(dataset.splits[options.scored_split], key=lambda sample: sample.fingerprint)[:SCORED]

    def note(name: str, minutes: float, found: list[Detections]) -> None:
        summary = score(truth, [own.as_sample(Path()) for own in found], dataset.classes, "coco").summary
        results.append({"data": options.data.name, "name": name, "minutes": minutes, **summary})
        options.results.write_text(json.dumps(results))
        print(f"{name}, {minutes:g} minutes: AP {100 * summary['AP']:.1f}, AP50 {100 * summary['AP50']:.1f}")

    for minutes, model in torchvision_runs(dataset, options) if options.peer_minutes else ():
        note("torchvision", minutes, [torchvision_finds(model, sample, dataset.classes) for sample in truth])
    for minutes in options.minutes:
        with tempfile.TemporaryDirectory() as run:
            splits = "--train-split", options.train_split, "--val-split", "none"
            arguments = "train", options.data, *splits, "--minutes", str(minutes), "--out", run
            subprocess.run([sys.executable, "-m", "frcnn", *arguments], check=True, capture_output=True)
            note("frcnn", minutes, list(frcnn.load(run).predict_many([s.image for s in truth], METRIC_FLOOR)))


def plot(options: argparse.Namespace, results: list[dict]) -> None:
    datasets = list(dict.fromkeys(result["data"] for result in results))
    figure, panels = plt.subplots(1, len(datasets), figsize=(9, 2.8), sharey=True, squeeze=False, layout="constrained")
    for data, panel in zip(datasets, panels[0], strict=True):
        for name in "frcnn", "torchvision":
            points = sorted((r["minutes"], 100 * r["AP"]) for r in results if (r["data"], r["name"]) == (data, name))
            panel.plot(*zip(*points, strict=True), "o-", label=name)
        panel.set(title=data, xlabel="Minutes", xlim=0, ylim=(0, 100))
    panels[0, 0].set_ylabel("COCO AP")
    panels[0, 0].legend()
    figure.savefig(options.picture)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path)
    jobs = parser.add_subparsers(dest="job", required=True)
    jobs.add_parser("plot").add_argument("picture", type=Path)
    training = jobs.add_parser("train")
    training.add_argument("data", type=Path)
    training.add_argument("train_split")
    training.add_argument("scored_split")
    training.add_argument("--minutes", type=float, nargs="*", default=[1, 2], help="of each of frcnn's runs")
    training.add_argument("--peer-minutes", type=float, default=10)
    training.add_argument("--peer-side", type=int, help="torchvision's short side, if not frcnn's")
    training.add_argument("--rate", type=float, default=0.0003, help="torchvision's, for AdamW")
    training.add_argument("--trunk", default="resnet18", help="torchvision's")
    given = parser.parse_args()
    {"train": train, "plot": plot}[given.job](
        given, json.loads(given.results.read_text()) if given.results.exists() else []
    )
