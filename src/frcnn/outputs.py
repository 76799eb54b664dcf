"""Where output goes, and how it gets there without harming what exists."""

import itertools
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from frcnn.errors import FrcnnError

REPORT = "report.html"


def output_folder(out: str | Path | None, command: str, inputs: Iterable[Path] = ()) -> Path:
    """`out`, or else a new folder such as runs/train-3. Run from inside an input, that goes beside the input."""
    if out is not None:
        Path(out).mkdir(parents=True, exist_ok=True)
        return Path(out)
    around = [path.resolve() for path in inputs if Path.cwd().resolve().is_relative_to(path.resolve())]
    runs = min(around).parent / "runs" if around else Path("runs")
    runs.mkdir(exist_ok=True)
    for number in itertools.count(1):
        folder = runs / f"{command}-{number}"
        try:
            folder.mkdir()
            break
        except FileExistsError:
            continue
    return folder


@contextmanager
def output_folder_if_used(out: str | Path | None, command: str, inputs: Iterable[Path] = ()) -> Iterator[Path]:
    """A new folder is removed again if nothing was written to it."""
    folder = output_folder(out, command, inputs)
    try:
        yield folder
    finally:
        if out is None and not any(folder.iterdir()):
            folder.rmdir()


def refuse_existing(paths: Iterable[Path], overwrite: bool, hint: str = "") -> None:
    for path in () if overwrite else paths:
        if path.exists():
            raise FrcnnError(f"{path} already exists. Choose another --out, or pass --overwrite to replace it.{hint}")


def write_safely(path: Path, write: Callable[[BinaryIO], object]) -> None:
    """Write a draft, which then replaces `path` in one step. A crash or a full disk leaves the old file whole."""
    draft = path.with_name(f".{path.name}.draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        for patience in (0.1, 0.5, 2, 5, None):
            try:
                draft.replace(path)
                break
            except PermissionError:  # on Windows, while another program reads the old file
                if patience is None:
                    raise
                time.sleep(patience)
    except OSError as error:
        raise FrcnnError(f"Could not write {path}: {error.strerror}. What was there before is unharmed.") from error
    finally:
        draft.unlink(missing_ok=True)
