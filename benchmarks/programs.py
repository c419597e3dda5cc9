"""Whole processes of train.py and evaluate.py."""

import json
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import polars as pl
import soundfile
from joblib import cpu_count

from benchmarks import peer_sweep
from benchmarks.harness import Row, Timing, timed, timed_process
from benchmarks.inputs import Bench, dataset_of, write_scores
from fusion.splits import make_folds


def run(bench: Bench, program: str, output: str, *arguments: str, cache: str = "cache") -> Timing:
    places = f"output={bench.scratch / output}", f"cache={bench.scratch / cache}"
    return timed_process(f"{program}.py", *arguments, *places, f"device={bench.device}")


def eers(bench: Bench, output: str, names: str = "spectral prosody face fused") -> str:
    measures = json.loads((bench.scratch / output / "metrics.json").read_text())["eval"]
    return " ".join(f"{100 * measures[name]['eer']:.2f}" for name in names.split())


def as_wav(corpus: Path, copy: Path) -> Path:
    """A copy of the corpus with 16-bit WAV files in the place of Opus."""
    for path in filter(Path.is_file, corpus.rglob("*")):
        (target := copy / path.relative_to(corpus)).parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".opus":
            soundfile.write(target.with_suffix(".wav"), *soundfile.read(path))
        else:
            shutil.copyfile(path, target)
    manifest = copy / "samples.csv"
    manifest.write_text(manifest.read_text("utf-8").replace(".opus,", ".wav,"), "utf-8")
    return copy


def recipe(bench: Bench) -> Iterator[Row]:
    def train(*arguments: str, cache: str = "paper") -> Timing:
        return run(bench, "train", "run", *bench.on_corpus, *arguments, cache=f"cold-{cache}")

    def beside_peer(work: str, corpus: Path, cache: str) -> Row:
        ours = train("experiment=paper", f"data.root={corpus}", cache=cache)
        peer = timed_process("benchmarks/peer_recipe.py", corpus)
        check = f"spectral, prosody, face, fused EER % {eers(bench, 'run')} / {peer.result.strip()}"
        return Row(work, ours, peer, check)

    if bench.data:  # The synthetic corpus is WAV already.
        wav = as_wav(bench.corpus, bench.scratch / "wav")
        yield beside_peer("experiment=paper on WAV files, cold cache", wav, "wav")
    yield beside_peer("experiment=paper, cold cache", bench.corpus, "paper")
    yield Row("The same, cached", train("experiment=paper"))
    yield Row(
        "The same, without intervals and report",
        train("experiment=paper", "bootstrap=0", "report=false"),
    )
    yield Row("experiment=tables, cached", train("experiment=tables"))
    yield Row("Defaults, cold cache", train(cache="defaults"))
    yield Row("Defaults, another topology", train("fusion=three_step", cache="defaults"))
    model = f"model={bench.scratch / 'run'}"
    yield Row(
        "evaluate.py on the corpus, cold cache",
        run(bench, "evaluate", "out", model, cache="cold-eval"),
    )


def cached(bench: Bench) -> Iterator[Row]:
    def train() -> Timing:
        return run(bench, "train", "run", *bench.on_corpus)

    train()
    quiet, start = train(), timed_process("-c", "import torch")
    remark = f"{quiet.seconds / start.seconds:.1f} × import torch"
    yield Row("Defaults, cached", quiet, remark=remark)
    with ExitStack() as stack:
        for _ in range(cpu_count()):
            spinning = subprocess.Popen([sys.executable, "-c", "while True: pass"])
            stack.callback(stack.enter_context(spinning).kill)
        busy = train()
    remark = f"{busy.seconds / quiet.seconds:.1f} × the quiet time"
    yield Row("The same, beside as many busy processes as cores", busy, remark=remark)


def small(bench: Bench) -> Iterator[Row]:
    yield Row("train.py --help", timed_process("train.py", "--help"))
    yield Row(
        "train.py on the synthetic corpus, first use", run(bench, "train", "run", cache="new")
    )
    write_scores(path := bench.scratch / "small.csv", 2000)
    yield Row(
        "train.py, 2,000 × 11 synthetic scores", run(bench, "train", "run", f"data.dev={path}")
    )
    yield Row(
        "evaluate.py, the same without a model", run(bench, "evaluate", "out", f"data.eval={path}")
    )


def large(bench: Bench) -> Iterator[Row]:
    write_scores(dev := bench.scratch / "dev.csv", 1_000_000)
    write_scores(test := bench.scratch / "eval.csv", 10_000_000, seed=1)
    yield Row(
        "train.py, 1 million × 11 synthetic scores", run(bench, "train", "large", f"data.dev={dev}")
    )
    timing = run(bench, "evaluate", "out", f"model={bench.scratch / 'large'}", f"data.eval={test}")
    yield Row(
        "evaluate.py, 10 million × 11 synthetic scores",
        timing,
        remark=f"EER {eers(bench, 'out', 'fused')}%",
    )


def sweep(bench: Bench) -> Iterator[Row]:
    base = *bench.on_corpus, "experiment=paper"
    dev = dataset_of(bench, *base).splits["dev"].to("cpu")
    axes = {
        "fusion": peer_sweep.TOPOLOGIES,
        "normalizer": peer_sweep.NORMALIZERS,
        "f1.C": peer_sweep.FIRST_COSTS,
        "f2.C": peer_sweep.SECOND_COSTS,
    }
    grid = [f"{name}={','.join(map(str, values))}" for name, values in axes.items()]
    ours, folds = run(bench, "train", "sweep", "-m", *base, *grid), make_folds(dev, 0)
    arrays = [own.numpy() for own in (dev.scores, dev.genuine, folds.training, folds.held_out)]
    peer = timed(lambda: peer_sweep.best_eer(*arrays), repeat=False)
    best = pl.read_csv(bench.scratch / "sweep/leaderboard.csv")["dev_eer"][0]
    yield Row(
        "48-job sweep, cached scores", ours, peer, f"best dev EER {best:.2%} / {peer.result:.2%}"
    )


BENCHMARKS = [recipe, cached, small, large, sweep]
