"""Threads that each do whole pieces of work on one core."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import torch

MAX_WORKERS = 16
AHEAD = 4  # Results for each thread that may wait to be taken, which bounds their memory.


def worker_count() -> int:
    return min(torch.get_num_threads(), MAX_WORKERS)


@contextmanager
def in_threads(function: Callable, items: Iterable[Any]) -> Iterator[Iterator[Any]]:
    """The results in order. PyTorch's own threads would wait for each other whenever a decoder
    held a core, which doubles the time."""

    def results() -> Iterator[Any]:
        pending: deque[Future] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > AHEAD * count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    usual, count = torch.get_num_threads(), worker_count()
    pool = ThreadPoolExecutor(count, initializer=torch.set_num_threads, initargs=(1,))
    try:
        yield results()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(usual)
