"""One training run."""

from collections.abc import Mapping, Sequence

from omegaconf import DictConfig

from fusion.cli.build import build_matchers, build_model, build_source, open_workspace
from fusion.cli.config import Settings, settings_of
from fusion.cli.detail import check_manifest, check_trials, detail_of
from fusion.cli.outputs import open_folder, publish
from fusion.cli.tables import paper_tables
from fusion.errors import InputError
from fusion.evaluation.experiment import results_of, train
from fusion.io.scores.reading import as_list
from fusion.model.tree import FUSED
from fusion.splits import DEV, EVAL
from fusion.training.dataset import Dataset, Workspace, training_dataset
from fusion.training.matcher_tuning import with_tuned_matchers


def run(cfg: DictConfig) -> float | None:
    if cfg.sweep.space is not None:
        raise InputError("a search is a multirun: add -m")
    return train_and_publish(settings_of(cfg))


def load_dataset(settings: Settings, workspace: Workspace, splits: Sequence[str]) -> Dataset:
    source, matchers = build_source(settings), build_matchers(settings)
    check_manifest(detail_of(settings), source, workspace)
    rule, degrade = settings["matcher_training"], settings["quality"]
    dataset = training_dataset(source, matchers, workspace, splits, rule, degrade)
    steps = settings["finetune"]["matcher_steps"]
    return dataset if steps == 0 else with_tuned_matchers(dataset, build_model(settings), steps)


def train_and_publish(settings: Settings, texts: Mapping[str, str] | None = None) -> float | None:
    """Returns the fused dev EER. `texts` are the further files of a sweep's winner."""
    model, detail = build_model(settings), detail_of(settings)
    folder = open_folder(settings, build_source(settings).files(), with_model=True)
    with open_workspace(settings) as workspace:
        dataset = load_dataset(settings, workspace, (DEV, EVAL))
        check_trials(detail, dataset)
        cache = workspace.cache if texts or settings["tables"] else None
        trained = train(model, dataset, cache, as_list(settings["require"]))
        results = results_of(trained, settings["bootstrap"], detail)
        tables = paper_tables(settings, dataset, workspace) if settings["tables"] else {}
        publish(folder, settings, results, trained.system, {**tables, **(texts or {})})
    if tables:
        print(f"\n{tables['tables.md']}")
    return results.summaries()[DEV].measures[FUSED]["eer"]
