"""Which images a model is scored on, and how its classes meet a dataset's."""

from collections.abc import Set
from dataclasses import replace

import numpy as np

from frcnn.data.dataset import Dataset, Sample, distinct
from frcnn.data.layout import role
from frcnn.data.splits import named_split
from frcnn.errors import FrcnnError


def images_to_score(dataset: Dataset, split: str | None, trained: Set[str], validated: Set[str]) -> list[Sample]:
    """The named split; else the model's own validation images; else the dataset's; else its only split."""
    if split:
        return named_split(dataset, split)
    if remembered := [sample for sample in dataset.samples if sample.fingerprint in validated]:
        return remembered
    splits = [images for name, images in dataset.splits.items() if role(name) == "val" or len(dataset.splits) == 1]
    if unseen := distinct(sample for images in splits for sample in images if sample.fingerprint not in trained):
        return unseen
    raise FrcnnError(
        f"{dataset.root} has no validation images that this model was not trained on. "
        f"Name a split with --split: {', '.join(dataset.splits)}."
    )


def in_classes(sample: Sample, known: list[str], wanted: list[str]) -> Sample:
    """Relabelled by class name, from the `known` list to the `wanted` one. Other classes become −1."""
    places = {name: place for place, name in enumerate(wanted)}
    return replace(sample, labels=np.array([places.get(known[label], -1) for label in sample.labels], np.int64))
