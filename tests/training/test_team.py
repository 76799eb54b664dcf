import json
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

import frcnn
from frcnn.training.folder import read_state


@pytest.fixture
def node(monkeypatch):
    """Starts one of two machines' share of a run, as torchrun would, each in a folder of its own."""
    processes = []

    def start(rank, port, *arguments):
        Path(f"node{rank}").mkdir(exist_ok=True)
        team = {"RANK": rank, "LOCAL_RANK": 0, "WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
        with monkeypatch.context() as patch:
            for name, value in (team | {"OMP_NUM_THREADS": 1}).items():
                patch.setenv(name, str(value))
            command = [sys.executable, "-m", "frcnn", "train", *map(str, arguments)]
            processes.append(subprocess.Popen(command, cwd=f"node{rank}", stderr=subprocess.PIPE, text=True))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_two_machines_train_one_model_and_resume_after_one_is_killed(node, shapes, tiny, tmp_path):
    """With one image a batch, some steps give a process nothing but an empty image."""
    (tmp_path / "tiny.json").write_text(json.dumps(tiny["config"] | {"batch_size": 1}))
    options = "--preset", "fast", "--config", tmp_path / "tiny.json", "--backbone", tiny["backbone"], "--device", "cpu"
    port, run = free_port(), Path("node0/run")
    first, second = (node(rank, port, shapes, "--out", "run", "--epochs", 14, *options) for rank in (0, 1))
    while first.poll() is None and not (run / "metrics.jsonl").exists():
        time.sleep(0.01)
    second.kill()
    assert first.wait(120) == 1 and not read_state(run)[0].finished
    assert "Traceback" not in first.stderr.read()
    with pytest.raises(frcnn.FrcnnError, match="started with 2 processes"):
        frcnn.train(resume=run)

    port = free_port()
    nodes = [node(rank, port, "--resume", "run") for rank in (0, 1)]
    said = [process.communicate(timeout=240)[1] for process in nodes]
    assert [process.returncode for process in nodes] == [0, 0], said
    assert "Epoch" in said[0] and "Epoch" not in said[1] and not list(Path("node1").iterdir())
    log = read_state(run)[0].log
    assert [(record["step"], record["validation_images"]) for record in log] == [(17 * n, 6) for n in range(1, 15)]
    detector = frcnn.load(run, "cpu")
    assert frcnn.evaluate(detector, shapes).headline == pytest.approx(max(record["AP"] for record in log), abs=0.01)
    assert frcnn.evaluate(detector, shapes, "test").summary["AP50"] > 0.85
