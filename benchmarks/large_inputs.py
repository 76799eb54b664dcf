"""Checks prediction on far more than one photo.

python benchmarks/large_inputs.py sheet VOC2007 [MODEL]    # mAP on 64 photos in one sheet, tiled, and one by one
python benchmarks/large_inputs.py memory MODEL             # peak memory for 100 megapixels, and for a 10-minute video
python benchmarks/large_inputs.py sizes MODEL              # memory and time over 2,000 images of mixed sizes
"""

import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import psutil
from PIL import Image

import frcnn
from frcnn.data import read_dataset
from frcnn.detector import METRIC_FLOOR
from frcnn.evaluation import score
from frcnn.evaluation.fairness import in_classes

CELL = 500


def sheet(data: str, model: str = "voc") -> None:
    dataset, detector = read_dataset(Path(data)), frcnn.load(model)
    photos = [in_classes(s, dataset.classes, detector.classes) for s in dataset.splits["val"][:64]]
    image, moved = Image.new("RGB", (8 * CELL, 8 * CELL), "grey"), []
    for number, photo in enumerate(photos):
        image.paste(Image.open(photo.image), corner := (number % 8 * CELL, number // 8 * CELL))
        moved.append(photo.boxes + corner * 2)
    joined = {name: np.concatenate([getattr(s, name) for s in photos]) for name in ("labels", "difficult", "crowd")}
    whole = replace(photos[0], boxes=np.concatenate(moved), **joined)
    for name, truth, sources, tile in (
        ("one by one", photos, [photo.image for photo in photos], 0),
        ("the sheet, whole", [whole], [image], 0),
        ("the sheet, --tile 512", [whole], [image], 512),
        ("the sheet, --tile 640", [whole], [image], 640),
    ):
        began = time.perf_counter()
        found = [detector.predict(source, METRIC_FLOOR, tile).as_sample(Path()) for source in sources]
        seconds = time.perf_counter() - began
        print(f"{name}: VOC07 mAP {100 * score(truth, found, detector.classes, 'voc07').headline:.1f}, {seconds:.0f} s")


def write_video(path: Path, picture: Image.Image, frames: int, rate: int) -> None:
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate, width=picture.width, height=picture.height)
        for number in range(frames):
            container.mux(stream.encode(av.VideoFrame.from_image(picture.rotate(number % 360))))
        container.mux(stream.encode())


def memory(model: str) -> None:
    noise = Image.fromarray(np.random.default_rng(0).integers(256, size=(40, 40, 3), dtype=np.uint8))
    with tempfile.TemporaryDirectory() as work:
        noise.resize((1000, 1000)).save(Path(work, "1-megapixel.jpg"))
        noise.resize((10_000, 10_000)).save(Path(work, "100-megapixels.jpg"))
        write_video(Path(work, "10-minutes.mp4"), noise.resize((640, 360)), frames=3000, rate=5)
        for source in sorted(Path(work).iterdir()):
            command = "-m", "frcnn", "predict", source, "--model", model, "--tile", "640", "--out", f"{source}-out"
            readings = []
            with psutil.Popen([sys.executable, *command], stdout=subprocess.DEVNULL) as process:
                while process.poll() is None:
                    readings.append(process.memory_info().rss >> 20)
                    time.sleep(0.02)
            assert process.returncode == 0
            print(f"{source.name}: MB by fifths of the run:", *(part.max() for part in np.array_split(readings, 5)))


def sizes(model: str) -> None:
    detector, random, readings = frcnn.load(model), np.random.default_rng(0), []
    noise = Image.fromarray(random.integers(256, size=(40, 40, 3), dtype=np.uint8))
    for size in random.integers(200, 1000, (2000, 2)).tolist():
        image, began = noise.resize(size), time.perf_counter()
        detector.predict(image)
        readings.append((psutil.Process().memory_info().rss >> 20, time.perf_counter() - began))
    for part in np.split(np.array(readings), 5):
        print(f"{part[:, 0].max():,.0f} MB; {part[:, 1].mean():.3f} s on average, and {part[:, 1].max():.3f} s at most")


if __name__ == "__main__":
    {"sheet": sheet, "memory": memory, "sizes": sizes}[sys.argv[1]](*sys.argv[2:])
