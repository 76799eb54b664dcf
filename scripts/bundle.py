"""Rebuilds the bundled model, and prints the scores for its card.

    python scripts/bundle.py VOC2007 COCO RUN

It trains on VOC's `train` split, and then on that together with those photos in COCO that show VOC's classes;
`val` sets only the score threshold. Run it again to go on after an interruption.
"""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from safetensors.torch import save_file

import frcnn
from frcnn.data import Dataset, Sample, read_dataset, write_dataset
from frcnn.evaluation import best_threshold
from frcnn.evaluation.examining import reviewed
from frcnn.evaluation.fairness import in_classes
from frcnn.presets import BALANCED
from frcnn.training.fitting import fitted
from frcnn.weights.model_file import BUNDLED, Header, encode_header

EPOCHS = 5, 2  # on VOC, and on both
SETTINGS = {"batch_size": 4, "rate": 0.0015, "roi_samples": 96}  # larger batches suit a long run
VOC_NAMES = {"airplane": "aeroplane", "couch": "sofa", "motorcycle": "motorbike", "tv": "tvmonitor"}
DIFFICULT = 0.05  # of a photo's short side: VOC's labellers passed over smaller objects


def like_voc(coco: Dataset, classes: list[str]) -> list[Sample]:
    """Photos that show only people are left out, since those are a third of VOC's objects already."""
    names, chosen = [VOC_NAMES.get(name, name.replace(" ", "")) for name in coco.classes], []
    for sample in (in_classes(sample, names, classes) for sample in coco.samples):
        sides = np.sqrt(np.prod(sample.boxes[:, 2:] - sample.boxes[:, :2], 1))
        sample = replace(sample, difficult=sample.crowd | (sides < DIFFICULT * min(sample.width, sample.height)))
        sample = sample.where(sample.labels >= 0)
        if (sample.labels[~sample.ignored] != classes.index("person")).any():
            chosen.append(sample)
    return chosen


def train(dataset: Dataset, photos: list[Sample], run: Path, **options: Any) -> frcnn.Detector:
    if (run / "model" / "state.pt").exists():
        return frcnn.train(resume=run / "model")
    write_dataset(replace(dataset, splits={"train": photos}), run / "photos", "voc", overwrite=True)
    config = fitted(BALANCED, dataset.splits["train"], given=["epochs"]) | SETTINGS
    return frcnn.train(run / "photos", run / "model", preset="balanced", val_split="none", config=config, **options)


def bundle(detector: frcnn.Detector, voc: Dataset) -> None:
    model = detector.network
    weights = {name: w.half().contiguous() for name, w in model.state_dict().items() if "transformer." not in name}
    model.load_state_dict(weights, strict=False)  # so that what is scored is what is shipped
    review = reviewed(detector, voc, "val")
    threshold = round(best_threshold(review.truth, review.found), 2)
    for metric in "coco", "voc07":
        print(replace(review, metric=metric, threshold=threshold).scores, end="\n\n")
    usual = {name: getattr(BALANCED, name) for name in SETTINGS}  # for runs that start from it
    config = msgspec.structs.replace(model.config, threshold=threshold, **usual)
    save_file(weights, BUNDLED, encode_header(Header(config, model.classes, detector.seen)))


if __name__ == "__main__":
    voc, coco, run = map(Path, sys.argv[1:])
    dataset = read_dataset(voc)
    train(dataset, dataset.splits["train"], run / "voc", epochs=EPOCHS[0])
    both = [*dataset.splits["train"], *like_voc(read_dataset(coco), dataset.classes)]
    bundle(train(dataset, both, run / "both", init=run / "voc" / "model", epochs=EPOCHS[1]), dataset)
