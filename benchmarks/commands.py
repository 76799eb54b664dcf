"""Times each command and each call of the Python API, on a small and a large input.

    python benchmarks/commands.py BCCD VOC2007

A command's time includes starting Python. A call's does not include importing torch.
The model is a `fast` one, trained here for a few steps on the small dataset.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path

from large_inputs import write_video
from PIL import Image

import frcnn
from frcnn.data import read_dataset, write_dataset

NUMBERS = count()
SPLITS = "test", "trainval"


def command(*arguments: object) -> Callable[[], object]:
    line = [sys.executable, "-m", "frcnn", *map(str, arguments)]
    return partial(subprocess.run, line, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def row(name: str, *works: Callable[[], object]) -> None:
    cells = []
    for work in works:
        began = time.perf_counter()
        work()
        cells.append(f"{time.perf_counter() - began:.2f} s")
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main(small: Path, large: Path) -> None:
    both, photos = (small, large), sorted(small.rglob("*.jpg"))[:100]
    Path("folder").mkdir()
    for photo in photos:
        shutil.copy(photo, "folder")
    Image.open(photos[0]).resize((4000, 3000)).save("large.jpg")
    images = photos[0], "large.jpg"
    for frames in 1, 100:
        write_video(Path(f"{frames}.mp4"), Image.open(photos[0]), frames, 25)
    brief = "--preset", "fast", "--steps", 10, "--val-split", "none"

    row("`--help`", command("--help"))
    row("`demo`", command("demo"))
    row("`check`", *(command("check", data) for data in both))
    row("`convert`", *(command("convert", data, f"out{next(NUMBERS)}", "--to", "coco") for data in both))
    row("`train`, 10 steps", *(command("train", data, *brief) for data in both))
    model = "runs/train-1"
    row("`eval`", *(command("eval", model, small, "--split", split) for split in SPLITS))
    row("`predict`, an image", *(command("predict", image, "--model", model) for image in images))
    row("`predict`, a folder", *(command("predict", source, "--model", model) for source in (photos[0], "folder")))
    row("`predict`, a video", *(command("predict", f"{frames}.mp4", "--model", model) for frames in (1, 100)))
    row("`explain`", *(command("explain", i, "--model", model, "--out", f"{next(NUMBERS)}.html") for i in images))
    row("`export`: `fast`, `voc`", *(command("export", m, "--out", f"{next(NUMBERS)}.onnx") for m in (model, "voc")))

    options = {"preset": "fast", "steps": 10, "val_split": "none"}
    row("`read_dataset`", *(partial(read_dataset, data) for data in both))
    row(
        "`write_dataset`", *(partial(write_dataset, read_dataset(data), f"out{next(NUMBERS)}", "coco") for data in both)
    )
    row("`train`, 10 steps", *(partial(frcnn.train, data, **options) for data in both))
    row("`evaluate`", *(partial(frcnn.evaluate, model, small, split) for split in SPLITS))
    row("`load`: `fast`, `voc`", *(partial(frcnn.load, name) for name in (model, "voc")))
    detector = frcnn.load(model)
    detector.predict(photos[0])
    row("`predict`", *(partial(detector.predict, image) for image in images))
    row("`propose`", *(partial(detector.propose, image) for image in images))
    row("`predict_many`", *(partial(list, detector.predict_many(photos[:n])) for n in (1, 100)))
    decoded = Image.open(photos[0]).convert("RGB")
    row("The model alone, on decoded images", *(partial(list, map(detector.predict, [decoded] * n)) for n in (1, 100)))
    row("`explain`", *(partial(frcnn.explain, detector, image, f"{next(NUMBERS)}.html") for image in images))
    row("`export`: `fast`, `voc`", *(partial(frcnn.export, m, f"{next(NUMBERS)}.onnx") for m in (model, "voc")))
    row("`build`: `fast`, `balanced`", *(partial(frcnn.build, preset) for preset in ("fast", "balanced")))


if __name__ == "__main__":
    datasets, start = [Path(argument).resolve() for argument in sys.argv[1:]], Path.cwd()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        try:
            main(*datasets)
        finally:
            os.chdir(start)
