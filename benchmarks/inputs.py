"""Settings, datasets and corpora for the benchmarks."""

import argparse
import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch
from hydra import compose, initialize_config_dir

from fusion.data.corpus.synthetic import write_synthetic
from fusion.jobs.arguments import prepared
from fusion.jobs.build import open_workspace
from fusion.jobs.config import CONF, Settings, register_fusers, settings_of
from fusion.jobs.train import load_dataset
from fusion.system.dataset import Dataset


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
        with initialize_config_dir(str(CONF), version_base="1.3"):
            return settings_of(compose("train", prepared(own)))


@cache
def dataset_of(bench: Bench, *overrides: str) -> Dataset:
    settings = bench.settings(*overrides)
    with open_workspace(settings) as workspace:
        return load_dataset(settings, workspace, ("dev", "eval"))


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
