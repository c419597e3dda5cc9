"""Timing a call or a process, with its peak memory."""

import platform
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import torch

ROOT = Path(__file__).parents[1]
REPEAT_SECONDS, MAX_REPEATS = 6, 7


class Timing(NamedTuple):
    """`megabytes` is how far the memory of this process and its children rose."""

    seconds: float
    megabytes: float
    result: Any


class Row(NamedTuple):
    work: str
    ours: Timing
    peer: Timing | None = None
    remark: str = ""
    goal: str = ""  # On an H100.


def _resident(children: bool) -> int:
    total = 0
    for process in [psutil.Process(), *(psutil.Process().children(True) if children else [])]:
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def _once(call: Callable[[], Any]) -> tuple[float, Any]:
    start, result = time.perf_counter(), call()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start, result


def timed(call: Callable[[], Any], repeat: bool = True) -> Timing:
    """The first call is watched for memory. A quick one is repeated, and the best time counts."""
    sizes, done = [_resident(not repeat)], threading.Event()

    def watch() -> None:
        while not done.wait(0.01 if repeat else 0.2):
            sizes.append(_resident(not repeat))

    (watcher := threading.Thread(target=watch)).start()
    try:
        seconds, result = _once(call)
    finally:
        done.set()
        watcher.join()
    repeats = min(int(REPEAT_SECONDS / seconds), MAX_REPEATS) * repeat
    best = min([seconds, *(_once(call)[0] for _ in range(repeats))])
    return Timing(best, (max(sizes) - sizes[0]) / 1e6, result)


def fastest(timings: Iterable[Timing]) -> Timing:
    return min(timings, key=lambda timing: timing.seconds)


def timed_process(*arguments: object) -> Timing:
    """One run of Python in the checkout. The result is what it printed."""
    line = [sys.executable, *map(str, arguments)]
    return timed(lambda: subprocess.check_output(line, cwd=ROOT, text=True), repeat=False)


def hardware(device: torch.device) -> str:
    name = platform.processor() or platform.machine()
    with suppress(OSError, TypeError):
        name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    gpu = f", {torch.cuda.get_device_name(device)}" if device.type == "cuda" else ""
    return f"{name}, {torch.get_num_threads()} threads{gpu}; torch {torch.__version__}"
