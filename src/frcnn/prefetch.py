"""Decoding images in threads, ahead of the model. Pillow releases the GIL, and threads work alike on every system."""

import math
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

THREADS = min(8, max(1, (os.process_cpu_count() or 1) // 2))
MOST_PIXELS = 100_000_000  # in the images that are loaded ahead


def prefetched[Item, Result](
    load: Callable[[Item], Result], items: Iterable[Item], size: Callable[[Result], Iterable[int]] = lambda _: ()
) -> Generator[Result]:
    """`map(load, items)`, in order, a few items ahead: fewer, or none, where the last result's `size` was large."""
    waiting: deque[Future[Result]] = deque()
    ahead = 0
    with ThreadPoolExecutor(THREADS) as pool:
        for item in items:
            waiting.append(pool.submit(load, item))
            while len(waiting) > ahead:
                result = waiting.popleft().result()
                ahead = min(THREADS, MOST_PIXELS // (math.prod(size(result)) + 1))
                yield result
        while waiting:
            yield waiting.popleft().result()
