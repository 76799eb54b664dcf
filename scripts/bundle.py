"""Rebuilds the bundled model, and prints the scores for its card.

    python scripts/bundle.py VOC2007 RUN

It trains for an hour on VOC's `train` split; `val` picks the epoch and the score threshold. Run it again to go on after
an interruption.
"""

import sys
from dataclasses import replace
from pathlib import Path

from safetensors.torch import save_file

import frcnn
from frcnn.data import Dataset, read_dataset
from frcnn.evaluation import best_threshold
from frcnn.evaluation.examining import reviewed
from frcnn.weights.model_file import BUNDLED, Header, encode_header


def bundle(detector: frcnn.Detector, voc: Dataset) -> None:
    model = detector.network
    weights = {name: w.half().contiguous() for name, w in model.state_dict().items() if "transformer." not in name}
    model.load_state_dict(weights, strict=False)  # so that what is scored is what is shipped
    review = reviewed(detector, voc, "val")
    threshold = round(best_threshold(review.truth, review.found), 2)
    for metric in "coco", "voc07":
        print(replace(review, metric=metric, threshold=threshold).scores, end="\n\n")
    config = model.config.changed({"threshold": threshold})
    save_file(weights, BUNDLED, encode_header(Header(config, model.classes, detector.seen)))


if __name__ == "__main__":
    voc, run = map(Path, sys.argv[1:])
    start = {"resume": run} if (run / "state.pt").exists() else {"out": run, "minutes": 60, "precision": "fp32"}
    bundle(frcnn.train(voc, **start), read_dataset(voc))
