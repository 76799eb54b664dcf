"""Messages and progress. They go to standard error, which leaves standard output to results."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

LOG_EVERY = 30  # seconds between progress lines, where there is no terminal to redraw


def say(message: object, by_all: bool = False) -> None:
    """Under torchrun only the first process speaks, unless the news is each one's own."""
    if by_all or _is_first_process():
        print(message, file=sys.stderr, flush=True)


def _is_first_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


@contextmanager
def progress_bar() -> Iterator[Callable[[float, float, str], None]]:
    """Gives a function to call with the share that is done, the seconds left, and a line of detail."""
    console, last = Console(stderr=True, quiet=not _is_first_process()), time.monotonic()

    def show(done: float, seconds_left: float, detail: str) -> None:
        nonlocal last
        if time.monotonic() - last < (0.1 if console.is_terminal else LOG_EVERY):
            return
        last = time.monotonic()
        line = f"{done:4.0%}  {int(seconds_left) // 60}:{int(seconds_left) % 60:02} left  {detail}"
        if console.is_terminal:
            live.update(Group(Text(line), ProgressBar(1, done)), refresh=True)
        else:
            say(line)

    live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=sys.stdout.isatty())
    if console.is_terminal:
        live.start()
    try:
        yield show
    finally:
        live.stop()


def tracked[Item](items: Iterable[Item], total: int) -> Iterator[Item]:
    """The items, one for each image, with a progress bar. The total may be a guess, or 0 where there is none."""
    began = time.monotonic()
    with progress_bar() as show:
        for done, item in enumerate(items, 1):
            yield item
            most = max(total, done)
            show(done / most, (time.monotonic() - began) * (most / done - 1), f"{done:,} of {most:,} images")
