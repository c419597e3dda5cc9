"""Training the systems of the paper's Tables 1 to 7."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from fusion.cli.build import build_matchers, build_model, build_source
from fusion.cli.config import SLOTS, Settings, fuser_named, packaged
from fusion.datasets.corpora import CorpusFolder
from fusion.errors import InputError
from fusion.evaluation.experiment import train
from fusion.evaluation.paper import RECIPES
from fusion.evaluation.results import evaluate_model, measure
from fusion.io.scores.reading import as_list
from fusion.metrics.costs import OperatingPoint
from fusion.model.tree import FUSED
from fusion.report import paper
from fusion.report.grid import markdown_text
from fusion.splits import DEV, EVAL
from fusion.training.dataset import Dataset, Workspace, training_dataset
from fusion.training.features import progress
from fusion.training.fusion_model import FusionModel


@torch.no_grad()
def paper_tables(settings: Settings, dataset: Dataset, workspace: Workspace) -> dict[str, str]:
    """The text of `tables.md` and `tables.tex`."""
    if EVAL not in dataset.splits:
        raise InputError("experiment=tables needs an eval split, so it cannot take data.folds")
    trials = dataset.splits[EVAL]
    systems = trials.by_name()
    for recipe in progress(RECIPES, "Training the paper's systems"):
        model = _model(settings, recipe.topology, recipe.fusers, recipe.normalizer)
        if set(recipe.needs).isdisjoint(name.split(".")[0] for name in dataset.absent):
            fitted = train(model, dataset, workspace.cache).system.fusion
            systems |= {name: -trials.by_name()[name] for name in fitted.distances}
            systems[recipe.name] = fitted.decide(trials).steps[FUSED]
    point = OperatingPoint(**settings["operating_point"])
    summary = measure(trials, systems, {}, point, settings["bootstrap"] or 1000)
    if summary is None:
        raise InputError("experiment=tables needs labelled eval trials")
    grids = paper.tables(summary, _identification(settings, workspace))
    preface = " ".join([paper.PREFACE, *dataset.notes])
    return {
        "tables.md": "\n".join([f"{markdown_text(preface)}\n", *(g.markdown() for g in grids)]),
        "tables.tex": "\n".join(grid.latex() for grid in grids),
    }


def _model(
    settings: Settings, topology: str | Sequence[str], fusers: Sequence[str], normalizer: str
) -> FusionModel:
    """`topology` is the name of one, or the inputs of a single step."""
    single = {FUSED: {"fuser": SLOTS[0], "inputs": list(topology)}}
    return build_model({
        **settings,
        **{slot: fuser_named(name, settings) for slot, name in zip(SLOTS, fusers, strict=False)},
        "fusion": packaged("fusion", topology) if isinstance(topology, str) else single,
        "normalizer": packaged("normalizer", normalizer),
    })  # fmt: skip


def _identification(settings: Settings, workspace: Workspace) -> dict[float, dict[str, float]]:
    """Rank-1 rates of each system, for each probe duration. Score files have no durations."""
    source, wanted, rates = build_source(settings), settings["tables"], {}
    if not isinstance(source, CorpusFolder):
        return {}
    for seconds in as_list(wanted["probe_seconds"]):
        cropped = replace(source, probe_seconds=seconds, probe_images=wanted["probe_images"])
        matchers, rule = build_matchers(settings), settings["matcher_training"]
        dataset = training_dataset(cropped, matchers, workspace, (DEV, EVAL), rule, degrade=False)
        model = train(_model(settings, ["spectral", "face"], ["weighting"], "zscore"), dataset)
        if summary := evaluate_model(model.system.fusion, dataset, 0).summary:
            rates[seconds] = {n: m["rank1"] for n, m in summary.measures.items() if "rank1" in m}
    return rates
