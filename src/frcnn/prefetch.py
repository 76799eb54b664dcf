"""Decoding images in threads, ahead of the model. Pillow releases the GIL, and threads work alike on every system."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

THREADS = min(8, max(1, (os.cpu_count() or 1) // 2))


def prefetched(load: Callable[[Item], Result], items: Iterable[Item]) -> Generator[Result, None, None]:
    """`map(load, items)`, in order, and only a few items ahead so that memory stays flat."""
    waiting: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(THREADS) as pool:
        for item in items:
            waiting.append(pool.submit(load, item))
            if len(waiting) > THREADS:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
