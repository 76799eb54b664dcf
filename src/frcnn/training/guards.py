"""What can cut a run short."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from frcnn.config import Config
from frcnn.errors import FrcnnError

OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc")  # torch's words for it


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Ctrl-C and SIGTERM set the event, so that the run can stop between steps. A second Ctrl-C acts at once."""
    requested = threading.Event()

    def request(number: int, _: object) -> None:
        if requested.is_set() and number == signal.SIGINT and not torch.distributed.is_torchelastic_launched():
            raise KeyboardInterrupt
        requested.set()

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, request) for number in numbers}
    try:
        yield requested
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def memory_advice(config: Config) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not any(words in str(error) for words in OUT_OF_MEMORY):
            raise
        raise FrcnnError(
            f"Out of memory. Lower --batch-size (now {config.batch_size}; --accumulate makes up for it), or lower "
            f"`short_side` (now {config.short_side}) or `roi_samples` (now {config.roi_samples}) with --config. "
            "Then start again, with --overwrite if the folder is the same."
        ) from error
