"""Times the dataset readers. Each figure comes from a fresh process, with its peak memory (Linux and macOS).

python benchmarks/datasets.py coco      a file of COCO's size, beside pycocotools
python benchmarks/datasets.py scale     every format at one and at ten times the usual size
python benchmarks/datasets.py limits    each refusal, under a memory cap
python benchmarks/datasets.py PATH      checking a real dataset
"""

import io
import json
import random
import struct
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

from PIL import Image

MEASURE = """
import resource, sys, time
from pathlib import Path
path = Path(sys.argv[1])
{setup}
def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
start = time.perf_counter()
{work}
print(time.perf_counter() - start, peak())
"""
READ = "from frcnn.data import read_dataset\nfrom frcnn.data.summary import describe"
CAP = "\nfrom frcnn.errors import FrcnnError\nresource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9))"
REFUSE = "try:\n    read_dataset(path)\n    sys.exit('not refused')\nexcept FrcnnError as e:\n    print(str(e)[-75:])"


def measure(path: Path, setup: str, work: str) -> tuple[float, float, str]:
    """Seconds, peak megabytes, and the last line that it printed."""
    command = [sys.executable, "-c", MEASURE.format(setup=setup, work=work), str(path)]
    *printed, figures = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    seconds, peak = map(float, figures.split())
    return seconds, peak, printed[-1] if printed else ""


def coco(folder: Path, images: int = 120_000, boxes: int = 900_000) -> None:
    rng = random.Random(0)
    path = folder / "instances_train.json"
    with path.open("w") as file:  # piece by piece, since a child process starts with its parent's peak memory
        file.write(f'{{"categories": {json.dumps([{"id": i, "name": f"class {i}"} for i in range(80)])}, "images": [')
        for i in range(images):
            file.write("," * (i > 0) + json.dumps({"id": i, "file_name": f"{i:012}.jpg", "width": 640, "height": 480}))
        file.write('], "annotations": [')
        for i in range(boxes):
            x, y, w, h = (round(rng.uniform(1, 200), 2) for _ in range(4))
            place = {"id": i, "image_id": rng.randrange(images), "category_id": rng.randrange(80)}
            shape = {"bbox": [x, y, w, h], "area": round(w * h, 2), "iscrowd": 0, "segmentation": []}
            file.write("," * (i > 0) + json.dumps(place | shape))
        file.write("]}")
    print(f"{images:,} images, {boxes:,} boxes, {path.stat().st_size / 1e6:.0f} MB")
    ours = "from frcnn.data.formats import coco\nfrom frcnn.data.layout import Folder\nfolder = Folder(path.parent)"
    for name, setup, work in [
        ("frcnn", ours, "labels = coco.read([path], folder)"),
        ("pycocotools", "from pycocotools.coco import COCO", "labels = COCO(path)"),
    ]:
        seconds, peak, _ = min(measure(path, setup, work) for _ in range(3))
        print(f"{name:12} {seconds:5.2f} s {peak:5.0f} MB")


def make(folder: Path, format: str, count: int) -> None:
    """Small images with seven boxes each."""
    folder.mkdir()
    picture = io.BytesIO()
    Image.new("RGB", (100, 100)).save(picture, "JPEG")
    names = [f"{i}.jpg" for i in range(count)]
    for name in names:
        (folder / name).write_bytes(picture.getvalue())
    corners = "<xmin>10</xmin><ymin>10</ymin><xmax>50</xmax><ymax>50</ymax>"
    own_files = {
        "voc": (".xml", f"<annotation>{f'<object><name>a</name><bndbox>{corners}</bndbox></object>' * 7}</annotation>"),
        "labelme": (".json", json.dumps({"shapes": [{"label": "a", "points": [[10, 10], [50, 50]]}] * 7})),
        "yolo": (".txt", "0 0.3 0.3 0.4 0.4\n" * 7),
    }
    if format in own_files:
        suffix, text = own_files[format]
        for name in names:
            (folder / name).with_suffix(suffix).write_text(text)
    elif format == "coco":
        images = [{"id": i, "file_name": name} for i, name in enumerate(names)]
        boxes = [{"image_id": i, "category_id": 1, "bbox": [10, 10, 40, 40]} for i in range(count)] * 7
        file = {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "a"}]}
        (folder / "labels.json").write_text(json.dumps(file))
    elif format == "cvat":
        box = '<box label="a" xtl="10" ytl="10" xbr="50" ybr="50"/>'
        body = "".join(f'<image name="{name}">{box * 7}</image>' for name in names)
        (folder / "annotations.xml").write_text(f"<annotations>{body}</annotations>")
    else:
        rows = "".join(f"{name},a,10,10,50,50\n" * 7 for name in names)
        (folder / "labels.csv").write_text(f"filename,class,xmin,ymin,xmax,ymax\n{rows}")


def scale(folder: Path, usual: int = 1000) -> None:
    for format in ("voc", "coco", "cvat", "labelme", "yolo", "csv"):
        figures = []
        for count in (usual, 10 * usual):
            make(folder / f"{format}{count}", format, count)
            figures.append(measure(folder / f"{format}{count}", READ, "describe(read_dataset(path))"))
        (time1, peak1, _), (time10, peak10, _) = figures
        print(f"{format:8} {time1:.2f} s to {time10:.2f} s (x{time10 / time1:.1f}), {peak1:.0f} MB to {peak10:.0f} MB")


def limits(folder: Path) -> None:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 20_000, 20_000, 8, 2, 0, 0, 0))
    entities = "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(9))
    cases = {  # a file's name, its start, and the size that zeros pad it to
        "400 megapixels": ("0.jpg", b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", b""), 0),
        "XML entities": ("0.xml", f'<!DOCTYPE a [<!ENTITY e0 "x">{entities}]><annotation>&e9;</annotation>', 0),
        "XML nesting": ("0.xml", "<annotation>" + "<a>" * 10**6, 0),
        "XML size": ("0.xml", "<annotation>", 251 * 10**6),
        "JSON nesting": ("labels.json", '{"images": [], "info": ' + "[" * 10**6, 0),
        "JSON size": ("labels.json", '{"images": [', 2001 * 10**6),
        "YAML tag": ("data.yaml", "names: !!python/object/apply:print [1]", 0),
        "YAML nesting": ("data.yaml", "names: " + "[" * 10**5, 0),
        "YAML size": ("data.yaml", "names: [a]", 2 * 10**6),
        "CSV size": ("labels.csv", "filename,class,xmin,ymin,xmax,ymax\n", 251 * 10**6),
    }
    for case, (name, content, size) in cases.items():
        make(folder / case, "voc", 1)
        if name not in ("0.jpg", "0.xml"):
            (folder / case / "0.xml").unlink()
        with (folder / case / name).open("wb") as file:
            file.write(content if isinstance(content, bytes) else content.encode())
            file.truncate(size or None)
        seconds, peak, message = measure(folder / case, READ + CAP, REFUSE)
        print(f"{case:15} {seconds:.2f} s {peak:4.0f} MB  ...{message}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    if benchmark := {"coco": coco, "scale": scale, "limits": limits}.get(sys.argv[1]):
        with tempfile.TemporaryDirectory() as scratch:
            benchmark(Path(scratch))
    else:
        print("{:.2f} s, {:.0f} MB".format(*measure(Path(sys.argv[1]), READ, "describe(read_dataset(path))")))
