"""Fitting a fusion: its calls to the device, and inputs that could make it slow."""

from collections.abc import Iterator

import torch
from torch import Tensor

import fusion
from benchmarks.counting import operators
from benchmarks.harness import Row, Timing, timed
from benchmarks.inputs import Bench, gaussian_scores
from fusion.cli.build import build_model
from fusion.splits import halve
from fusion.tensors import permutation


def _trials(x: Tensor, genuine: Tensor) -> fusion.Trials:
    return fusion.Trials([f"s{i}" for i in range(x.shape[1])], x, genuine.char())


def _fit(bench: Bench, trials: fusion.Trials, *overrides: str) -> Timing:
    settings = bench.settings("fusion=one_step", *overrides)
    return timed(lambda: build_model(settings).fit(trials))


def self_tuned(bench: Bench) -> Iterator[Row]:
    if bench.data:
        scores = fusion.read_trials(bench.data / "scores/voxceleb1_o/all.csv.gz")
        name, dev = "voxceleb1_o", halve(scores, 0)[0].to(bench.device)
    else:
        name, dev = "synthetic scores", _trials(*gaussian_scores(12_000, [2] * 7, bench.device))
    fit = _fit(bench, dev)
    yield Row(f"One self-tuned step, {name}", fit, remark=operators(lambda: fit.result.fit(dev)))


def tied(bench: Bench) -> Iterator[Row]:
    x, genuine = gaussian_scores(50_000, [0.6, 1.7, 2.9], bench.device)
    kernels = {"monotone": [], "rbf": ["svm.kernel=rbf", "svm.C=1", "svm.gamma=null"]}
    for kernel, overrides in kernels.items():
        coarse, fine = (_fit(bench, _trials(own, genuine), *overrides) for own in (x.round(), x))
        work = f"One {kernel} step, 50,000 × 3 whole numbers"
        yield Row(work, coarse, fine, "the peer is ours on the unrounded scores")


def missing(bench: Bench) -> Iterator[Row]:
    x, genuine = gaussian_scores(20_000, [0.4] * 63, bench.device)
    lost = permutation(x.numel(), 0, x.device).view_as(x) < x.numel() // 100
    holed, complete = (
        _fit(bench, _trials(own, genuine)) for own in (x.masked_fill(lost, torch.nan), x)
    )
    work = "One step, 20,000 × 63 with 1% missing at random"
    yield Row(work, holed, complete, "the peer is ours on complete trials")


BENCHMARKS = [self_tuned, tied, missing]
