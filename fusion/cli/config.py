"""Hydra's configuration as plain data."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from omegaconf import DictConfig, OmegaConf

from fusion.errors import InputError

_PACKAGE = Path(__file__).parents[1]
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
SLOTS = ("f1", "f2", "f3")

Settings = dict[str, Any]


def register_fusers(folders: Iterable[Path]) -> None:
    """Make each `fuser/*.yaml` a choice for f1, f2 and f3, which Hydra's own aliases cannot."""
    for folder in folders:
        for file in sorted(folder.glob("fuser/*.yaml")):
            for slot in SLOTS:
                ConfigStore.instance().store(file.stem, OmegaConf.load(file), slot, replace=True)


def plain(cfg: Any) -> Any:
    return OmegaConf.to_container(cfg, resolve=True, throw_on_missing=True)


def settings_of(cfg: DictConfig) -> Settings:
    return plain(OmegaConf.masked_copy(cfg, [str(key) for key in cfg if key != "hydra"]))


def fuser_named(name: Any, settings: Settings) -> Any:
    """The settings of a slot such as f1, or of a fuser such as svm. Others are settings already."""
    if not isinstance(name, str):
        return name
    if name in SLOTS:
        return settings[name]
    known = [file.removesuffix(".yaml") for file in ConfigStore.instance().list(SLOTS[0])]
    if name not in known:
        choices = ", ".join([*SLOTS, *known])
        raise InputError(f"there is no fuser named '{name}'; choose from {choices}")
    fuser = ConfigStore.instance().load(f"{SLOTS[0]}/{name}.yaml").node
    return plain(OmegaConf.create({**settings, SLOTS[0]: fuser})[SLOTS[0]])


def steps_of(settings: Settings) -> Settings:
    """The topology, with each step's inputs, fuser and normaliser written out."""
    steps = {}
    if not isinstance(settings["fusion"], dict):
        raise InputError("a topology is a mapping from each step's name to its fuser and inputs")
    for name, step in settings["fusion"].items():
        if not isinstance(step, dict) or set(step) - {"normalizer"} != {"fuser", "inputs"}:
            raise InputError(f"step {name} of the topology needs a fuser and inputs, and no more")
        inputs = step["inputs"] if isinstance(step["inputs"], list) else [step["inputs"]]
        normalizer = step.get("normalizer", settings["normalizer"])
        steps[str(name)] = {
            "inputs": [str(pattern) for pattern in inputs],
            "normalizer": packaged("normalizer", normalizer),
            "fuser": fuser_named(step["fuser"], settings),
        }
    return steps


def packaged(group: str, name: Any) -> Settings:
    """The settings of one of our own choices. Anything but a name is settings already."""
    if not isinstance(name, str):
        return name
    if not (file := CONF / group / f"{name}.yaml").is_file():
        raise InputError(f"there is no {group} named '{name}'")
    return plain(OmegaConf.load(file))
