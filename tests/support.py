"""Seeded synthetic inputs."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import torch
from omegaconf import OmegaConf

import fusion
from fusion.cli.build import build_matchers
from fusion.cli.config import CONF, plain
from fusion.io.cache import Cache
from fusion.training.dataset import Workspace, training_dataset

ROOT = Path(__file__).parents[1]


def tensor(values, device="cpu"):
    return torch.from_numpy(np.array(values)).to(device)


def score_table(people=20, probes=6, seed=0, gaps=None):
    """Every probe against every claim. Genuine scores are higher by each system's gap."""
    random = np.random.default_rng(seed)
    subject, probe, claim = np.indices((people, probes, people)).reshape(3, -1)
    ids = {"claim": claim, "subject": subject, "probe": subject * probes + probe}
    columns = {
        name: [f"{name == 'probe' and 'u' or 'p'}{seed}-{n}" for n in v] for name, v in ids.items()
    }
    for name, gap in (gaps or {"a": 2.5, "b": 2.0, "c": 1.0}).items():
        columns[name] = random.normal(size=len(claim)) + gap * (claim == subject)
    return pl.DataFrame(columns)


def as_trials(table, device="cpu"):
    scores, ids = table.select(pl.col(pl.Float64)), table.select(pl.col(pl.String))
    labels = tensor((table["claim"] == table["subject"]).cast(pl.Int8), device)
    return fusion.Trials(scores.columns, tensor(scores.to_numpy(), device), labels, ids)


def two_classes(genuine=400, impostor=1200, inputs=3, gap=2.0, seed=0):
    labels = np.arange(genuine + impostor) < genuine
    return np.random.default_rng(seed).normal(size=(len(labels), inputs)) + gap * labels[
        :, None
    ], labels


FUSERS = {
    "monotone": lambda: fusion.KernelSVM("auto", "monotone", "auto", balanced=True),
    "rbf": lambda: fusion.KernelSVM(balanced=True, max_centres=128),
    "poly": lambda: fusion.KernelSVM(kernel="poly", balanced=True),
    "linear": lambda: fusion.KernelSVM(kernel="linear", balanced=True),
    "weighting": lambda: fusion.MatcherWeighting(),
    "mixture": lambda: fusion.MixtureFusion(),
    "logistic": lambda: fusion.LogisticFusion(),
}
NORMALIZERS = ["ZScore", "HistogramEqualizer", "ImpostorEqualizer"]


def one_step(fuser="monotone", normalizer="ZScore", **settings):
    step = fusion.Step("fused", ["*"], getattr(fusion, normalizer)(), FUSERS[fuser]())
    return fusion.FusionModel([step], **settings)


def fitted(x, labels, *choices, device="cpu"):
    names = [f"s{i}" for i in range(x.shape[1])]
    trials = fusion.Trials(names, tensor(x, device), tensor(labels, device).char())
    return one_step(*choices).fit(trials)


def corpus_dataset(source, cache, names=("spectral", "prosody", "face"), changes=(), **options):
    """What a run with these of the configured matchers trains and tests on."""
    files = (OmegaConf.load(CONF / f"matchers/{name}.yaml") for name in names)
    configured = OmegaConf.merge(*files, OmegaConf.from_dotlist(list(changes)))
    matchers = build_matchers(plain(OmegaConf.create({"seed": 0, "matchers": configured})))
    workspace = Workspace(Cache(cache), torch.device("cpu"), 0)
    return training_dataset(source, matchers, workspace, ("dev", "eval"), "unseen", **options)


def voiced(f0, seconds=1.0, rate=8000):
    """Five harmonics of a constant pitch, or of one that has a value for each sample."""
    phase = 2 * np.pi * np.cumsum(np.broadcast_to(f0, round(seconds * rate))) / rate
    return (0.2 * sum(np.sin(k * phase) / k for k in range(1, 6))).astype(np.float32)


def command(program, *arguments):
    return [sys.executable, str(ROOT / f"{program}.py"), *map(str, arguments)]


def run_process(line, cwd, **options):
    done = subprocess.run(line, cwd=cwd, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
