"""Growth with the input, and throughput at the sizes that a GPU is for."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import soundfile
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import fusion
from benchmarks.harness import Row, timed
from benchmarks.inputs import Bench, gaussian_scores
from benchmarks.parts import signals
from benchmarks.programs import run
from fusion.cli.build import build_matchers, build_model
from fusion.datasets.synthetic import write_synthetic
from fusion.frontends.speech import Recording, SpeechFrontEnd
from fusion.matchers.base import extract
from fusion.matchers.prosody.features import FEATURES

#: Operators that make the host wait for the device, since it needs their result or its size.
WAITING = ("_local_scalar_dense", "nonzero", "unique", "masked_select", "bincount", "equal")


class Counter(TorchDispatchMode):
    calls = waits = 0

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        masked = operator.__name__.startswith("index.") and any(
            i is not None and i.dtype == torch.bool for i in args[1]
        )
        self.calls += not operator.is_view
        self.waits += masked or any(name in operator.__name__ for name in WAITING)
        return operator(*args, **(kwargs or {}))


def operators(call: Callable[[], Any]) -> str:
    """The operator calls and host waits of a call, in blocks as large as a GPU's."""
    usual, fusion.tensors.CPU_BLOCK_BYTES = fusion.tensors.CPU_BLOCK_BYTES, 2**30
    with Counter() as counter:
        call()
    fusion.tensors.CPU_BLOCK_BYTES = usual
    return f"{counter.calls:,} operators and {counter.waits:,} waits"


def growth(bench: Bench) -> Iterator[Row]:
    def tenfold(work: str, call: Callable[[int], Any], size: int) -> Row:
        small, large = call(size), call(10 * size)
        return Row(
            work,
            large,
            remark=f"a tenth: {small.seconds:.3g} s, {small.megabytes:.0f} MB",
        )

    def fit(gaps: list[float]) -> Callable[[int], Any]:
        def of_size(size: int) -> Any:
            x, genuine = gaussian_scores(size, gaps, bench.device)
            return timed(lambda: fusion.KernelSVM().fit((x - x.mean(0)) / x.std(0), genuine))

        return of_size

    def corpus(subjects: int) -> Any:
        write_synthetic(root := bench.scratch / f"corpus{subjects}", subjects)
        return run(bench, "train", "run", f"data.root={root}")

    yield tenfold("SVM fit, 1 million × 3", fit([2, 2.5, 4]), 100_000)
    yield tenfold("SVM fit, 1 million × 11", fit([0.7] * 9 + [2.5, 4]), 100_000)
    yield tenfold("train.py, 800 people, 7,200 recordings and images", corpus, 80)

    system = fusion.load(bench.scratch / "run", bench.device)
    voice, _ = soundfile.read(next((bench.scratch / "corpus80").rglob("*.wav")))

    def enrol(seconds: int) -> Any:
        soundfile.write(path := bench.scratch / "long.wav", np.resize(voice, 8000 * seconds), 8000)
        return timed(lambda: system.enrol(voice=path))

    yield tenfold("Enrolling a one-hour recording", enrol, 360)


def throughput(bench: Bench) -> Iterator[Row]:
    """A CPU gets a tenth of the work."""
    scale, settings = 10 if bench.device.type == "cuda" else 1, bench.settings("experiment=paper")
    matchers = {name: m for name, m in build_matchers(settings).items() if name != "face"}
    voice = torch.cat(signals(bench, "voice", 100))[: 150 * 8000]
    batch = [Recording(voice[None], 8000)] * 8 * scale
    found = timed(lambda: extract(SpeechFrontEnd(), matchers, batch))
    speed = f"{150 * len(batch) / found.seconds:,.0f} × real time"
    yield Row(
        "Pitch, prosodic and spectral features",
        found,
        remark=f"{speed}; {operators(lambda: extract(SpeechFrontEnd(), matchers, batch))}",
    )

    spectral = matchers["spectral"].fit(frames := found.result["spectral"][:1], [0])
    templates = [spectral.enrol([frames[0][i:]]) for i in range(150)]
    scoring = timed(lambda: [spectral(frames, templates) for _ in range(31 * scale)])
    work = f"GMM scores, {4650 * scale:,} trials of 2.5 minutes"
    yield Row(work, scoring, remark=f"{operators(lambda: spectral(frames, templates))} a batch")

    x, genuine = gaussian_scores(100_000 * scale, [2, 2.5, 4], bench.device)

    def fit() -> Any:
        return fusion.KernelSVM().fit(x, genuine)

    yield Row(f"SVM fit, {len(x):,} × 3", timed(fit), remark=operators(fit))

    names = ["spectral", *(f"prosody.{name}" for name in FEATURES), "face"]
    x, genuine = gaussian_scores(1_000_000 * scale, [2.5, *[0.7] * 9, 4], bench.device)
    model = build_model(bench.settings()).fit(fusion.Trials(names, x[:20_000], genuine[:20_000]))
    fusing = timed(lambda: model(x))
    speed = f"{len(x) / fusing.seconds / 1e6:.1f} million trials a second"
    yield Row(
        f"Fusing {len(x):,} trials through two_step_B",
        fusing,
        remark=f"{speed}; {operators(lambda: model(x))}",
    )


BENCHMARKS = [growth, throughput]
