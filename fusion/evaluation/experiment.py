"""Training a system on a dataset, and measuring it on dev and eval."""

import copy
from dataclasses import dataclass, replace
from functools import partial

import torch

from fusion.datasets.dataset import Dataset, Workspace
from fusion.datasets.sample import DEV, EVAL
from fusion.evaluation.results import Results, evaluate_model, fused_outcome, model_results
from fusion.io.scores.splits import assign_parts
from fusion.model.step import Remember
from fusion.model.topology import FUSED
from fusion.training.fusion_model import Decisions, FusionModel
from fusion.trials import Trials
from fusion.verifier import System


@dataclass(frozen=True)
class Trained:
    """`held_out` has the dev trials' out-of-fold results."""

    system: System
    dataset: Dataset
    held_out: Decisions

    def tested_dev(self) -> tuple[Trials, Decisions]:
        """The dev trials that some fold held out, and their results."""
        trials = self.dataset.splits[DEV]
        unscored = trials.columns(self.system.inputs).isnan().all(1)
        rows = unscored | ~self.held_out.steps[FUSED].isnan()
        left = {} if rows.all() else {"trained on, but in no fold's test": int((~rows).sum())}
        trials = replace(trials.take(rows), accounting=trials.accounting | left)
        return trials, self.held_out.take(rows)


def through_cache(workspace: Workspace) -> Remember:
    """Keeps each fitted step, for runs that fit many trees with steps in common."""
    return partial(workspace.cache.part, device=workspace.device)


def train(model: FusionModel, dataset: Dataset, remember: Remember | None = None) -> Trained:
    model, matching = copy.deepcopy(model), dataset.matching
    held_out = model.fit_predict(dataset.splits[DEV], dataset.absent, remember)
    system = (
        System(model, matching.matchers, matching.corpus.identity) if matching else System(model)
    )
    return Trained(system, dataset, held_out)


def results_of(trained: Trained, unfitted: FusionModel, replicates: int) -> Results:
    model, dataset = trained.system.fusion, trained.dataset
    outcomes = {DEV: fused_outcome(model, *trained.tested_dev(), replicates)}
    if dataset.folds:
        trials, decisions, note = cross_validate(unfitted, dataset.splits[DEV], dataset.folds)
        outcomes[EVAL] = fused_outcome(model, trials, decisions, replicates)
        dataset = replace(dataset, notes=[*dataset.notes, note])
    else:
        outcomes[EVAL] = evaluate_model(model, dataset, replicates)
    return model_results(model, dataset, outcomes)


@torch.no_grad()
def cross_validate(model: FusionModel, trials: Trials, parts: int) -> tuple[Trials, Decisions, str]:
    """Each part's trials, decided by a model that was tuned and calibrated on the other parts."""
    dealt, unit = assign_parts(trials, parts, model.seed)
    rows, found = [], []
    for part in range(parts):
        rows.append((dealt == part).all(1).nonzero()[:, 0])
        fitted = copy.deepcopy(model).fit(trials.take((dealt != part).all(1)))
        found.append(fitted.decide(trials.take(rows[-1])))
    tested, order = torch.cat(rows).sort()
    steps = {name: torch.cat([own.steps[name] for own in found]) for name in found[0].steps}
    decisions = Decisions(steps, torch.cat([own.accept for own in found])).take(order)
    crossing = {"left out: people of two parts": len(trials) - len(tested)}
    note = f"Eval is a {parts}-fold cross-validation by {unit}. The saved model saw all the trials."
    return replace(trials.take(tested), accounting=crossing), decisions, note
