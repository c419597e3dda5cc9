"""The entry points. Nothing here imports torch, so `--help` and slips in a setting are quick."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hydra
from omegaconf import DictConfig

from fusion.cli.arguments import config_folders, prepared
from fusion.cli.config import CONF, register_fusers
from fusion.cli.faults import USER_FAULTS, one_line

# Hydra only starts plugins that it finds in a top-level package named hydra_plugins.
PLUGINS = Path(__file__).with_name("plugins")


def train() -> None:
    _run("train", _train)


def evaluate() -> None:
    _run("evaluate", _evaluate)


@contextmanager
def _exiting_on_faults() -> Iterator[None]:
    try:
        yield
    except USER_FAULTS as error:
        sys.exit(f"error: {one_line(error, sys.argv[1:])}")
    except KeyboardInterrupt:
        sys.exit(130)


# A task exits by itself, since Hydra would print a line of its own above the error.
def _train(cfg: DictConfig) -> Any:
    from fusion.cli import sweep_job, train

    if "job" in cfg.sweep:
        return sweep_job.run(cfg)
    with _exiting_on_faults():
        return train.run(cfg)


def _evaluate(cfg: DictConfig) -> None:
    from fusion.cli import evaluate

    with _exiting_on_faults():
        evaluate.run(cfg)


def _run(name: str, task: Callable[[DictConfig], Any]) -> None:
    os.environ["HYDRA_FULL_ERROR"] = "1"
    with _exiting_on_faults():
        sys.argv[1:] = prepared(sys.argv[1:])
        folders = config_folders(sys.argv[1:])
        _make_importable([Path(__file__).parents[2], PLUGINS, Path.cwd(), *folders])
        if name == "train":
            register_fusers([CONF, *folders])
        hydra.main(str(CONF), name, version_base="1.3")(task)()


def _make_importable(folders: list[Path]) -> None:
    """For our sweeper and users' own parts, here and in the processes of a sweep."""
    sys.path += [str(folder) for folder in folders if str(folder) not in sys.path]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
