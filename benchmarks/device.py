"""Run the tests and the benchmarks of one device, and print the table for docs/performance.md."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import polars as pl
import torch

from benchmarks import scale
from benchmarks.harness import ROOT, Row, hardware
from benchmarks.inputs import Bench, parser_for
from benchmarks.programs import run
from fusion.errors import InputError
from fusion.report.grid import Grid
from fusion.tensors import choose_device


def tests_pass(device: torch.device, paths: list[str]) -> bool:
    """Those that take the `device` fixture, in one process so that they share no GPU."""
    line = [sys.executable, "-m", "pytest", "-n0", "-k", device.type, *paths]
    return subprocess.run(line, cwd=ROOT).returncode == 0


def repeated_run(bench: Bench) -> Iterator[Row]:
    timings, scores = [], []
    for name in ("first", "second"):
        timings.append(run(bench, "train", name, *bench.on_corpus, cache=f"cold-{name}"))
        table = pl.read_csv(bench.scratch / name / "scores.csv", infer_schema_length=None)
        scores.append(table["fused"])
    difference = (scores[0] - scores[1]).abs().max()
    remark = f"a second run's likelihood ratios differ by at most {difference:.2g}"
    yield Row("train.py with the defaults, cold cache", timings[1], remark=remark)


BENCHMARKS = [scale.long_recordings, scale.throughput, repeated_run]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("tests", nargs="*", help="some files or folders of tests (default: all)")
    parser.set_defaults(device="cuda")
    arguments, rows = parser.parse_args(), []
    if arguments.device not in ("cpu", "cuda"):
        parser.error("--device must be cpu or cuda; choose a GPU with CUDA_VISIBLE_DEVICES")
    try:
        device = choose_device(arguments.device)
    except InputError as error:
        parser.error(str(error))
    passed = tests_pass(device, arguments.tests)
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        bench = Bench(arguments.data, Path(scratch), device)
        for benchmark in BENCHMARKS:
            for row in benchmark(bench):
                rows.append([row.work, f"{row.ours.seconds:.3g}", row.goal, row.remark])
                print(*rows[-1], sep=" | ", flush=True)
    header = ["Work", "Seconds", "Goal on an H100", "Check"]
    note = f"The tests on {device.type} {'passed' if passed else 'FAILED'}."
    print(f"\n{Grid(f'{bench.label} on {hardware(device)}', header, rows, note).markdown()}")
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
