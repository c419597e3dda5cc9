"""From trials and a model's decisions to everything that a run reports."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from fusion.evaluation.breakdown import by_pattern, contributions, stolen_modality
from fusion.metrics.costs import OperatingPoint
from fusion.metrics.groups import column_named, side_columns
from fusion.metrics.identification import cmc_curves
from fusion.metrics.summary import Summary, summarise
from fusion.model.network import Decisions
from fusion.model.tree import FUSED, HUGE
from fusion.splits import DEV, EVAL
from fusion.training.dataset import Dataset
from fusion.training.fusion_model import FusionModel
from fusion.trials import QUALITY, Trials


class Detail(NamedTuple):
    """What to measure beyond the usual: groups `by` side columns, and minDCF at more `priors`."""

    by: Sequence[str] = ()
    priors: Sequence[float] = ()


USUAL = Detail()


@dataclass
class Outcome:
    """One split. `systems` are its scores with distances turned round; `written` are as given.

    There is no `summary` unless both genuine and impostor trials occur. `accept` is the model's
    decision, and `accepts` are those of every system that has a threshold.
    """

    trials: Trials
    systems: dict[str, Tensor]
    written: dict[str, Tensor]
    accept: Tensor | None = None
    summary: Summary | None = None
    accepts: Mapping[str, Tensor] = field(default_factory=dict)

    @cached_property
    def accounting(self) -> dict[str, int]:
        trials, counts = self.trials, torch.bincount(self.trials.labels + 1, minlength=4).tolist()
        missing = sum((column.isnan().short() for column in trials.scores.T), 0 * trials.labels)
        found = {
            "trials": len(trials),
            **dict(zip(("unlabelled", "impostor", "genuine", "spoof"), counts, strict=True)),
            "missing a score": int((missing > 0).sum()),
            "refused: an unusable probe": int(trials.refused.sum()),
            "with no score": int((missing == len(trials.names)).sum()),
        }
        return trials.accounting | found


@dataclass
class Results:
    """`headline` names the systems that a reader came for. Compared runs have `own_points`."""

    outcomes: dict[str, Outcome]
    headline: list[str]
    operating_point: OperatingPoint
    model: FusionModel | None = None
    notes: list[str] = field(default_factory=list)
    problems: dict[str, str] = field(default_factory=dict)
    own_points: dict[str, OperatingPoint] = field(default_factory=dict)

    def thresholds_are_for(self) -> str:
        if len({str(point) for point in self.own_points.values()}) < 2:
            return str(self.operating_point)
        return "; ".join(f"{point} ({name})" for name, point in self.own_points.items())

    def summaries(self) -> dict[str, Summary]:
        return {name: split.summary for name, split in self.outcomes.items() if split.summary}


def measure(
    trials: Trials,
    systems: Mapping[str, Tensor],
    accepts: Mapping[str, Tensor],
    point: OperatingPoint,
    replicates: int,
    detail: Detail = USUAL,
) -> Summary | None:
    """The summary of the labelled trials. One split may lack a side column of the other."""
    known = trials.labelled
    if not trials.genuine.any() or not (known & ~trials.genuine).any():
        return None
    if not known.all():
        systems = {name: scores[known] for name, scores in systems.items()}
        accepts = {name: accept[known] for name, accept in accepts.items()}
    by = [name for name in detail.by if column_named(name, side_columns(trials))]
    return summarise(
        trials.take(known), systems, accepts, point, replicates, by=by, priors=detail.priors
    )


def _oriented(model: FusionModel, trials: Trials, decisions: Decisions) -> dict[str, Tensor]:
    inputs = {n: s for n, s in trials.by_name().items() if n not in decisions.steps}
    return inputs | {name: -inputs[name] for name in model.distances} | decisions.steps


def fused_outcome(
    model: FusionModel,
    trials: Trials,
    decisions: Decisions,
    replicates: int,
    detail: Detail = USUAL,
) -> Outcome:
    systems = _oriented(model, trials, decisions)
    accepts = {name: systems[name] >= at for name, at in model.thresholds_.items()}
    accepts[FUSED] = decisions.accept
    summary = measure(trials, systems, accepts, model.operating_point, replicates, detail)
    if summary and FUSED in summary.measures:
        summary.compare(FUSED)
        summary.measures[FUSED]["patterns"] = by_pattern(model.network_, trials, decisions)
    written = systems | {name: trials.by_name()[name] for name in model.distances}
    return Outcome(trials, systems, written, decisions.accept, summary, accepts)


def _identify(summary: Summary, gallery: Trials, systems: Mapping[str, Tensor]) -> None:
    for name, rates in cmc_curves(gallery, {n: systems[n] for n in summary.measures}).items():
        summary.measures[name] |= {"rank1": rates[0], "cmc": rates}


@torch.no_grad()
def evaluate_model(
    model: FusionModel, dataset: Dataset, replicates: int, detail: Detail = USUAL
) -> Outcome:
    """The outcome on eval."""
    trials = dataset.splits[EVAL]
    outcome = fused_outcome(model, trials, model.decide(trials), replicates, detail)
    if (summary := outcome.summary) and FUSED in summary.measures:
        if gallery := dataset.gallery:
            _identify(summary, gallery, _oriented(model, gallery, model.decide(gallery)))
        else:
            _identify(summary, trials, outcome.systems)
        summary.measures[FUSED]["eer_without"] = contributions(model.network_.tree, trials)
        if dataset.populations:
            stolen = stolen_modality(model.network_, trials, dataset.populations)
            summary.measures[FUSED]["far_with_stolen"] = stolen
    return outcome


def model_results(model: FusionModel, dataset: Dataset, outcomes: dict[str, Outcome]) -> Results:
    notes = _notes(dataset)
    if distances := model.distances:
        notes.append(f"Turned round, as genuine scores are lower: {', '.join(distances)}.")
    given = next(iter(dataset.splits.values())).names
    if unused := [name for name in given if name not in model.inputs]:
        notes.append(f"The model does not read these scores: {', '.join(unused)}.")
    if DEV in outcomes:
        notes.append(f"Dev figures are out of fold; the folds hold out {model.held_out_.unit}.")
        notes += _training_notes(model)
    notes += _quality_notes(model, outcomes[EVAL].trials)
    notes += model.operating_point.cautions(model.held_out_.impostors)
    if model.network_.threshold > HUGE:
        notes.append("Dev is too small to give the evidence that this prior needs, so none passes.")
    return Results(outcomes, [FUSED], model.operating_point, model, notes, dataset.problems)


def _training_notes(model: FusionModel) -> list[str]:
    notes = [
        f"{name} differs between genuine and impostor trials, so it was not used as quality. If it "
        "is evidence of identity, rename it to fuse it as a score."
        for name in model.telling_ or ()
    ]
    if not model.measured_:
        return notes
    before, after = model.measured_
    steps = f"{model.finetune_steps_} steps were kept"
    kept = steps if model.finetune_steps_ else "No step clearly helped held-out people"
    change = f"On dev it went from {before:.4g} to {after:.4g}."
    return [*notes, f"{kept} in training for {model.goal()}. {change}"]


def _quality_notes(model: FusionModel, trials: Trials) -> list[str]:
    used = model.network_.tree.measures
    if not used:
        unhelpful = model.quality and set(trials.quality) - set(model.telling_ or ())
        return ["Quality did not help on dev, so the model does not use it."] if unhelpful else []
    if lacking := [name for name in used if name not in trials.quality]:
        return [f"These are missing, and are taken to be typical of dev: {', '.join(lacking)}."]
    return [f"Quality steers the fusion: {', '.join(n.removeprefix(QUALITY) for n in used)}."]


def _notes(dataset: Dataset) -> list[str]:
    notes = dataset.notes + [note for trials in dataset.splits.values() for note in trials.notes]
    if count := len(dataset.problems):
        notes.append(f"Unusable samples: {count:,}. They enrol nobody, and their probes fail.")
    return notes


def measure_as_given(
    dataset: Dataset, point: OperatingPoint, replicates: int, detail: Detail = USUAL
) -> Results:
    """Plain scores. Thresholds, and which scores are distances, can only be learned from a dev."""
    outcomes, notes = {}, _notes(dataset)
    distances: list[str] = []
    thresholds: dict[str, float] = {}
    for split, trials in dataset.splits.items():
        if split == DEV and (plain := measure(trials, trials.by_name(), {}, point, 0)):
            distances = [name for name, found in plain.measures.items() if found["auc"] < 0.5]
        systems = {n: -s if n in distances else s for n, s in trials.by_name().items()}
        if split == DEV:
            thresholds = point.thresholds(systems, trials.genuine)
            notes += point.cautions(int((~trials.genuine).sum()))
        accepts = {n: systems[n] >= at for n, at in thresholds.items() if n in systems}
        summary = measure(trials, systems, accepts, point, replicates, detail)
        outcomes[split] = Outcome(trials, systems, trials.by_name(), None, summary, accepts)
    if distances:
        notes.append(f"Turned round, as genuine dev scores are lower: {', '.join(distances)}.")
    if summary and summary.measures:
        _identify(summary, trials, systems)
        summary.compare(min(summary.measures, key=lambda name: summary.measures[name]["eer"]))
        notes += [
            f"{name} looks like a distance, as genuine scores are lower. Turned round, as "
            f"data.dev= would do, its EER is {100 * (1 - found['eer']):.3f}%."
            for name, found in summary.measures.items()
            if found["auc"] < 0.5
        ]
    return Results(outcomes, trials.names, point, None, notes, dataset.problems)


@torch.no_grad()
def compare_models(
    runs: Mapping[str, tuple[FusionModel, Dataset]], replicates: int, detail: Detail = USUAL
) -> Results:
    """Each model's fused score on the same trials, with paired differences from the first."""
    first, (model, dataset) = next(iter(runs.items()))
    trials = dataset.splits[EVAL]
    decisions = {name: run.decide(data.splits[EVAL]) for name, (run, data) in runs.items()}
    systems = {name: found.steps[FUSED] for name, found in decisions.items()}
    accepts = {name: found.accept for name, found in decisions.items()}
    summary = measure(trials, systems, accepts, model.operating_point, replicates, detail)
    if summary and first in summary.measures:
        summary.compare(first)
    outcome = Outcome(trials, systems, systems, None, summary, accepts)
    notes, points = _notes(dataset), {name: run.operating_point for name, (run, _) in runs.items()}
    for run, _ in runs.values():
        notes += [
            n for n in run.operating_point.cautions(run.held_out_.impostors) if n not in notes
        ]
    return Results(
        {EVAL: outcome}, list(runs), points[first], None, notes, dataset.problems, points
    )
