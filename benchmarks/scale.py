"""Growth with the input, and throughput at the sizes that a GPU is for."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import soundfile
import torch

import fusion
from benchmarks.counting import operators
from benchmarks.harness import Row, timed
from benchmarks.inputs import Bench, gaussian_scores
from benchmarks.parts import signals
from benchmarks.programs import run
from fusion.cli.build import build_matchers, build_model
from fusion.datasets.sample import Sample
from fusion.datasets.synthetic import write_synthetic
from fusion.frontends.speech import SpeechFrontEnd
from fusion.io.cache import Cache
from fusion.matchers.face.matcher import FaceMatcher
from fusion.matchers.prosody.features import FEATURES
from fusion.training.features import FeatureStore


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
    # One short recording in a loop has so few vowels that it may be refused as music.
    takes = sorted((bench.scratch / "corpus80/voice/p000").glob("*.wav"))
    voice = np.concatenate([soundfile.read(take)[0] for take in takes])

    def enrol(seconds: int) -> Any:
        soundfile.write(path := bench.scratch / "long.wav", np.resize(voice, 8000 * seconds), 8000)
        return timed(lambda: system.enrol(voice=path))

    yield tenfold("Enrolling a one-hour recording", enrol, 360)


def _tenths(bench: Bench) -> int:
    """A CPU gets a tenth of the work."""
    return 10 if bench.device.type == "cuda" else 1


def long_recordings(bench: Bench) -> Iterator[Row]:
    tenths, matchers = _tenths(bench), build_matchers(bench.settings("experiment=paper"))
    del matchers["face"]
    voice = np.resize(torch.cat(signals(bench, "voice", 100)).cpu().numpy(), 150 * 8000)
    samples = [Sample(bench.scratch / f"long{i}.wav", "voice") for i in range(16 * tenths)]
    for sample in samples:
        soundfile.write(sample.path, voice, 8000)
    front_ends, cache = {"voice": SpeechFrontEnd()}, Cache(bench.scratch / "long")
    store = FeatureStore(front_ends, matchers, cache, bench.device)
    extraction = timed(lambda: store.prepare(samples), repeat=False)
    yield Row(
        f"From {len(samples)} WAV files of 2.5 minutes to cached features",
        extraction,
        remark=f"{150 * len(samples) / extraction.seconds:,.0f} × real time",
    )

    frames = [store.reader("spectral")(samples[0])]
    spectral = matchers["spectral"].fit(frames, [0])
    templates = [spectral.enrol([frames[0][i:]]) for i in range(150)]
    yield Row(
        f"GMM scores, {4650 * tenths:,} trials of 2.5 minutes",
        timed(lambda: [spectral(frames, templates) for _ in range(31 * tenths)]),
        remark=f"{operators(lambda: spectral(frames, templates))} a probe",
        goal="46,500 in 1 s",
    )


def throughput(bench: Bench) -> Iterator[Row]:
    scale = _tenths(bench)
    faces = torch.cat(FaceMatcher(fusion.NMF()).extract(signals(bench, "face", 400)))

    def factorise() -> Any:
        return fusion.NMF().fit(faces)

    yield Row(f"NMF, {len(faces)} faces", timed(factorise), remark=operators(factorise))

    x, genuine = gaussian_scores(100_000 * scale, [2, 2.5, 4], bench.device)

    def fit() -> Any:
        return fusion.KernelSVM().fit(x, genuine)

    yield Row(
        f"SVM fit, {len(x):,} × 3", timed(fit), remark=operators(fit), goal="a million in 1 s"
    )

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


BENCHMARKS = [growth, long_recordings, throughput]
