"""The files of a run."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from hydra.core.hydra_config import HydraConfig

from fusion.cli.config import Settings
from fusion.errors import InputError, require_choice
from fusion.evaluation.results import Results
from fusion.evaluation.worst import worst_cases
from fusion.io.run_folder import MODEL_FILE, RunFolder
from fusion.io.scores.reading import as_list, as_path
from fusion.io.scores.writer import EXPORTS, check_export, export, write_table
from fusion.model.tree import FUSED
from fusion.report.latex import table_tex
from fusion.report.summary import remarks
from fusion.report.terminal import terminal_text
from fusion.splits import EVAL
from fusion.verifier.system import System

CONFIG_FILE = "config.yaml"
USUAL_FILES = ("metrics.json", "summary.json", "scores.csv", "report.html", "table.tex")


def open_folder(settings: Settings, inputs: Sequence[Path], with_model: bool) -> RunFolder:
    """The output folder, checked before the long work starts."""
    require_choice("settings", "report", settings["report"], (True, False))
    for layout in as_list(settings["export"]):
        require_choice("settings", "export", layout, tuple(EXPORTS))
    hydras = HydraConfig.get().run.dir
    given = settings["output"] or (None if hydras == "." else hydras)
    folder = RunFolder(as_path(given) if given else None)
    folder.check([CONFIG_FILE, *USUAL_FILES, *[MODEL_FILE] * with_model], inputs)
    return folder


def write_json(path: Path, content: Any) -> None:
    path.write_text(json.dumps(_finite(content), indent=1, ensure_ascii=False) + "\n", "utf-8")


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_config(folder: Path, settings: Settings) -> None:
    """With absolute data paths, so that `evaluate.py model=RUN` finds the data from anywhere."""
    data = dict(settings["data"] or {})
    data |= {
        key: _absolute(data[key]) for key in ("root", "pairs", "dev", "eval", "key") if key in data
    }
    kept = {key: value for key, value in settings.items() if key != "sweep"} | {"data": data}
    text = yaml.safe_dump(_without_import_paths(kept), sort_keys=False, allow_unicode=True)
    (folder / CONFIG_FILE).write_text(text, "utf-8")


def _without_import_paths(settings: Any) -> Any:
    """Code may move between releases, so a saved run only says what kind each part is."""
    if not isinstance(settings, dict):
        return settings
    kind = {"kind": settings["_target_"].rpartition(".")[2]} if "_target_" in settings else {}
    return kind | {k: _without_import_paths(v) for k, v in settings.items() if k != "_target_"}


def _absolute(files: Any) -> Any:
    if isinstance(files, dict):
        return {name: _absolute(item) for name, item in files.items()}
    if isinstance(files, list):
        return [_absolute(item) for item in files]
    return None if files is None else str(as_path(files).absolute())


def publish(
    folder: RunFolder,
    settings: Settings,
    results: Results,
    system: System | None = None,
    texts: Mapping[str, str] | None = None,
) -> None:
    """Write the run's files and print its summary."""
    tested, layouts = results.outcomes[EVAL], as_list(settings["export"])
    for layout in layouts:
        if results.model is None:
            raise InputError("export writes fused scores, so it needs one model")
        check_export(layout, tested.trials)
    summaries, worst = results.summaries(), worst_cases(tested)
    table = table_tex(results, as_list(settings["measures"]), as_list(settings["priors"]))
    with folder.replacing() as staging:
        if system:
            system.save(staging / MODEL_FILE)
        write_config(staging, settings)
        write_json(staging / "metrics.json", {s: found.measures for s, found in summaries.items()})
        summary = {
            "notes": remarks(results),
            "operating_point": results.thresholds_are_for(),
            "unusable_samples": results.problems,
            "accounting": {split: found.accounting for split, found in results.outcomes.items()},
            "resampled": {split: found.unit for split, found in summaries.items()},
            "worst": worst,
        }
        write_json(staging / "summary.json", summary)
        write_table(staging / "scores.csv", tested.trials, tested.written, tested.accept)
        for layout in layouts:
            export(staging / EXPORTS[layout], layout, tested.trials, tested.systems[FUSED])
        for name, text in {"table.tex": table, **(texts or {})}.items():
            (staging / name).write_text(text, "utf-8")
        if settings["report"]:
            from fusion.report.page import write_report

            write_report(staging, results, worst)
    print(f"{terminal_text(results)}\nResults are in {folder.path}")
