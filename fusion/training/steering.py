"""Learning what quality does to each score, as far as held-out people bear it out."""

from collections.abc import Iterator, Mapping
from operator import itemgetter
from typing import NamedTuple

import torch
from torch import Tensor

from fusion.model.quality import QualityScale, Steering
from fusion.solvers.calibration import fit_line
from fusion.solvers.newton import LOGISTIC, balancing_weights, minimise, signed_rows
from fusion.splits import Folds
from fusion.tensors import sample_per_class, spread

TRIMMED_SHARE = 0.005  # At each end of a measure's range, so that a stray value sets no limit.
MAX_TRIALS = 10_000  # Of each class.
COSTS = (10, 100, 1000)  # Of the mean logistic loss, against a unit penalty on quality's effects.
UNPENALISED = 30  # A feature this much larger needs so small a weight that the penalty spares it.


def varying(quality: Mapping[str, Tensor]) -> list[str]:
    """The measures that differ between trials. Nothing can be learned of any other."""
    return [name for name, values in quality.items() if _limits(values).diff() > 0]


def _limits(values: Tensor) -> Tensor:
    known = values[values.isfinite()].double()
    levels = known.new_tensor([TRIMMED_SHARE, 1 - TRIMMED_SHARE])
    return known.quantile(levels) if len(known) else torch.zeros_like(levels)


def fit_scale(quality: Tensor, regular: Tensor) -> QualityScale:
    """The typical trial is the mean of the `regular` ones, as opposed to those that we degraded."""
    scale, limits = QualityScale(), torch.stack([_limits(column) for column in quality.T], 1)
    quality = quality.clamp(*limits)
    mean = quality.nanmean(0)
    typical = quality[regular].nanmean(0)
    deviation = (quality - mean).square().nanmean(0).sqrt()
    scale.learn(limits=limits, typical=typical.where(~typical.isnan(), mean), deviation=deviation)
    return scale


class _Effects(NamedTuple):
    """On one score. `weights` is (1 + folds, 2, conditions): each fit's shifts and gains."""

    pivot: Tensor
    unit: Tensor
    weights: Tensor


def fit_steering(
    scores: Tensor, conditions: Tensor, genuine: Tensor, folds: Folds
) -> list[Steering] | None:
    """The whole's steering and then each fold's, or None if quality helps no score."""
    effects = [_effects_on(column, conditions, genuine, folds) for column in scores.T]
    pivot, unit, weights = (torch.stack(parts, -1) for parts in zip(*effects, strict=True))
    if not weights.any():
        return None
    fits = [Steering() for _ in weights]
    for steering, (shifts, gains) in zip(fits, weights, strict=True):
        steering.learn(pivot=pivot, unit=unit, shifts=shifts, gains=gains)
    return fits


def _effects_on(score: Tensor, conditions: Tensor, genuine: Tensor, folds: Folds) -> _Effects:
    """By logistic regression on the score, the conditions and their products with the score."""
    nothing = conditions.new_zeros(1 + len(folds.training), 2, conditions.shape[1])
    rows = (~score.isnan()).nonzero()[:, 0]
    rows = rows[sample_per_class(genuine[rows], MAX_TRIALS, 0)]
    score, conditions, genuine = score[rows], conditions[rows], genuine[rows]
    if not (folds := folds.take(rows)).have_both_classes(genuine):
        return _Effects(score.new_zeros(()), score.new_ones(()), nothing)
    pivot, unit = _boundary(score, genuine)
    x = ((score - pivot) / unit)[:, None]
    features = signed_rows(torch.cat([UNPENALISED * x, conditions, conditions * x], 1), genuine)

    def candidates() -> Iterator[tuple[Tensor, float]]:
        w = _cross_fit(features[:, :2], COSTS[-1], genuine, folds, None)
        yield nothing, _held_out_loss(features[:, :2] @ w.T, genuine, folds)
        w = torch.cat([w, nothing.flatten(1)], 1)
        for cost in COSTS:
            w = _cross_fit(features, cost, genuine, folds, w)
            if (slopes := UNPENALISED * w[:, 1:2]).min() > 0:
                relative = (w[:, 2:] / slopes).view_as(nothing)
                yield relative, _held_out_loss(features @ w.T, genuine, folds)

    return _Effects(pivot, unit, min(candidates(), key=itemgetter(1))[0])


def _boundary(score: Tensor, genuine: Tensor) -> tuple[Tensor, Tensor]:
    """The middle and the deviation of the scores that could be of either class."""
    offset, slope = fit_line(score, genuine)
    doubt = balancing_weights(genuine) * LOGISTIC.curvature(offset + slope * score) + 1e-300
    middle = doubt @ score / doubt.sum()
    deviation = (doubt @ (score - middle).square() / doubt.sum()).sqrt()
    return middle, deviation.maximum(spread(score) / 100)


def _cross_fit(
    features: Tensor, cost: float, genuine: Tensor, folds: Folds, starts: Tensor | None
) -> Tensor:
    """The weights (1 + folds, features) of the whole and of each fold."""
    fits: list[Tensor] = []
    for number, rows in enumerate((torch.ones_like(genuine), *folds.training)):
        costs = cost * balancing_weights(genuine[rows]) / rows.sum()
        start = None if starts is None else starts[number]
        fits.append(minimise(features[rows], costs, LOGISTIC, start, tolerance=1e-4))
    return torch.stack(fits)


def _held_out_loss(margins: Tensor, genuine: Tensor, folds: Folds) -> float:
    """From margins (trials, 1 + folds)."""
    held = folds.held_out >= 0
    margin = margins[held].gather(1, 1 + folds.held_out[held, None])[:, 0]
    return float(balancing_weights(genuine[held]) @ LOGISTIC.value(margin))
