"""A model that is ready to use: images in, NumPy out."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, islice
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from frcnn.data.dataset import Sample
from frcnn.data.images import read_image, upright_rgb
from frcnn.errors import FrcnnError
from frcnn.model.faster_rcnn import FasterRCNN
from frcnn.model.records import Objects
from frcnn.prefetch import prefetched
from frcnn.weights.model_file import Seen

Source = str | PathLike[str] | Image.Image | NDArray[Any] | torch.Tensor

METRIC_FLOOR = 0.001  # metrics need the unsure detections too
GPU_BATCH = 8


@dataclass(frozen=True, eq=False)
class Detections:
    """The N objects found in one image, best first."""

    boxes: NDArray[np.float32]  # (N, 4): x1, y1, x2, y2 in the upright image's pixels
    scores: NDArray[np.float32]  # (N,)
    labels: NDArray[np.int64]  # (N,): places in the detector's `classes`
    names: list[str]
    size: tuple[int, int]  # the image's width and height
    source: Source = field(repr=False)  # as it was given: a path holds no pixels, so results can be kept by the million

    @classmethod
    def of(cls, objects: Objects, classes: Sequence[str], size: tuple[int, int], source: Source) -> Self:
        assert objects.scores is not None
        boxes, scores, labels = (tensor.cpu().numpy() for tensor in (objects.boxes, objects.scores, objects.labels))
        boxes = np.minimum(boxes, np.array(size * 2, np.float32))  # scaling back can overshoot by a rounding error
        return cls(boxes, scores, labels, [classes[label] for label in labels], size, source)

    def __len__(self) -> int:
        return len(self.boxes)

    def draw(self) -> Image.Image:
        from frcnn.views.drawing import draw_boxes

        pixels = _pixels(self.source).cpu()
        pixels = (pixels * 255).round().byte() if pixels.is_floating_point() else pixels
        return draw_boxes(Image.fromarray(pixels.permute(1, 2, 0).numpy()), self.boxes, self.names, self.scores)

    def as_dicts(self) -> list[dict[str, Any]]:
        rows = zip(self.names, self.labels.tolist(), self.scores.tolist(), self.boxes.tolist(), strict=True)
        return [
            {"name": name, "label": label, "score": round(score, 4), "box": [round(value, 2) for value in box]}
            for name, label, score, box in rows
        ]

    def as_sample(self, image: Path) -> Sample:
        no = np.zeros(len(self), bool)
        return Sample(
            image, *self.size, self.boxes.astype(float), self.labels, no, no, scores=self.scores.astype(float)
        )


class Detector:
    def __init__(self, model: FasterRCNN, seen: Seen | None = None) -> None:
        self.model = model.eval()
        self.seen = seen or Seen()

    @property
    def classes(self) -> list[str]:
        return self.model.classes

    @property
    def threshold(self) -> float:
        """The score above which `predict` reports an object, unless told otherwise."""
        return 0.5 if self.model.config.threshold is None else self.model.config.threshold

    def predict(self, image: Source, score: float | None = None) -> Detections:
        """The objects that score above `score`, or else above the model's own threshold."""
        return self._detect([(image, _pixels(image))], score)[0]

    def predict_many(self, images: Iterable[Source], score: float | None = None) -> Iterator[Detections]:
        """`predict` for each image, in order. A GPU takes images of one size together, which changes no result."""
        loaded = prefetched(lambda image: (image, _pixels(image)), images)
        for _, alike in groupby(loaded, key=lambda pair: pair[1].shape):
            while batch := list(islice(alike, GPU_BATCH if self.model.device.type == "cuda" else 1)):
                yield from self._detect(batch, score)

    def predict_samples(self, samples: Sequence[Sample]) -> Iterator[Sample]:
        """Predictions in the form that the metrics take."""
        for sample, found in zip(samples, self.predict_many((s.image for s in samples), METRIC_FLOOR), strict=True):
            yield found.as_sample(sample.image)

    def _detect(self, batch: list[tuple[Source, torch.Tensor]], score: float | None) -> list[Detections]:
        check_score(score)
        results = self.model.detect([pixels for _, pixels in batch], self.threshold if score is None else score)
        return [
            Detections.of(objects, self.classes, (pixels.shape[2], pixels.shape[1]), source)
            for (source, pixels), objects in zip(batch, results, strict=True)
        ]


def check_score(score: float | None) -> None:
    if score is not None and not 0 <= score <= 1:
        raise FrcnnError(f"A score lies between 0 and 1, and {score:g} does not.")


def _pixels(source: Source) -> torch.Tensor:
    """RGB (3, H, W), as uint8 or as floats from 0 to 1. In doubt, arrays are channels-last and tensors are not."""
    if isinstance(source, str | PathLike):
        source = np.array(read_image(Path(source)))
    elif isinstance(source, Image.Image):
        source = np.array(upright_rgb(source))
    if not isinstance(source, np.ndarray | torch.Tensor):
        raise FrcnnError(f"An image is a path, a PIL image, an array or a tensor, not a {type(source).__name__}.")
    pixels = (
        torch.from_numpy(np.require(source, requirements=["C", "W"]))
        if isinstance(source, np.ndarray)
        else source.detach()
    )
    if pixels.ndim == 2:
        pixels = pixels[None]
    elif (
        pixels.ndim == 3 and pixels.shape[2] in (1, 3) and (isinstance(source, np.ndarray) or len(pixels) not in (1, 3))
    ):
        pixels = pixels.permute(2, 0, 1)
    if pixels.ndim != 3 or len(pixels) not in (1, 3) or not pixels.numel():
        raise FrcnnError(
            f"An image must be RGB or grey: (H, W, 3), (3, H, W) or (H, W). This is {tuple(source.shape)}."
        )
    if pixels.dtype != torch.uint8 and not (
        pixels.is_floating_point() and -0.01 <= pixels.min() <= pixels.max() <= 1.01
    ):
        raise FrcnnError(
            f"An image must hold uint8, or floats from 0 to 1. This one holds other {source.dtype} values."
        )
    return pixels.expand(3, -1, -1)
