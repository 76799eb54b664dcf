"""A run's folder: the best model, the log, and the state to resume from."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import filelock
import msgspec
import torch

from frcnn.errors import FrcnnError
from frcnn.outputs import REPORT, write_safely
from frcnn.training.plan import Plan
from frcnn.weights import model_file

FORMAT = 1
STATE = "state.pt"
METRICS = "metrics.jsonl"
FILES = (model_file.NAME, STATE, METRICS, REPORT)


class State(msgspec.Struct, kw_only=True):
    """With the learner's tensors, all that a run needs to go on. Batches and random numbers follow from `step`."""

    plan: Plan
    header: model_file.Header
    digest: str  # of the data
    processes: int
    step: int = 0
    seconds: float = 0  # spent so far, start-up included
    progress: float = 0
    log: list[dict[str, float]] = []  # one record for each validation
    losses: list[list[float]] = []  # of the steps since the last one
    finished: bool = False


def write_state(folder: Path, state: State, tensors: dict[str, Any]) -> None:
    saved = {"format": FORMAT, "state": msgspec.json.encode(state).decode(), "tensors": tensors}
    write_safely(folder / STATE, lambda file: _save(saved, file))


def _save(saved: dict[str, Any], file: BinaryIO) -> None:
    try:
        torch.save(saved, file)
    except RuntimeError as error:  # torch hides the OSError of a full disk behind one of its own
        raise error.__context__ if isinstance(error.__context__, OSError) else error from None


def read_state(folder: Path) -> tuple[State, dict[str, Any]]:
    try:
        saved = torch.load(folder / STATE, map_location="cpu", weights_only=True)
        if saved["format"] > FORMAT:
            raise FrcnnError(f"{folder} was written by a newer frcnn. Upgrade to resume it.")
        return msgspec.json.decode(saved["state"], type=State), saved["tensors"]
    except FrcnnError:
        raise
    except Exception as error:  # a damaged archive can raise almost anything
        raise FrcnnError(f"{folder / STATE} is damaged. Go on from the run's model with --init {folder}.") from error


def write_log(folder: Path, state: State) -> None:
    """The whole log, so that a record made just before a crash is not there twice after resuming."""
    write_safely(folder / METRICS, lambda file: file.write(msgspec.json.Encoder().encode_lines(state.log)))
    if state.plan.tensorboard:
        from torch.utils.tensorboard import SummaryWriter

        with SummaryWriter(str(folder / "tensorboard")) as writer:
            for name, value in state.log[-1].items():
                writer.add_scalar(name, value, state.step)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system drops the lock when its process ends, however that happens."""
    lock = filelock.FileLock(folder / ".lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise FrcnnError(f"Another run is training in {folder}. Wait for it, or choose another --out.") from None
    try:
        yield
    finally:
        lock.release()
