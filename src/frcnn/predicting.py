"""Prediction over files and folders: drawn images and JSON, or label files for a labelling tool."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from frcnn.data import Dataset, write_dataset
from frcnn.data.images import find_images, read_image
from frcnn.detector import Detector
from frcnn.errors import FrcnnError
from frcnn.outputs import refuse_existing, write_safely
from frcnn.prefetch import prefetched
from frcnn.terminal import say, tracked

RESULTS = "predictions.json"


def predict_files(
    detector: Detector, images: Sequence[Path], out: Path, score: float | None, to: Any, overwrite: bool
) -> list[dict[str, Any]]:
    """One record for each image that could be read. The others are named and passed over."""
    drawings = {} if to else _drawing_paths(images, out)
    if inputs := {image.resolve() for image in images} & {path.resolve() for path in drawings.values()}:
        raise FrcnnError(f"A drawn image would replace the input {min(inputs)}. Choose another --out.")
    refuse_existing([] if to else [out / RESULTS, *drawings.values()], overwrite)

    records, samples = [], []
    for path, image in tracked(zip(images, prefetched(_read_or_name, images), strict=True), len(images)):
        if image is None:
            continue
        found = detector.predict(image, score)
        records.append(
            {"image": str(path), "width": image.width, "height": image.height, "detections": found.as_dicts()}
        )
        if to:
            samples.append(found.as_sample(path))
        else:
            drawings[path].parent.mkdir(parents=True, exist_ok=True)
            found.draw().save(drawings[path], quality=90, compress_level=1)
    if samples:
        in_place = all(image.resolve().is_relative_to(out.resolve()) for image in images)
        predicted = Dataset(out, to, detector.classes, {"all": samples})
        for remark in write_dataset(predicted, out, to, overwrite=overwrite, images=not in_place):
            say(remark)
    elif records:
        write_safely(out / RESULTS, lambda file: file.write(json.dumps(records).encode()))
    return records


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
