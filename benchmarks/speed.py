"""Each part beside its peers, on the same input in the same run."""

import tempfile
import warnings
from pathlib import Path

import torch

from benchmarks import fitting, pairs, parts, programs, scale, service, workloads
from benchmarks.harness import Row, hardware
from benchmarks.inputs import Bench, parser_for
from fusion.report.grid import Grid
from fusion.tensors import choose_device

MODULES = parts, programs, scale, pairs, service, fitting, workloads
BENCHMARKS = {own.__name__: own for module in MODULES for own in module.BENCHMARKS}


def cells(row: Row) -> list[str]:
    ours, peer = row.ours, row.peer
    times = [f"{peer.seconds:.3g}", f"{peer.seconds / ours.seconds:.1f}"] if peer else ["", ""]
    memory = " / ".join(f"{side.megabytes:.0f}" for side in (ours, peer) if side)
    return [row.work, f"{ours.seconds:.3g}", *times, memory, row.remark]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(BENCHMARKS)} (default: all)")
    arguments, rows = parser.parse_args(), []
    if unknown := set(arguments.names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark named {unknown.pop()}")
    warnings.filterwarnings("ignore", module="sklearn")
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        bench = Bench(arguments.data, Path(scratch), choose_device(arguments.device))
        for name in arguments.names or BENCHMARKS:
            for row in BENCHMARKS[name](bench):
                rows.append(cells(row))
                print(*rows[-1], sep=" | ", flush=True)
    header = ["Work", "Ours, s", "Peer, s", "Ratio", "Peak MB", "Check (ours / peer)"]
    print(f"\n{Grid(f'{bench.label} on {hardware(bench.device)}', header, rows).markdown()}")


if __name__ == "__main__":
    main()
