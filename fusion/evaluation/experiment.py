"""Training a system on a dataset and measuring it, and the dataset for a saved system."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import torch
from torch.nn.functional import pad

from fusion.datasets.corpora import CorpusFolder
from fusion.datasets.score_files import ScoreFiles
from fusion.errors import InputError
from fusion.evaluation.baseline import LOGISTIC, logistic_baseline
from fusion.evaluation.results import (
    USUAL,
    Detail,
    Results,
    evaluate_model,
    fused_outcome,
    model_results,
)
from fusion.frontends import FACE, VOICE
from fusion.io.cache import Cache
from fusion.model.network import Decisions
from fusion.model.tree import FUSED
from fusion.splits import DEV, EVAL, deal_parts, make_folds
from fusion.training.dataset import (
    EVERY_TRIAL,
    Dataset,
    Source,
    Workspace,
    dataset_of_corpus,
    dataset_of_scores,
    matching_for,
)
from fusion.training.fusion_model import STALE, FusionModel
from fusion.training.matching import Matching
from fusion.trials import Trials
from fusion.verifier.system import System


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
        return trials, self.held_out.take(rows).without(trials.refused)


def train(
    model: FusionModel, dataset: Dataset, cache: Cache | None = None, require: Sequence[str] = ()
) -> Trained:
    model, dev = copy.deepcopy(model), dataset.splits[DEV]
    held_out = model.fit_predict(dev, dataset.absent, cache, dataset.degraded)
    system = System(model)
    if matching := dataset.matching:
        system = System(model, matching.matchers, matching.corpus.identity, matching.front_ends)
        system.seen_ = matching.corpus.fingerprints()
    system.require(require)
    complete_enough = system.network.has_required(dev.columns(model.inputs))
    return Trained(system, dataset, held_out._replace(accept=held_out.accept & complete_enough))


def results_of(trained: Trained, replicates: int, detail: Detail = USUAL) -> Results:
    model, dataset = trained.system.fusion, trained.dataset
    outcomes = {DEV: fused_outcome(model, *trained.tested_dev(), replicates, detail)}
    if len(model.inputs) > 1 and (summary := outcomes[DEV].summary):
        fused = trained.held_out.steps[FUSED]
        with suppress(InputError):  # A sample of the trials may leave a fold without a class.
            baseline = logistic_baseline(model, dataset.splits[DEV], fused, replicates)
            summary.measures[FUSED][LOGISTIC] = baseline.measures
            dataset = replace(dataset, notes=[*dataset.notes, baseline.note()])
    if dataset.folds:
        trials, decisions, note = cross_validate(
            model, dataset.splits[DEV], dataset.folds, dataset.absent
        )
        outcomes[EVAL] = fused_outcome(model, trials, decisions, replicates, detail)
        dataset = replace(dataset, notes=[*dataset.notes, note])
    else:
        outcomes[EVAL] = evaluate_model(model, dataset, replicates, detail)
    return model_results(model, dataset, outcomes)


@torch.no_grad()
def cross_validate(
    model: FusionModel, trials: Trials, parts: int, absent: Sequence[str]
) -> tuple[Trials, Decisions, str]:
    """Each part's trials, decided by a model that was tuned and calibrated on the other parts."""
    if parts == EVERY_TRIAL:
        folds = make_folds(trials, model.seed)
        masks = [(mask, folds.held_out == fold) for fold, mask in enumerate(folds.training)]
        unit = folds.unit
    else:
        dealt, unit = deal_parts(trials, parts, model.seed)
        masks = [((dealt != part).all(1), (dealt == part).all(1)) for part in range(parts)]
    rows, found = [], []
    for training, held_out in masks:
        rows.append(held_out.nonzero()[:, 0])
        fitted = copy.deepcopy(model).fit(trials.take(training), absent)
        fitted.network_.required = model.network_.required
        found.append(fitted.decide(trials.take(rows[-1])))
    tested, order = torch.cat(rows).sort()
    decisions = Decisions.joined(found).take(order)
    crossing = {"left out: people of two parts": len(trials) - len(tested)}
    note = f"Eval is a {len(masks)}-fold cross-validation by {unit}. The saved model saw it all."
    return replace(trials.take(tested), accounting=crossing), decisions, note


def evaluation_dataset(source: Source, system: System | None, workspace: Workspace) -> Dataset:
    """The eval trials for a saved system, or any score files' own with no system."""
    inputs, seed = (system.inputs, system.fusion.seed) if system else ([], 0)
    if isinstance(source, ScoreFiles):
        return dataset_of_scores(source.for_evaluation(inputs, seed), workspace)
    if system is None and source.pair_lists:
        return _embeddings_as_given(source, workspace)
    if system is None or not system.matchers:
        raise InputError("to evaluate a corpus, give model=RUN, a run trained on a corpus")
    if system.matcher_digests() != system.calibrated_for_:
        raise InputError(STALE)
    corpus = source.read(workspace.cache, seed, system.corpus, system.seen_ or ())
    parts = system.front_ends, system.matchers
    matching = Matching(corpus, *parts, workspace.cache, workspace.device)
    dataset = dataset_of_corpus(matching, [EVAL], source.trials, workspace.seed)
    gallery = dataset.gallery and _padded(dataset.gallery, inputs)
    return replace(dataset, splits={EVAL: _padded(dataset.splits[EVAL], inputs)}, gallery=gallery)


def _embeddings_as_given(source: CorpusFolder, workspace: Workspace) -> Dataset:
    """A back end needs no labelled trials, only background people."""
    corpus = source.read(workspace.cache, workspace.seed, trained_on="")
    if {VOICE, FACE}.issuperset(corpus.modalities):
        raise InputError(f"{corpus.root}: it has no embeddings; use train.py, or give model=RUN")
    matching, splits = matching_for(corpus, {}, workspace), sorted(source.pair_lists)
    notes = matching.fit(splits, "unseen", workspace.seed)
    dataset = dataset_of_corpus(matching, splits, source.trials, workspace.seed)
    return replace(dataset, notes=dataset.notes + notes)


def _padded(trials: Trials, names: Sequence[str]) -> Trials:
    """The trials, with missing scores under the names that they lack."""
    lacking = [name for name in names if name not in trials.names]
    scores = pad(trials.scores, (0, len(lacking)), value=torch.nan)
    return replace(trials, names=trials.names + lacking, scores=scores)
