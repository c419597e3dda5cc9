"""From settings to objects."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hydra.utils import UNSAFE_DISABLE_EXECUTION_CHECKS, instantiate

from fusion.cli.config import Settings, steps_of
from fusion.datasets.corpora import CorpusFolder, LibrispeechOrl, Synthetic
from fusion.datasets.score_files import ScoreFiles
from fusion.errors import InputError, blaming, require_choice, require_count
from fusion.io.cache import Cache
from fusion.io.scores.reading import as_path
from fusion.matchers.back_end import BackEnd
from fusion.matchers.base import Matcher
from fusion.metrics.costs import OperatingPoint
from fusion.model.step import Step
from fusion.tensors import choose_device
from fusion.training.dataset import Source, Workspace
from fusion.training.fusion_model import FusionModel

#: A run may come from a stranger, so its config names its data by a kind, never by code to import.
SOURCES = {
    "scores": ScoreFiles,
    "corpus": CorpusFolder,
    "synthetic": Synthetic,
    "librispeech_orl": LibrispeechOrl,
}


def build_source(settings: Settings) -> Source:
    data = dict(settings["data"] or {})
    require_choice("data", "kind", kind := data.pop("kind", None), tuple(SOURCES))
    with blaming("data", TypeError):
        return SOURCES[kind](**data)


def build_objects(config: Settings | None) -> Any:
    """Only for users' own settings, which may name any class of theirs; never for a saved run's."""
    anything = UNSAFE_DISABLE_EXECUTION_CHECKS
    try:
        return instantiate(config, _convert_="all", _execution_whitelist_=anything)
    except TypeError as error:  # A setting that the class does not take.
        raise InputError(str(error)) from None


def build_matchers(settings: Settings) -> dict[str, Matcher]:
    return build_objects(settings.get("matchers") or {})


def build_model(settings: Settings) -> FusionModel:
    topology = build_objects(steps_of(settings))
    steps = [Step(name, **step) for name, step in topology.items()]
    point, finetune = OperatingPoint(**settings["operating_point"]), settings["finetune"]
    schedule = finetune["steps"], finetune["learning_rate"]
    choices = {name: settings[name] for name in ("quality", "objective")}
    return FusionModel(steps, point, settings["seed"], *schedule, **choices)


@contextmanager
def open_workspace(settings: Settings) -> Iterator[Workspace]:
    """With `cache=null`, the cache is a temporary folder."""
    require_count("settings", least=0, seed=settings["seed"], bootstrap=settings["bootstrap"])
    device = choose_device(settings["device"])
    with tempfile.TemporaryDirectory(prefix="fusion-") as temporary:
        folder = as_path(settings["cache"]) if settings["cache"] else Path(temporary)
        yield Workspace(
            Cache(folder.absolute()), device, settings["seed"], BackEnd(**settings["back_end"])
        )
