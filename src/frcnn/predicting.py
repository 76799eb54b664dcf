"""Prediction over files and folders: drawn images and JSON, or label files for a labelling tool."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from frcnn.data import Dataset, Sample, write_dataset
from frcnn.data.images import find_images, read_image
from frcnn.detector import Detections, Detector
from frcnn.errors import FrcnnError
from frcnn.outputs import refuse_existing, write_safely
from frcnn.prefetch import prefetched
from frcnn.terminal import say, tracked

RESULTS = "predictions.json"


def predict_files(
    detector: Detector, images: Sequence[Path], out: Path, score: float | None, to: str | None, overwrite: bool
) -> list[dict[str, Any]]:
    """One record for each image that could be read. The others are named and passed over."""
    if to:
        return _pre_label(detector, images, out, score, to, overwrite)
    drawings = _drawing_paths(images, out)
    if inputs := {image.resolve() for image in images} & {path.resolve() for path in drawings.values()}:
        raise FrcnnError(f"A drawn image would replace the input {min(inputs)}. Choose another --out.")
    refuse_existing([out / RESULTS, *drawings.values()], overwrite)
    records = []
    for path, found in _predictions(detector, images, score):
        records.append(_record(path, found))
        drawings[path].parent.mkdir(parents=True, exist_ok=True)
        found.draw().save(drawings[path], quality=90, compress_level=1)
    if records:
        write_safely(out / RESULTS, lambda file: file.write(json.dumps(records).encode()))
    return records


def _pre_label(
    detector: Detector, images: Sequence[Path], out: Path, score: float | None, to: str, overwrite: bool
) -> list[dict[str, Any]]:
    """Images that do not lie under `out` are copied there, so that a labelling tool finds them."""
    in_place = all(image.resolve().is_relative_to(out.resolve()) for image in images)

    def write(samples: list[Sample], dry_run: bool = False) -> list[str]:
        predicted = Dataset(out, to, detector.classes, {"all": samples})
        return write_dataset(predicted, out, to, overwrite=overwrite, images=not in_place, dry_run=dry_run)

    none = np.zeros(0, bool)
    write([Sample(image, 1, 1, np.zeros((0, 4)), np.zeros(0, np.int64), none, none) for image in images], dry_run=True)
    results = [(_record(path, found), found.as_sample(path)) for path, found in _predictions(detector, images, score)]
    for remark in write([sample for _, sample in results]) if results else ():
        say(remark)
    return [record for record, _ in results]


def _predictions(detector: Detector, images: Sequence[Path], score: float | None) -> Iterator[tuple[Path, Detections]]:
    for path, image in tracked(zip(images, prefetched(_read_or_name, images), strict=True), len(images)):
        if image is not None:
            yield path, detector.predict(image, score)


def _record(path: Path, found: Detections) -> dict[str, Any]:
    return {"image": str(path), "width": found.size[0], "height": found.size[1], "detections": found.as_dicts()}


def gather_images(sources: Sequence[Path]) -> list[Path]:
    """The files named, and the images under the folders named, each once."""
    images: dict[Path, Path] = {}
    for source in sources:
        if not source.exists():
            raise FrcnnError(f"{source} does not exist.")
        if not (found := find_images(source) if source.is_dir() else [source]):
            raise FrcnnError(f"There are no images in {source}.")
        images |= {image.absolute(): image for image in found}
    return list(images.values())


def _read_or_name(path: Path) -> Image.Image | None:
    try:
        return read_image(path)
    except FrcnnError as error:
        say(f"Skipped: {error}")
        return None


def _drawing_paths(images: Sequence[Path], out: Path) -> dict[Path, Path]:
    """The images' own folder structure, under `out`. No two get one name, even where letter case does not count."""
    folders = {image: image.parent.resolve().parts[1:] for image in images}  # without the drive
    shared = len(os.path.commonprefix(list(folders.values())))  # noqa: RUF071 (these are parts, not characters)
    paths, taken = {}, set()
    for image, folder in folders.items():
        name = image.name if image.suffix.lower() in (".jpg", ".jpeg", ".png") else f"{image.name}.jpg"
        path = out.joinpath(*folder[shared:], name)
        while str(path).casefold() in taken:
            path = path.with_stem(f"{path.stem}_")
        taken.add(str(path).casefold())
        paths[image] = path
    return paths
