"""Rebuilds the bundled model, and prints the scores for its card.

    python scripts/bundle.py VOC2007 RUN

It trains on the `train` split alone; `val` sets only the score threshold. Run it again to go on after an interruption.
"""

import sys
from dataclasses import replace
from pathlib import Path

import msgspec
from safetensors.torch import save_file

import frcnn
from frcnn.data import read_dataset
from frcnn.evaluation import best_threshold
from frcnn.evaluation.examining import reviewed
from frcnn.presets import BALANCED
from frcnn.weights.model_file import BUNDLED, Header, encode_header

EPOCHS = 5
SETTINGS = {"batch_size": 4, "rate": 0.0015, "roi_samples": 96}  # larger batches suit a long run


def train(data: Path, run: Path) -> frcnn.Detector:
    if (run / "state.pt").exists():
        return frcnn.train(data, resume=run)
    options = {"init": "backbone", "preset": "balanced", "train_split": "train", "val_split": "none"}
    return frcnn.train(data, run, epochs=EPOCHS, config=SETTINGS, **options)


def bundle(detector: frcnn.Detector, data: Path) -> None:
    model = detector.network
    weights = {name: w.half().contiguous() for name, w in model.state_dict().items() if "transformer." not in name}
    model.load_state_dict(weights, strict=False)  # so that what is scored is what is shipped
    review = reviewed(detector, read_dataset(data), "val")
    threshold = round(best_threshold(review.truth, review.found), 2)
    for metric in "coco", "voc07":
        print(replace(review, metric=metric, threshold=threshold).scores, end="\n\n")
    usual = {name: getattr(BALANCED, name) for name in SETTINGS}  # for runs that start from it
    config = msgspec.structs.replace(model.config, threshold=threshold, **usual)
    save_file(weights, BUNDLED, encode_header(Header(config, model.classes, detector.seen)))


if __name__ == "__main__":
    data, run = map(Path, sys.argv[1:])
    bundle(train(data, run), data)
