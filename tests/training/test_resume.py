import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file

import frcnn
from frcnn import FrcnnError
from frcnn.training import folder as files
from frcnn.training.learner import Learner

EPOCHS = 3  # of 17 steps


def outcome(folder):
    log = [json.loads(line) | {"seconds": 0} for line in (Path(folder) / "metrics.jsonl").read_text().splitlines()]
    weights = load_file(Path(folder) / "model.safetensors")
    return log, {name: tensor.numpy().tobytes() for name, tensor in weights.items()}


@pytest.fixture(scope="module")
def left_alone(shapes, tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    frcnn.train(shapes, folder, epochs=EPOCHS, **tiny)
    return outcome(folder)


@pytest.fixture
def interrupted(shapes, tiny, before_step):
    """A run in ./run, on a copy of the data in ./data, stopped by Ctrl-C in its second epoch."""
    shutil.copytree(shapes, "data")
    before_step(20, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        frcnn.train("data", "run", epochs=EPOCHS, **tiny)


@pytest.mark.parametrize(("number", "step"), [(signal.SIGINT, 5), (signal.SIGTERM, 16), (signal.SIGINT, 49)])
def test_a_signal_saves_and_the_run_goes_on_to_the_same_bits(
    shapes, tiny, left_alone, before_step, capsys, number, step
):
    before_step(step, lambda: signal.raise_signal(number))
    with pytest.raises(KeyboardInterrupt):
        frcnn.train(shapes, "run", epochs=EPOCHS, **tiny)
    assert f'Stopped at step {step + 1}. Go on with: frcnn train --resume "run"' in capsys.readouterr().err
    assert frcnn.load("run").classes == ["blue", "red"]
    frcnn.train(resume="run")
    assert outcome("run") == left_alone


@pytest.mark.parametrize("sign", ["state.pt", "model.safetensors", ".state.pt.draft"])
def test_a_killed_run_goes_on_to_the_same_bits(shapes, tiny, left_alone, sign):
    """Killed as soon as a file appears: in the first epoch, between the model and the state, and during a save."""
    options = tiny | {"backbone": str(tiny["backbone"]), "epochs": EPOCHS}
    program = f"import frcnn; frcnn.train({str(shapes)!r}, 'run', **{options})"
    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not all(Path("run", name).exists() for name in ("state.pt", sign)):
            time.sleep(0.0005)
        process.kill()
    assert not files.read_state(Path("run"))[0].finished
    frcnn.train(resume="run")
    assert outcome("run") == left_alone


def test_a_timed_run_goes_on_with_the_time_and_schedule_that_it_had_left(shapes, tiny, before_step, monkeypatch):
    now, step = [0], Learner.step
    for module in "api", "training.budget", "training.loop":
        monkeypatch.setattr(f"frcnn.{module}.time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(Learner, "step", lambda *arguments: now.insert(0, now[0] + 5) or step(*arguments))
    before_step(10, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        frcnn.train(shapes, "run", minutes=3, **tiny)
    stopped = files.read_state(Path("run"))[0]
    now[0] += 1000
    frcnn.train(resume="run")
    ended = files.read_state(Path("run"))[0]
    assert 170 < ended.seconds <= 180
    assert stopped.step / ended.step == pytest.approx(stopped.progress, abs=0.05)


def test_moved_data_and_repeated_options_are_accepted(interrupted, tiny, left_alone):
    frcnn.train(Path("data").rename("moved"), resume="run", epochs=EPOCHS, **tiny)
    assert outcome("run") == left_alone


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epochs": 9}, "started with epochs = 3"),
        ({"minutes": 1}, "started without minutes"),
        ({"batch_size": 5}, "started with batch_size = 2"),
        ({"preset": "vgg16"}, "started with preset = fast"),
        ({"out": "other"}, "takes no --out"),
    ],
)
def test_conflicting_options_are_refused(interrupted, options, message):
    with pytest.raises(FrcnnError, match=message):
        frcnn.train(resume="run", **options)


def test_changed_labels_are_refused(interrupted):
    labels = Path("data/train/10.xml")
    labels.write_text(labels.read_text().replace("red", "blue"))
    with pytest.raises(FrcnnError, match="have changed since the run started"):
        frcnn.train(resume="run")


def test_a_second_run_in_one_folder_is_refused(interrupted, tiny):
    with files.locked(Path("run")):
        for options in {"resume": "run"}, {"data": "data", "out": "run", "overwrite": True, **tiny}:
            with pytest.raises(FrcnnError, match="Another run is training in run"):
                frcnn.train(**options)


def test_a_used_folder_is_refused_before_any_weights_are_fetched(trained, shapes, tiny):
    with pytest.raises(FrcnnError, match="--overwrite"):
        frcnn.train(shapes, trained, **tiny | {"backbone": "no_such_network"})


def test_finished_missing_and_damaged_runs(trained, capsys):
    shutil.copytree(trained, "run")
    assert frcnn.train(resume="run").classes == ["blue", "red"]
    assert "has finished" in capsys.readouterr().err and outcome("run") == outcome(trained)
    with pytest.raises(FrcnnError, match="no run to resume in nowhere"):
        frcnn.train(resume="nowhere")
    Path("run/state.pt").write_bytes(b"PK")
    with pytest.raises(FrcnnError, match=r"state\.pt is damaged"):
        frcnn.train(resume="run")


@pytest.mark.parametrize("name", [files.STATE, files.METRICS, "model.safetensors"])
def test_a_full_disk_leaves_the_earlier_files_whole(interrupted, left_alone, monkeypatch, name):
    before, sync = Path("run", name).read_bytes(), os.fsync

    def full(descriptor):
        if Path("run", f".{name}.draft").exists():
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(descriptor)

    with monkeypatch.context() as patch, pytest.raises(FrcnnError, match=f"{name}: No space left"):
        patch.setattr(os, "fsync", full)
        frcnn.train(resume="run")
    assert Path("run", name).read_bytes() == before and not list(Path("run").glob("*.draft"))
    frcnn.load("run")
    frcnn.train(resume="run")
    assert outcome("run") == left_alone


@pytest.mark.parametrize("optimizer", ["sgd", "muon"])
@pytest.mark.parametrize("fault", ["loss", "gradient"])
def test_a_step_that_is_not_finite_is_skipped_and_its_images_named(shapes, tiny, monkeypatch, capsys, optimizer, fault):
    step = Learner.step

    def spoiled(self, batches, number, progress):
        if number in (0, 3):
            before = torch.cat([weight.flatten() for weight in self.model.parameters()])
            if fault == "loss":
                hook = self.model.head.scores.register_forward_hook(lambda _, __, logits: logits * torch.nan)
            else:
                hook = self.model.head.scores.weight.register_hook(lambda gradient: gradient * torch.inf)
            losses = step(self, batches, number, progress)
            hook.remove()
            assert torch.equal(before, torch.cat([weight.flatten() for weight in self.model.parameters()]))
            return losses
        return step(self, batches, number, progress)

    monkeypatch.setattr(Learner, "step", spoiled)
    model = frcnn.train(shapes, steps=6, **tiny | {"config": tiny["config"] | {"optimizer": optimizer}}).model
    assert all(weight.isfinite().all() for weight in model.parameters())
    assert [line.count(".png") for line in capsys.readouterr().err.splitlines() if "not finite" in line] == [2, 2]


def test_a_run_that_stays_not_finite_stops_with_its_last_good_model(shapes, tiny, monkeypatch):
    step, good = Learner.step, []

    def spoiled(self, batches, number, progress):
        if number == 20:
            good.append(Path("run/model.safetensors").read_bytes())
            self.model.head.scores.weight.data.fill_(torch.nan)
        return step(self, batches, number, progress)

    monkeypatch.setattr(Learner, "step", spoiled)
    with pytest.raises(FrcnnError, match="20 steps in a row were not finite"):
        frcnn.train(
            shapes, "run", epochs=EPOCHS, val_split="none", **tiny | {"config": tiny["config"] | {"batch_size": 3}}
        )
    assert [Path("run/model.safetensors").read_bytes()] == good


def test_running_out_of_memory_says_what_to_lower(shapes, tiny, before_step):
    before_step(1, lambda: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(FrcnnError, match=r"Out of memory\. Lower --batch-size \(now 2"):
        frcnn.train(shapes, steps=3, **tiny)
