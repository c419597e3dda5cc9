"""One evaluation: of a saved model, of several on the same trials, or of plain scores."""

import importlib
from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig

from fusion.cli.build import build, open_workspace
from fusion.cli.config import Settings, settings_of
from fusion.cli.outputs import CONFIG_FILE, open_folder, publish
from fusion.datasets.corpora import CorpusSource, LibrispeechOrl, Synthetic
from fusion.datasets.sample import EVAL
from fusion.datasets.score_files import ScoreSource
from fusion.errors import InputError, blaming
from fusion.evaluation.results import (
    compare_models,
    evaluate_model,
    measure_as_given,
    model_results,
)
from fusion.io.scores.reader import as_list, as_path
from fusion.metrics.costs import OperatingPoint
from fusion.verifier import load, model_path

OUR_SOURCES = [
    f"{source.__module__}.{source.__name__}"
    for source in (ScoreSource, CorpusSource, Synthetic, LibrispeechOrl)
]


def run(cfg: DictConfig) -> None:
    settings = settings_of(cfg)
    settings.pop("fusion", None)
    for module in as_list(settings["plugins"]):
        with blaming("plugins", ImportError):
            importlib.import_module(str(module))
    paths = _named_runs(settings["model"])
    systems = {name: load(path, settings["device"]) for name, path in paths.items()}
    first = next(iter(systems.values()), None)
    point = OperatingPoint(**settings["operating_point"])
    if point.settings() != OperatingPoint().settings():
        for system in systems.values():
            system.fusion.set_operating_point(point)
    if "data" not in settings:
        settings["data"] = _data_of_run(list(paths.values()))
    if settings["seed"] is None:
        settings["seed"] = first.fusion.seed if first else 0
    source, replicates = build(settings["data"]), settings["bootstrap"]
    folder = open_folder(settings, source.files(), with_model=False)
    with open_workspace(settings) as workspace:
        runs = {
            n: (own.fusion, source.for_evaluation(own, workspace)) for n, own in systems.items()
        }
        if len(runs) > 1:
            results = compare_models(runs, replicates)
        elif runs:
            [(model, dataset)] = runs.values()
            results = model_results(
                model, dataset, {EVAL: evaluate_model(model, dataset, replicates)}
            )
        else:
            results = measure_as_given(source.for_evaluation(None, workspace), point, replicates)
        publish(folder, settings, results)


def _named_runs(models: Any) -> dict[str, Path]:
    if isinstance(models, dict):
        return {str(name): as_path(path) for name, path in models.items()}
    paths = [as_path(path) for path in as_list(models)]
    short = {path.name: path for path in paths}
    return short if len(short) == len(paths) else {str(path): path for path in paths}


def _data_of_run(runs: list[Path]) -> Settings:
    """A run may come from a stranger, so its config may only name our own sources."""
    if not runs or not (file := model_path(runs[0]).with_name(CONFIG_FILE)).is_file():
        raise InputError("say what to evaluate: data.eval=FILE for scores, or data.root=DIR")
    with blaming(file, yaml.YAMLError, KeyError, TypeError):
        data = yaml.safe_load(file.read_text("utf-8"))["data"]
        if data["_target_"] not in OUR_SOURCES or str(data).count("'_target_'") > 1:
            raise InputError("its data is not of a built-in kind; give data= yourself")
    return data
