"""Fitting a tree of steps on all the dev trials, and a copy of it on each fold."""

import copy
import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import cast

import torch
from torch import Tensor, nn

from fusion.errors import InputError, blaming
from fusion.io.cache import Cache
from fusion.metrics.roc import Roc
from fusion.model.quality import Steering
from fusion.model.step import Step
from fusion.model.tree import FUSED, HUGE, Tree
from fusion.registry import RegisteredModule
from fusion.solvers.repeats import distinct_trials
from fusion.solvers.selection import ALIGNING_TRIALS, alignment
from fusion.splits import Folds, out_of_fold
from fusion.tensors import sample_per_class, spread
from fusion.training.examples import Examples
from fusion.training.steering import fit_scale, fit_steering
from fusion.trials import GENUINE

#: A fuser that is not monotone only sees inputs between these impostor and genuine quantiles.
TRUSTED = (0.05, 0.95)
MIN_COMPLETE_SHARE = 0.25  # With fewer complete trials, a step trains on filled-in ones too.
#: The bulk of a class is all but this share at each end, and fences stand this many spans outside.
TRIMMED_SHARE, FENCE_DISTANCE = 0.02, 0.4
#: A distance's AUC is this many standard errors below a half or, with few trials, this low.
STANDARD_ERRORS, PLAINLY_LOWER = 2, 0.15


class CrossFittedStep(RegisteredModule):
    """A step fitted on all the trials, and then one for each fold."""

    def __init__(self, fits: Sequence[Step]) -> None:
        super().__init__()
        self.fits = cast(Sequence[Step], nn.ModuleList(fits))


def fit_trees(tree: Tree, dev: Examples, chimeric: bool, cache: Cache | None) -> list[Tree]:
    """The whole's tree, then each fold's. A part learns from the earlier ones' out-of-fold outputs.

    A `cache` keeps each step, for runs that fit many trees with steps in common.
    """
    _learn_inputs(tree, dev.scores, dev.genuine, dev.folds)
    stray = (dev.scores < tree.fences[0]) | (dev.scores > tree.fences[1])
    scores = tree.orient(dev.scores.masked_fill(stray, torch.nan))
    tree.scale_ = fit_scale(dev.quality, ~dev.degraded) if tree.measures else None
    conditions = tree.conditions(scores, dev.quality)

    def steering_of(scores: Tensor) -> list[Steering] | None:
        return fit_steering(scores, conditions, dev.genuine, dev.folds) if tree.measures else None

    if of_inputs := steering_of(scores):
        by_fold = out_of_fold(of_inputs[1:], dev.folds.held_out, scores, conditions)
        scores = by_fold.where(dev.folds.held_out[:, None] >= 0, of_inputs[0](scores, conditions))
    columns, by_step = tree.named(scores), []
    for step in tree.steps:
        x = step.gather(columns)
        fit = partial(_fit_step, step, x, dev.labels, dev.folds, chimeric)
        key = x, dev.labels, dev.folds.training, dev.folds.held_out, chimeric
        by_step.append((cache.fitted(step, key, fit, x.device) if cache else fit()).fits)
        columns[step.name] = out_of_fold(by_step[-1][1:], dev.folds.held_out, x)
    of_output = steering_of(columns[FUSED][:, None])

    measures = tree.measures if of_inputs or of_output else []
    trees = [Tree(tree.inputs, steps, measures) for steps in zip(*by_step, strict=True)]
    for number, fitted in enumerate(trees):
        fitted.sign, fitted.finite_range, fitted.fences = tree.sign, tree.finite_range, tree.fences
        fitted.scale_ = tree.scale_ if measures else None
        fitted.input_steering_ = of_inputs[number] if of_inputs else None
        fitted.output_steering_ = of_output[number] if of_output else None
    return trees


def _learn_inputs(tree: Tree, scores: Tensor, genuine: Tensor, folds: Folds) -> None:
    signs, fences = [], []
    for name, column in zip(tree.inputs, scores.T, strict=True):
        with blaming(f"the dev scores of {name}"):
            fences.append(_fences(Roc(column.where(column.abs() < HUGE, torch.nan), genuine)))
        is_distance = all(_clearly_lower(column[rows], genuine[rows]) for rows in folds.training)
        signs.append(-1.0 if is_distance else 1.0)
    tree.sign = scores.new_tensor(signs)
    tree.fences = tree.finite_range = torch.stack(fences, 1)


def _fences(roc: Roc) -> Tensor:
    """(low, high): well outside the bulk of both classes, whatever a few stray scores are."""
    ends = []
    for side in (roc.genuine, roc.impostor):
        trimmed = min(math.ceil(TRIMMED_SHARE * len(side)), (len(side) - 1) // 2)
        ends += [side[trimmed], side[-1 - trimmed]]
    low, high = torch.stack(ends).aminmax()
    everything = torch.cat([roc.genuine, roc.impostor])
    span = high - low if high > low else spread(everything)
    return torch.stack([low - FENCE_DISTANCE * span, high + FENCE_DISTANCE * span])


def _clearly_lower(scores: Tensor, genuine: Tensor) -> bool:
    """Each fold must see this by itself. A direction that luck chose would flatter the folds."""
    with suppress(InputError):
        roc = Roc(scores, genuine)
        return roc.auc() < max(0.5 - STANDARD_ERRORS * roc.chance_auc_error(), PLAINLY_LOWER)
    return True


def _fit_step(
    step: Step, x: Tensor, labels: Tensor, folds: Folds, chimeric: bool
) -> CrossFittedStep:
    genuine = labels == GENUINE
    rows = _training_rows(step, x, genuine, folds)
    filled = torch.where(x.isnan(), x.nanmedian(0).values, x)
    normalised = step.normalizer.fit(filled[rows], genuine[rows])(filled)
    _learn_classes(step, normalised.masked_fill(x.isnan(), torch.nan), genuine)
    if len(step.inputs) == 1:
        return CrossFittedStep([step, *(copy.deepcopy(step) for _ in folds.training)])
    if chimeric:  # Pairing repeats each modality's trials, which are no more evidence for that.
        rows = rows[distinct_trials(filled[rows], genuine[rows])[0]]
    prepared, genuine, folds = step.prepare(x[rows]), genuine[rows], folds.take(rows)
    fusers = step.fuser.cross_fit(prepared, labels[rows], folds)
    sample = sample_per_class(genuine, ALIGNING_TRIALS, 0)
    outputs = torch.stack([fuser(prepared[sample]) for fuser in (step.fuser, *fusers)])
    lines = alignment(outputs[1:], outputs[0], genuine[sample], folds.take(sample))
    by_fold = [copy.deepcopy(step, memo={id(step.fuser): fuser}) for fuser in fusers]
    for fold_step, line in zip(by_fold, lines.T, strict=True):
        fold_step.alignment = line
    return CrossFittedStep([step, *by_fold])


def _training_rows(step: Step, x: Tensor, genuine: Tensor, folds: Folds) -> Tensor:
    sides = torch.cat([folds.training & genuine, folds.training & ~genuine])
    complete, scored = ~x.isnan().any(1), ~x.isnan().all(1)
    if not (sides & scored).any(1).all():
        raise InputError(f"step {step.name}: too few people have scores for its inputs")
    enough = (sides & complete).sum(1) >= MIN_COMPLETE_SHARE * (sides & scored).sum(1)
    return (complete if enough.all() else scored).nonzero()[:, 0]


def _learn_classes(step: Step, x: Tensor, genuine: Tensor) -> None:
    low, high = x[~genuine].nanmean(0), x[genuine].nanmean(0)
    noise = spread((x - torch.where(genuine[:, None], high, low)).nan_to_num())
    step.impostor_mean, step.separation = low, (high - low).clamp(min=1e-6)
    step.reliability = (step.separation / noise) ** 2
    if not step.fuser.monotone:
        lowest = x[~genuine].nanquantile(TRUSTED[0], 0, interpolation="nearest")
        highest = x[genuine].nanquantile(TRUSTED[1], 0, interpolation="nearest")
        step.bounds = torch.stack([lowest, highest]).sort(0).values
