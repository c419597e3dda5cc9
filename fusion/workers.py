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


def side_by_side(function: Callable, items: Iterable[Any], device: torch.device) -> list[Any]:
    """function(item) for each item, with a core for each where the device is a CPU.

    It is for work made of operators that are too small to share among cores themselves.
    """
    items = list(items)

    if device.type != "cpu" or min(len(items), worker_count()) < 2:
        return [function(item) for item in items]
    with_gradients = torch.is_grad_enabled()  # Each thread has its own setting.

    def call(item: Any) -> Any:
        with torch.set_grad_enabled(with_gradients):
            return function(item)

    with in_threads(call, items) as results:
        return list(results)
