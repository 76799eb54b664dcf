"""Images as users give them, and detections as users get them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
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
from frcnn.model.records import Objects

type Source = str | PathLike[str] | Image.Image | NDArray[Any] | torch.Tensor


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

        return draw_boxes(Image.fromarray(as_array(as_pixels(self.source))), self.boxes, self.names, self.scores)

    def as_record(self) -> dict[str, Any]:
        """As in predictions.json."""
        rows = zip(self.names, self.labels.tolist(), self.scores.tolist(), self.boxes.tolist(), strict=True)
        detections = [
            {"name": name, "label": label, "score": round(score, 4), "box": [round(value, 2) for value in box]}
            for name, label, score, box in rows
        ]
        return {"width": self.size[0], "height": self.size[1], "detections": detections}

    def as_sample(self, image: Path) -> Sample:
        no = np.zeros(len(self), bool)
        return Sample(
            image, *self.size, self.boxes.astype(float), self.labels, no, no, scores=self.scores.astype(float)
        )


def as_target(sample: Sample, boxes: NDArray) -> Objects:
    """The sample's objects, with `boxes` as their places."""
    ignored = sample.ignored
    kept, regions = (torch.from_numpy(boxes[which].astype(np.float32)) for which in (~ignored, ignored))
    return Objects(kept, torch.from_numpy(sample.labels[~ignored]), ignored=regions)


def as_array(pixels: torch.Tensor) -> NDArray[np.uint8]:
    """From what `as_pixels` gives, back to (H, W, 3)."""
    pixels = (pixels * 255).round().clamp(0, 255).byte() if pixels.is_floating_point() else pixels
    return pixels.permute(1, 2, 0).contiguous().cpu().numpy()


def as_pixels(source: Source) -> torch.Tensor:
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
