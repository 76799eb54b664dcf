"""Checks that a run survives being killed, and that its memory stays bounded.

python benchmarks/resilience.py kill DATA     # SIGKILL at 20 points, resume, and compare the bits
python benchmarks/resilience.py nodes DATA    # two torchrun nodes on loopback; one is killed; both resume
python benchmarks/resilience.py memory        # a crowded image, a long run and a large dataset
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from PIL import Image
from safetensors.numpy import load_file

TRAIN = [sys.executable, "-m", "frcnn", "train"]
QUIET = {"stderr": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}


def small(work: Path, short_side: int) -> list[str]:
    """The fast preset on small images, so that many steps take little time."""
    (work / "small.toml").write_text(f"short_side = {short_side}\nroi_samples = 32")
    return ["--preset", "fast", "--config", str(work / "small.toml"), "--device", "cpu"]


def wait_for(path: Path, process: subprocess.Popen) -> None:
    while not path.exists():
        assert process.poll() is None, f"the run ended before {path.name} appeared"
        time.sleep(0.001)


def kill(data: Path, work: Path) -> None:
    """One run is killed again and again, each time a little further on, and must end as one that was left alone."""
    start = [*TRAIN, data, "--epochs", "12", "--train-split", "test", "--val-split", "val", *small(work, 96), "--out"]
    subprocess.run([*start, work / "alone"], check=True, **QUIET)
    log = [json.loads(line) for line in (work / "alone" / "metrics.jsonl").read_text().splitlines()]
    epoch_seconds = (log[-1]["seconds"] - log[0]["seconds"]) / (len(log) - 1)
    run, chance = work / "killed", random.Random(0)
    for number in range(20):
        for draft in run.glob(".*.draft"):
            draft.unlink()
        with subprocess.Popen([*TRAIN, "--resume", run] if number else [*start, run], **QUIET) as process:
            wait_for(run / ".state.pt.draft", process)  # each sitting starts with a save
            wait_for(run / "state.pt", process)
            if number % 4 != 1:
                time.sleep(chance.uniform(0.3, 1.6 * epoch_seconds) if number % 4 != 3 else 0.5 * epoch_seconds)
            if number % 4 == 3:
                wait_for(run / ".state.pt.draft", process)
            assert process.poll() is None
            process.kill()
        epochs = len((run / "metrics.jsonl").read_text().splitlines()) if (run / "metrics.jsonl").exists() else 0
        print(f"kill {number + 1}: after epoch {epochs}", *(f"during a save of {d.name}" for d in run.glob(".*.draft")))
    subprocess.run([*TRAIN, "--resume", run], check=True, **QUIET)
    alone, killed = (load_file(work / name / "model.safetensors") for name in ("alone", "killed"))
    again = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    print("same weights, bit for bit:", all(alone[name].tobytes() == killed[name].tobytes() for name in alone))
    print("same log:", [r | {"seconds": 0} for r in log] == [r | {"seconds": 0} for r in again])


def nodes(data: Path, work: Path) -> None:
    def launch(*arguments: object) -> list[subprocess.Popen]:
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes", "2", "--master-addr", "127.0.0.1"]
        command = ["-m", "frcnn", "train", *map(str, arguments)]
        environment = os.environ | {"OMP_NUM_THREADS": "1"}
        return [subprocess.Popen([*torchrun, "--node-rank", rank, *command], env=environment) for rank in "01"]

    run = work / "run"
    first, second = launch(data, "--epochs", 3, *small(work, 96), "--out", run)
    wait_for(run / "metrics.jsonl", first)
    time.sleep(2)
    for process in [*psutil.Process(second.pid).children(recursive=True), second]:
        process.kill()
    print("exit codes once a node is killed:", first.wait(), second.wait())
    print("exit codes of the resumed run:", *(node.wait() for node in launch("--resume", run)))


def memory(work: Path) -> None:
    def dataset(name: str, images: int, boxes: int, side: int) -> Path:
        folder, chance = work / name, np.random.default_rng(0)
        folder.mkdir()
        rows = ["filename,class,xmin,ymin,xmax,ymax"]
        for number in range(images):
            noise = Image.fromarray(chance.integers(256, size=(8, 8, 3), dtype=np.uint8))
            noise.resize((side, side)).save(folder / f"{number}.jpg")
            rows += [
                f"{number}.jpg,a,{x},{y},{x + 12},{y + 12}" for x, y in chance.integers(side - 12, size=(boxes, 2))
            ]
        (folder / "labels.csv").write_text("\n".join(rows))
        return folder

    def megabytes(*arguments: object) -> list[int]:
        """The highest resident memory in each fifth of the run."""
        readings = []
        with psutil.Popen([*TRAIN, *map(str, arguments), "--out", work / "run"], **QUIET) as process:
            while process.poll() is None:
                readings.append(process.memory_info().rss)
                time.sleep(0.01)
        assert process.returncode == 0
        shutil.rmtree(work / "run")
        return [int(part.max()) >> 20 for part in np.array_split(np.array(readings), 5)]

    for boxes in 5, 5000:
        options = "--preset", "fast", "--steps", 3, "--batch-size", 1, "--val-split", "none"
        print(f"one image with {boxes} boxes: {max(megabytes(dataset(f'b{boxes}', 1, boxes, 1024), *options))} MB")
    for images, steps in (3_754, 50), (37_540, 50), (100, 1500):
        used = megabytes(dataset(f"n{images}", images, 3, 96), "--steps", steps, *small(work, 64))
        print(f"{images} images, {steps} steps: {max(used)} MB; by fifths of the run: {used}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=("kill", "nodes", "memory"))
    parser.add_argument("data", type=Path, nargs="?")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        globals()[options.check](*([options.data] if options.data else []), Path(scratch))
