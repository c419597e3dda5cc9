"""One evaluation: of a saved model, of several on the same trials, or of plain scores."""

import importlib
from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig

from fusion import format1
from fusion.cli.build import build_objects, build_source, open_workspace
from fusion.cli.config import Settings, settings_of
from fusion.cli.detail import check_manifest, check_trials, detail_of
from fusion.cli.outputs import CONFIG_FILE, open_folder, publish
from fusion.errors import InputError, blaming
from fusion.evaluation.experiment import evaluation_dataset
from fusion.evaluation.results import (
    compare_models,
    evaluate_model,
    measure_as_given,
    model_results,
)
from fusion.io.scores.reading import as_list, as_path
from fusion.metrics.costs import OperatingPoint
from fusion.splits import EVAL
from fusion.verifier.system import load, model_path


def run(cfg: DictConfig) -> None:
    settings = settings_of(cfg)
    settings.pop("fusion", None)
    for module in as_list(settings["plugins"]):
        with blaming("plugins", ImportError):
            importlib.import_module(str(module))
    paths = _named_runs(settings["model"])
    encoders = build_objects(settings["encoders"])
    systems = {name: load(path, settings["device"], encoders) for name, path in paths.items()}
    first = next(iter(systems.values()), None)
    point = OperatingPoint(**settings["operating_point"])
    for system in systems.values():
        if point.settings() != OperatingPoint().settings():
            system.fusion.set_operating_point(point)
        if required := as_list(settings["require"]):
            system.require(required)
    if own_data := "data" not in settings:
        settings["data"] = _data_of_run(list(paths.values()))
    if settings["seed"] is None:
        settings["seed"] = first.fusion.seed if first else 0
    source, replicates, detail = build_source(settings), settings["bootstrap"], detail_of(settings)
    folder = open_folder(settings, source.files(), with_model=False)
    with open_workspace(settings) as workspace:
        check_manifest(detail, source, workspace)
        runs = {n: (s.fusion, evaluation_dataset(source, s, workspace)) for n, s in systems.items()}
        for name, (_, dataset) in runs.items():
            if own_data:
                format1.refuse_changed_corpus(systems[name], dataset)
            check_trials(detail, dataset)
        if len(runs) > 1:
            results = compare_models(runs, replicates, detail)
        elif runs:
            [(model, dataset)] = runs.values()
            outcome = evaluate_model(model, dataset, replicates, detail)
            results = model_results(model, dataset, {EVAL: outcome})
        else:
            dataset = evaluation_dataset(source, None, workspace)
            check_trials(detail, dataset)
            results = measure_as_given(dataset, point, replicates, detail)
        publish(folder, settings, results)


def _named_runs(models: Any) -> dict[str, Path]:
    if isinstance(models, dict):
        return {str(name): as_path(path) for name, path in models.items()}
    paths = [as_path(path) for path in as_list(models)]
    short = {path.name: path for path in paths}
    return short if len(short) == len(paths) else {str(path): path for path in paths}


def _data_of_run(runs: list[Path]) -> Settings:
    if not runs or not (file := model_path(runs[0]).with_name(CONFIG_FILE)).is_file():
        raise InputError("say what to evaluate: data.eval=FILE for scores, or data.root=DIR")
    with blaming(file, yaml.YAMLError, KeyError, TypeError, AttributeError):
        return format1.data_settings(yaml.safe_load(file.read_text("utf-8"))["data"])
