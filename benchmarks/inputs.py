"""Settings, datasets and corpora for the benchmarks."""

import argparse
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
import torch
from hydra import compose, initialize_config_dir

from fusion.cli.arguments import prepared
from fusion.cli.build import open_workspace
from fusion.cli.config import CONF, Settings, register_fusers, settings_of
from fusion.cli.train import load_dataset
from fusion.datasets.synthetic import write_synthetic
from fusion.tensors import choose_device
from fusion.training.dataset import Dataset


@dataclass(frozen=True)
class Bench:
    """`data` holds librispeech_orl/ and scores/. Without it, synthetic inputs stand in."""

    data: Path | None
    scratch: Path
    device: torch.device

    @property
    def label(self) -> str:
        return "librispeech_orl" if self.data else "synthetic"

    @property
    def corpus(self) -> Path:
        root = self.data / "librispeech_orl" if self.data else self.scratch / "synthetic"
        if not self.data and not root.exists():
            write_synthetic(root)
        return root

    @property
    def on_corpus(self) -> list[str]:
        return [f"data.root={self.corpus}", "data.chimeric=true"]

    def settings(self, *overrides: str) -> Settings:
        register_fusers([CONF])
        own = [*overrides, f"cache={self.scratch / 'cache'}", f"device={self.device}"]
        with initialize_config_dir(str(CONF)):
            return settings_of(compose("train", prepared(own)))


@cache
def dataset_of(bench: Bench, *overrides: str) -> Dataset:
    settings = bench.settings(*overrides)
    with open_workspace(settings) as workspace:
        return load_dataset(settings, workspace, ("dev", "eval"))


def gaussian_scores(
    count: int, gaps: list[float], device: torch.device
) -> tuple[torch.Tensor, torch.Tensor]:
    """A quarter of the trials are genuine, and higher by the gaps."""
    random = np.random.default_rng(0)
    genuine = random.random(count) < 0.25
    x = random.normal(size=(count, len(gaps))) + np.outer(genuine, gaps)
    return torch.from_numpy(x).to(device), torch.from_numpy(genuine).to(device)


def write_scores(path: Path, count: int, seed: int = 0) -> None:
    """A synthetic table of ids and 11 scores, in which a tenth of the trials are genuine."""
    random, people = np.random.default_rng(seed), round(count**0.5)
    claim, subject = random.integers(people, size=(2, count))
    subject = np.where(random.random(count) < 0.1, claim, subject)
    ids = pl.DataFrame({"claim": claim, "subject": subject, "probe": np.arange(count)})
    scores = {
        f"s{i}": random.normal(size=count) + (0.4 + 0.2 * i) * (claim == subject) for i in range(11)
    }
    ids.select(
        (f"p{seed}-" + pl.col(n).cast(pl.String)).alias(n) for n in ids.columns
    ).with_columns(**scores).write_csv(path, float_precision=6)


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", default="cpu")
    parser.add_argument(
        "--data",
        type=lambda text: Path(text).absolute(),
        default=os.environ.get("FUSION_DATA"),
        help="a folder with librispeech_orl/ and scores/ (default: FUSION_DATA)",
    )
    return parser


@contextmanager
def on_real_data(parser: argparse.ArgumentParser) -> Iterator[tuple[Bench, argparse.Namespace]]:
    if not (arguments := parser.parse_args()).data:
        parser.error("this needs real data: give --data")
    with tempfile.TemporaryDirectory() as scratch:
        yield Bench(arguments.data, Path(scratch), choose_device(arguments.device)), arguments
