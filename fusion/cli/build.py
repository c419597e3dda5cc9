"""From settings to objects."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hydra.utils import get_object

from fusion.cli.config import Settings, steps_of
from fusion.datasets.dataset import Workspace
from fusion.errors import InputError
from fusion.io.cache import Cache
from fusion.io.scores.reader import as_path
from fusion.metrics.costs import OperatingPoint
from fusion.model.step import Step
from fusion.registry import require_count
from fusion.tensors import choose_device
from fusion.training.fusion_model import FusionModel


def build(settings: Any) -> Any:
    """The objects that `_target_` names, at any depth. Hydra's own would interpolate again."""
    if not isinstance(settings, dict):
        return settings
    arguments = {key: build(value) for key, value in settings.items() if key != "_target_"}
    if "_target_" not in settings:
        return arguments
    try:
        return get_object(settings["_target_"])(**arguments)
    except (ImportError, TypeError) as error:
        raise InputError(f"{settings['_target_']}: {str(error).splitlines()[0]}") from None


def build_model(settings: Settings) -> FusionModel:
    steps = [Step(name, **build(step)) for name, step in steps_of(settings).items()]
    point, finetune = OperatingPoint(**settings["operating_point"]), settings["finetune"]
    return FusionModel(steps, point, settings["seed"], finetune["steps"], finetune["learning_rate"])


@contextmanager
def open_workspace(settings: Settings) -> Iterator[Workspace]:
    """With `cache=null`, the cache is a temporary folder."""
    require_count("settings", least=0, seed=settings["seed"], bootstrap=settings["bootstrap"])
    device = choose_device(settings["device"])
    with tempfile.TemporaryDirectory(prefix="fusion-") as temporary:
        folder = as_path(settings["cache"]) if settings["cache"] else Path(temporary)
        yield Workspace(Cache(folder.absolute()), device, settings["seed"])
