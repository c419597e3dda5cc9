"""The entry points. Nothing here imports torch, so `--help` and slips in a setting are quick."""

import atexit
import gc
import importlib
import os
import sys
from collections.abc import Iterator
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
    _run("train")


def evaluate() -> None:
    _run("evaluate")


def _run(program: str) -> None:
    def task(cfg: DictConfig) -> Any:
        _make_importable(folders)  # A launcher may have sent this to another process.
        if "job" in cfg.get("sweep", ()):
            return importlib.import_module("fusion.cli.sweep_job").run(cfg)
        with _exiting_on_faults():  # Or Hydra would print a line of its own above the error.
            return importlib.import_module(f"fusion.cli.{program}").run(cfg)

    # Importing torch makes a million objects, which the collector would search again and again.
    gc.set_threshold(200_000)
    atexit.register(_skip_last_collection)
    # Threads that spin while they wait make a run many times slower on a shared machine.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # Large tensors then get huge pages, as NumPy's arrays do, and fill five times as fast.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    os.environ["HYDRA_FULL_ERROR"] = "1"
    with _exiting_on_faults():
        sys.argv[1:] = prepared(sys.argv[1:])
        folders = [Path.cwd(), *config_folders(sys.argv[1:])]
        _make_importable([PLUGINS, *folders])
        if program == "train":
            register_fusers([CONF, *folders[1:]])
        hydra.main(str(CONF), program)(task)()


def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # It would print a page about the objects that were left.
        gc.freeze()


def _make_importable(folders: list[Path]) -> None:
    sys.path += [str(folder) for folder in folders if str(folder) not in sys.path]


@contextmanager
def _exiting_on_faults() -> Iterator[None]:
    try:
        yield
    except USER_FAULTS as error:
        sys.exit(f"error: {one_line(error, sys.argv[1:])}")
    except KeyboardInterrupt:
        sys.exit(130)
