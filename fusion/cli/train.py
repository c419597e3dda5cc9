"""One training run."""

from collections.abc import Mapping, Sequence

from omegaconf import DictConfig

from fusion.cli.build import build, build_model, open_workspace
from fusion.cli.config import Settings, settings_of
from fusion.cli.outputs import open_folder, publish
from fusion.cli.tables import paper_tables
from fusion.datasets.dataset import Dataset, Workspace
from fusion.datasets.sample import DEV, EVAL
from fusion.errors import InputError
from fusion.evaluation.experiment import results_of, through_cache, train
from fusion.model.topology import FUSED
from fusion.training.matcher_tuning import with_tuned_matchers


def run(cfg: DictConfig) -> float | None:
    if cfg.sweep.space is not None:
        raise InputError("a search is a multirun: add -m")
    return train_and_publish(settings_of(cfg))


def load_dataset(settings: Settings, workspace: Workspace, splits: Sequence[str]) -> Dataset:
    source, finetune = build(settings["data"]), settings["finetune"]
    dataset = source.for_training(build(settings["matchers"]), workspace, splits)
    if finetune["matcher_steps"] == 0:
        return dataset
    schedule = finetune["matcher_steps"], finetune["learning_rate"]
    return with_tuned_matchers(source, dataset, build_model(settings), *schedule)


def train_and_publish(settings: Settings, texts: Mapping[str, str] | None = None) -> float | None:
    """Returns the fused dev EER. `texts` are the further files of a sweep's winner."""
    model = build_model(settings)
    folder = open_folder(settings, build(settings["data"]).files(), with_model=True)
    with open_workspace(settings) as workspace:
        dataset = load_dataset(settings, workspace, (DEV, EVAL))
        trained = train(
            model, dataset, through_cache(workspace) if texts or settings["tables"] else None
        )
        results = results_of(trained, model, settings["bootstrap"])
        tables = paper_tables(settings, dataset, workspace) if settings["tables"] else {}
        publish(folder, settings, results, trained.system, {**tables, **(texts or {})})
    if tables:
        print(f"\n{tables['tables.md']}")
    return results.summaries()[DEV].measures[FUSED]["eer"]
