"""Prediction over files: drawn images or videos and JSON, or label files for a labelling tool."""

import json
from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from frcnn.data import Dataset, Sample, write_dataset
from frcnn.data.images import read_image
from frcnn.detections import Detections
from frcnn.detector import Detector
from frcnn.errors import FrcnnError
from frcnn.outputs import refuse_existing, write_safely
from frcnn.prefetch import prefetched
from frcnn.sources import Sources, output_paths
from frcnn.terminal import say, tracked

RESULTS = "predictions.json"

type Record = dict[str, Any]


def draw_files(detector: Detector, sources: Sources, out: Path, overwrite: bool, **how: Any) -> list[Record]:
    """One record for each file that could be read; the others are named. `how` goes to `Detector.predict`."""
    drawn = output_paths(sources, out)
    inputs = {_identity(source): source for source in drawn if isinstance(source, Path)}
    if clashes := (inputs.keys() - {None}) & set(map(_identity, drawn.values())):
        raise FrcnnError(f"A drawn copy would replace the input {inputs[clashes.pop()]}. Choose another --out.")
    lines = {video: drawn[video].with_suffix(".jsonl") for video in sources.videos}
    refuse_existing([out / RESULTS, *drawn.values(), *lines.values()], overwrite)
    for folder in {path.parent for path in drawn.values()}:
        folder.mkdir(parents=True, exist_ok=True)

    def draw(result: tuple[Path, Detections]) -> Record:
        path, found = result
        found.draw().save(drawn[path], quality=90, compress_level=1)
        return {"image": str(path), **found.as_record()}

    records: list[Record] = []
    try:
        for record in prefetched(draw, _predictions(detector, sources.images, how), itemgetter("width", "height")):
            records.append(record)
        for video in sources.videos:
            from frcnn.video import annotate

            try:
                most = annotate(video, partial(detector.predict_many, **how), drawn[video], lines[video])
                records.append({"video": str(video), "frames": str(lines[video]), "most": dict(most)})
            except (FrcnnError, OSError) as error:
                say(f"Skipped: {error}")
    finally:
        if records:
            write_safely(out / RESULTS, lambda file: file.write(json.dumps(records).encode()))
            say(f"The results are in {out}")
    return records


def _identity(path: Path) -> tuple[int, int] | None:
    """The same for every name of one file: through links, or in another letter case."""
    return (path.stat().st_dev, path.stat().st_ino) if path.exists() else None


def label_files(
    detector: Detector, images: Sequence[Path], out: Path, to: str, overwrite: bool, **how: Any
) -> list[Record]:
    """Images that do not lie under `out` are copied there, so that a labelling tool finds them."""
    in_place = all(image.resolve().is_relative_to(out.resolve()) for image in images)

    def write(samples: list[Sample], dry_run: bool = False) -> list[str]:
        predicted = Dataset(out, to, detector.classes, {"all": samples})
        return write_dataset(predicted, out, to, overwrite=overwrite, images=not in_place, dry_run=dry_run)

    none = np.zeros(0, bool)
    write([Sample(image, 1, 1, np.zeros((0, 4)), np.zeros(0, np.int64), none, none) for image in images], dry_run=True)
    results = [
        ({"image": str(path), **found.as_record()}, found.as_sample(path))
        for path, found in _predictions(detector, images, how)
    ]
    for remark in write([sample for _, sample in results]) if results else ():
        say(remark)
    if results:
        say(f"The labels are in {out}")
    return [record for record, _ in results]


def _predictions(detector: Detector, images: Sequence[Path], how: dict[str, Any]) -> Iterator[tuple[Path, Detections]]:
    paths: deque[Path] = deque()

    def readable() -> Iterator[np.ndarray]:
        read = prefetched(_read_or_name, images, lambda image: () if image is None else image.shape[:2])
        for path, image in tracked(zip(images, read, strict=True), len(images)):
            if image is not None:
                paths.append(path)
                yield image

    for found in detector.predict_many(readable(), **how):
        yield paths.popleft(), found


def _read_or_name(path: Path) -> np.ndarray | None:
    try:
        return np.array(read_image(path))
    except FrcnnError as error:
        say(f"Skipped: {error}")
        return None
