"""Races frcnn against its peers, on the same weights, photos, image size, proposal count and threads.

    python benchmarks/speed.py VOC2007 [--detectron2 PYTHON] [--networks ...] [--jobs ...] [--only ...] [--device D]

Each contender has a process of its own, and they take turns on each photo. Prediction runs from the decoded photo to
the final boxes. A training step is the forward pass, the backward pass and the optimiser, on one photo. The trunk has
ImageNet weights and the rest is new. PYTHON is that of an environment with conda-forge's detectron2. Linux and macOS.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).parent
SHIPPED = "torchvision as shipped"
NETWORKS = "resnet50-fpn", "vgg16"
BOTH_JOBS = SHIPPED, "torchvision tuned", "torchvision compiled", "detectron2", "frcnn fp32", "frcnn"
JOBS = {
    "prediction": (*BOTH_JOBS, "torchvision ONNX", "frcnn ONNX", "frcnn int8", "frcnn balanced", "frcnn fast"),
    "training": BOTH_JOBS,
}
ONLY_BESIDE_RESNET = "detectron2", "frcnn balanced", "frcnn fast"  # detectron2 has no VGG


class Contender:
    def __init__(self, python: str, *arguments: object) -> None:
        line = [python, HERE / "contenders.py", *map(str, arguments)]
        self.process = subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
        self.turns: list[dict] = []
        self.ready = bool(self.process.stdout.readline())

    def take_turn(self, photo: int) -> None:
        time.sleep(0.1)  # for the last one's threads to stop spinning
        print(photo, file=self.process.stdin)
        self.turns.append(json.loads(self.process.stdout.readline()))


def race(folder: Path, job: str, names: list[str], options: argparse.Namespace) -> None:
    facts = json.loads((folder / "facts.json").read_text())
    names = [name for name in names if name != "frcnn fp32" or facts["precision"] != "float32"]
    field = {
        name: Contender(options.detectron2 if name == "detectron2" else sys.executable, folder, job, name)
        for name in names
    }
    for photo in range(options.photos):
        for contender in field.values():
            if contender.ready:
                contender.take_turn(photo)
    peaks = ", ".join(f"{peak:,.0f} in {precision}" for precision, peak in facts["peaks"].items())
    print(f"\n{facts['network']} {job}: {facts[job]:.0f} GFLOP, on {facts['hardware']}. GFLOP/s at peak: {peaks}")
    print("| | Seconds | Speed | Peak MB | Share of peak |\n|---|---|---|---|---|")
    for name, contender in field.items():
        contender.process.communicate()
        if not contender.ready:
            print(f"| {name} | Does not run |")
            continue
        pairs = zip(field[SHIPPED].turns, contender.turns, strict=True)
        ratio = statistics.median(shipped["seconds"] / own["seconds"] for shipped, own in pairs)
        seconds, last = statistics.median(turn["seconds"] for turn in contender.turns), contender.turns[-1]
        share = f"{facts[job] / seconds / peak:.0%}" if (peak := facts["peaks"].get(last["precision"])) else ""
        print(f"| {name} | {seconds:.3f} | {ratio:.2f}× | {last['megabytes']:,.0f} | {share} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--detectron2", metavar="PYTHON")
    parser.add_argument("--networks", nargs="+", default=NETWORKS, choices=NETWORKS)
    parser.add_argument("--jobs", nargs="+", default=JOBS, choices=JOBS)
    parser.add_argument("--only", nargs="+", choices=JOBS["prediction"], help=f"beside {SHIPPED}")
    parser.add_argument("--photos", type=int, default=5)
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    for network in options.networks:
        left_out = [*(() if network == NETWORKS[0] else ONLY_BESIDE_RESNET), *["detectron2"] * (not options.detectron2)]
        with tempfile.TemporaryDirectory() as scratch:
            # Not in this process, since a child starts with its parent's peak memory.
            arguments = scratch, network, options.data, str(options.photos), options.device
            subprocess.run([sys.executable, HERE / "networks.py", *arguments], check=True)
            for job in options.jobs:
                names = [n for n in JOBS[job] if n not in left_out and n in (SHIPPED, *(options.only or [n]))]
                race(Path(scratch), job, names, options)


if __name__ == "__main__":
    main()
