"""Where output goes, and how it gets there without harming what exists."""

import itertools
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from frcnn.errors import FrcnnError


def output_folder(out: str | Path | None, command: str, inputs: Iterable[Path] = ()) -> Path:
    """`out`, or else a new folder such as runs/train-3. Run from inside an input, that goes beside the input."""
    if out is not None:
        Path(out).mkdir(parents=True, exist_ok=True)
        return Path(out)
    around = [path.resolve() for path in inputs if Path.cwd().resolve().is_relative_to(path.resolve())]
    runs = min(around).parent / "runs" if around else Path("runs")
    for number in itertools.count(1):
        folder = runs / f"{command}-{number}"
        try:
            folder.mkdir(parents=True)
            break
        except FileExistsError:
            continue
    return folder


def refuse_existing(paths: Iterable[Path], overwrite: bool) -> None:
    for path in () if overwrite else paths:
        if path.exists():
            raise FrcnnError(f"{path} already exists. Choose another --out, or pass --overwrite to replace it.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write, which then replaces `path` in one step. A crash or a full disk leaves the old file whole."""
    draft = path.with_name(f".{path.name}.draft")
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
