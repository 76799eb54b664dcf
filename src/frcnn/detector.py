"""A model that is ready to use: images in, NumPy out."""

from __future__ import annotations  # so that `inspect.signature` needs no name that is imported late

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import batched, groupby
from os import PathLike
from typing import TYPE_CHECKING

import torch

from frcnn.config import LEAST_TILE
from frcnn.data.dataset import Sample
from frcnn.detections import Detections, Source, as_pixels
from frcnn.errors import FrcnnError
from frcnn.evaluation.evidence import Evidence, gather
from frcnn.model.faster_rcnn import FasterRCNN
from frcnn.model.inputs import ImageBatch
from frcnn.model.records import Objects
from frcnn.ops.nms import nms
from frcnn.prefetch import prefetched
from frcnn.tiling import detect_in_tiles
from frcnn.weights.model_file import Seen

if TYPE_CHECKING:
    from frcnn.deploy.runtime import OnnxModel

METRIC_FLOOR = 0.001  # metrics need the unsure detections too
GPU_BATCH = 8
LARGE = 50_000_000  # values in an image, above which it is not batched


class Detector:
    def __init__(self, model: FasterRCNN | OnnxModel, seen: Seen | None = None) -> None:
        self.model = model.eval() if isinstance(model, FasterRCNN) else model
        self.seen = seen or Seen()

    @property
    def classes(self) -> list[str]:
        return self.model.classes

    @property
    def threshold(self) -> float:
        """The score above which `predict` reports an object, unless told otherwise."""
        return self.model.config.score_threshold

    @property
    def network(self) -> FasterRCNN:
        """The model, where its stages are needed."""
        if not isinstance(self.model, FasterRCNN):
            raise FrcnnError("An ONNX file gives only detections. Use the model that it was exported from.")
        return self.model

    def predict(
        self,
        image: Source,
        score: float | None = None,
        tile: int | None = None,
        only: Collection[str] | None = None,
        agnostic: bool = False,
    ) -> Detections:
        """The objects that score above `score`, or else above the model's own threshold.

        `tile` is the side in pixels of the parts to look at one by one; 0 for none, and the model's own by default.
        `only` names the classes to keep. With `agnostic`, a box suppresses overlapping ones of any class.
        """
        return self._detect([(image, as_pixels(image))], score, tile, only, agnostic)[0]

    def predict_many(
        self,
        images: Iterable[Source],
        score: float | None = None,
        tile: int | None = None,
        only: Collection[str] | None = None,
        agnostic: bool = False,
    ) -> Iterator[Detections]:
        """`predict` for each image, in order. A GPU takes images of one size together, which changes no result."""
        if isinstance(images, str | PathLike):
            raise FrcnnError("predict_many takes a list of images. For one, use predict.")
        at_once = GPU_BATCH if self.model.device.type == "cuda" else 1
        for shape, alike in groupby(_loaded(images, copy=at_once > 1), key=lambda pair: pair[1].shape):
            for batch in batched(alike, at_once if shape.numel() < LARGE else 1, strict=False):
                yield from self._detect(batch, score, tile, only, agnostic)

    @torch.no_grad()
    def propose(self, image: Source, count: int | None = None) -> Detections:
        """The RPN's best regions, each named "object" and scored by its objectness."""
        model, pixels = self.network, as_pixels(image)
        before, after = model.config.test_proposals
        if count is not None and count < 1:
            raise FrcnnError("The count of proposals must be 1 or more.")
        batch, counts = model.batch([pixels]), (max(before, 2 * count), count) if count else (before, after)
        with model.autocast():
            ((boxes, scores, _),) = model.rpn.propose(model.features(batch), batch.sizes, counts)
        x, y = batch.scales[0]
        regions = Objects(boxes, torch.zeros_like(scores, dtype=torch.long), scores).scaled(1 / x, 1 / y, model.device)
        return Detections.of(regions, ["object"], (pixels.shape[2], pixels.shape[1]), image)

    def examine(self, truth: Sample, image: Source | ImageBatch) -> tuple[Sample, Evidence | None]:
        """Predictions in the form that the metrics take, and how near each stage came to the labelled objects."""
        if not isinstance(image, ImageBatch):
            if self.model.config.tile or not isinstance(self.model, FasterRCNN):
                return self.predict(image, METRIC_FLOOR).as_sample(truth.image), None
            image = self.model.batch([as_pixels(image)])
        (stages,) = self.network.stages(image, METRIC_FLOOR)
        found = Detections.of(stages.found, self.classes, (truth.width, truth.height), truth.image)
        return found.as_sample(truth.image), gather(stages, truth.boxes, truth.labels)

    def _detect(
        self,
        batch: Sequence[tuple[Source, torch.Tensor]],
        score: float | None,
        tile: int | None,
        only: Collection[str] | None,
        agnostic: bool,
    ) -> list[Detections]:
        self.check(score, tile, only)
        model, config, images = self.model, self.model.config, [pixels for _, pixels in batch]
        score, tile = self.threshold if score is None else score, config.tile if tile is None else tile
        if tile:
            results = [
                detect_in_tiles(lambda part: model.detect([part], score)[0], i, tile, config.nms) for i in images
            ]
        else:
            results = model.detect(images, score)
        return [
            Detections.of(self._chosen(found, only, agnostic), self.classes, (pixels.shape[2], pixels.shape[1]), source)
            for (source, pixels), found in zip(batch, results, strict=True)
        ]

    def _chosen(self, found: Objects, only: Collection[str] | None, agnostic: bool) -> Objects:
        if only is not None:
            found = found[torch.isin(found.labels, found.labels.new_tensor([self.classes.index(n) for n in only]))]
        if agnostic and found.scores is not None:
            found = found[nms(found.boxes, found.scores, 0 * found.labels, self.model.config.nms, len(found.boxes))]
        return found

    def check(self, score: float | None, tile: int | None, only: Collection[str] | None) -> None:
        if score is not None and not 0 <= score <= 1:
            raise FrcnnError(f"A score lies between 0 and 1, and {score:g} does not.")
        if tile and tile < LEAST_TILE:
            raise FrcnnError(f"A tile is at least {LEAST_TILE} pixels, or 0 for none.")
        if isinstance(only, str) or not set(only or ()) <= set(self.classes):
            raise FrcnnError(f"{only!r} is not a list of the model's classes, which are: {', '.join(self.classes)}.")


def _loaded(images: Iterable[Source], copy: bool) -> Iterator[tuple[Source, torch.Tensor]]:
    """Files are decoded ahead. Images in memory are not taken early, since a camera may refill one buffer each time."""
    for are_files, run in groupby(images, key=lambda image: isinstance(image, str | PathLike)):
        if are_files:
            yield from prefetched(lambda file: (file, as_pixels(file)), run, lambda read: read[1].shape[1:])
        else:
            for image in run:
                pixels = as_pixels(image).clone() if copy else as_pixels(image)
                yield pixels if copy else image, pixels
