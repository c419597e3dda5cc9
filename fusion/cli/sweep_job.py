"""One job of a sweep. It reads dev alone, and writes no report."""

import json
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from fusion.cli.build import build_matchers, build_model, build_source, open_workspace
from fusion.cli.config import Settings, settings_of
from fusion.cli.faults import one_line
from fusion.cli.outputs import write_config, write_json
from fusion.cli.train import load_dataset, train_and_publish
from fusion.errors import InputError
from fusion.evaluation.experiment import train
from fusion.evaluation.results import measure
from fusion.io.cache import file_version, package_code, plugin_code
from fusion.io.checkpoints import digest, load_tensors, save_tensors
from fusion.io.run_folder import MODEL_FILE, RunFolder
from fusion.io.scores.reading import as_list
from fusion.metrics.bootstrap import Bootstrap
from fusion.metrics.objectives import Objective
from fusion.model.tree import FUSED
from fusion.splits import DEV
from fusion.training.dataset import Dataset

RESULT_FILE = "result.safetensors"
RANKINGS = "eer", "cllr", "dcf", "a_dcf", "frr"
_last_dataset: dict[str, Dataset] = {}


class JobKeys:
    """Gives a name to all that a job's result depends on: settings, code and input files."""

    def __init__(self) -> None:
        self._files: dict[str, str] = {}

    def __call__(self, settings: Settings) -> str:
        if (data := json.dumps(settings["data"])) not in self._files:
            self._files[data] = digest([file_version(p) for p in build_source(settings).files()])
        model, matchers = build_model(settings), build_matchers(settings)
        code = package_code(), plugin_code(*model.steps, *matchers.values())
        tuning = settings["finetune"]["matcher_steps"] and model
        others = [
            settings[name]
            for name in ("seed", "finetune", "device", "matcher_training", "quality", "back_end")
        ]
        scores = digest(data, self._files[data], matchers, tuning, others)
        return f"{scores}-{digest(model, code, settings['bootstrap'], settings['require'])}"


def read_result(folder: Path, key: str) -> dict[str, Any]:
    """The job's `measures` and `replicates`, or its `cause` of failure. Empty if it has neither."""
    try:
        replicates, content, _ = load_tensors(folder / RESULT_FILE)
    except InputError:
        return {}
    return content | {"replicates": replicates} if content.pop("key") == key else {}


def run(cfg: DictConfig) -> float | str | None:
    """Returns the dev EER or, for the winner, the cause of a fault in the user's input."""
    settings = settings_of(cfg)
    if command := settings["sweep"].get("command"):
        try:
            return train_and_publish(settings, {"command.txt": f"{command}\n"})
        except InputError as error:
            return str(error)
    folder, key = Path(settings["output"]), settings["sweep"]["job"]
    try:
        error_rate = _train(settings, folder, key)
    except Exception as error:  # Whatever stops one job must not stop the others.
        with RunFolder(folder).replacing() as staging:
            save_tensors(staging / RESULT_FILE, {}, {"key": key, "cause": one_line(error)})
        print(f"Job {folder.name} failed")
        return None
    print(f"Job {folder.name}: dev EER {100 * error_rate:.3f}%", flush=True)
    return error_rate


def _train(settings: Settings, folder: Path, key: str) -> float:
    model, scores = build_model(settings), key.split("-")[0]
    required = as_list(settings["require"])
    with open_workspace(settings) as workspace:
        if scores not in _last_dataset:
            _last_dataset.clear()
            _last_dataset[scores] = load_dataset(settings, workspace, [DEV])
        trained = train(model, _last_dataset[scores], workspace.cache, required)
    trials, decisions = trained.tested_dev()
    fused, accept = {FUSED: decisions.steps[FUSED]}, {FUSED: decisions.accept}
    summary = measure(trials, fused, accept, model.operating_point, settings["bootstrap"] or 1000)
    assert summary
    measures, replicates = dict(summary.measures[FUSED]), summary.replicates[FUSED]
    bootstrap = Bootstrap(trials, len(replicates["eer"]))
    for name in ("dcf", "a_dcf", "frr") if model.operating_point.far else ("dcf", "a_dcf"):
        objective = Objective(name, model.operating_point)
        measures[name], replicates[name] = objective.resampled(
            fused[FUSED], trials.labels, bootstrap
        )
    with RunFolder(folder).replacing() as staging:
        trained.system.save(staging / MODEL_FILE)
        write_config(staging, settings)
        write_json(staging / "metrics.json", {DEV: summary.measures})
        result = {"key": key, "measures": measures}
        save_tensors(staging / RESULT_FILE, replicates, result)
    return measures["eer"]
