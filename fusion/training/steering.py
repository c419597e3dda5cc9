"""Learning what quality does to each score, as far as held-out people bear it out."""

import math
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from fusion.errors import InputError
from fusion.metrics.roc import Roc
from fusion.model.quality import QualityScale, Steering
from fusion.solvers.calibration import fit_line
from fusion.solvers.newton import LOGISTIC, balancing_weights, minimise, signed_rows
from fusion.splits import Folds
from fusion.tensors import in_blocks, sample_per_class, spread
from fusion.workers import side_by_side

TRIMMED_SHARE = 0.005  # At each end of a measure's range, so that a stray value sets no limit.
MAX_TRIALS = 10_000  # Of each class.
COST = 30  # Of the mean logistic loss, against a unit penalty on quality's effects.
WORTHWHILE = 0.998  # A freer fit must bring the held-out loss down to this share.
RELAXED = 3  # And one this much larger is spared most of it.
TOLERANCE = 3e-3  # The step that promises this little leaves about its square.
TELLING_AUC = 0.75
UNPENALISED = 30  # A feature this much larger needs so small a weight that the penalty spares it.


def varies(measure: Tensor) -> bool:
    """Nothing can be learned of a measure that nearly all trials share."""
    return bool(_limits(measure).diff() > 0)


def tells_label(measure: Tensor, genuine: Tensor) -> bool:
    """Such a measure would let in any impostor who brings samples of the right quality."""
    with suppress(InputError):
        return abs(Roc(measure, genuine).auc() - 0.5) > TELLING_AUC - 0.5
    return True  # It is known for one class only.


def _limits(values: Tensor) -> Tensor:
    known = values[values.isfinite()].double()
    levels = known.new_tensor([TRIMMED_SHARE, 1 - TRIMMED_SHARE])
    return known.quantile(levels) if len(known) else torch.zeros_like(levels)


def fit_scale(quality: Tensor, regular: Tensor) -> QualityScale:
    """The typical trial is the mean of the `regular` ones, as opposed to those that we degraded."""
    scale, limits = QualityScale(), torch.stack([_limits(column) for column in quality.T], 1)
    quality = quality.clamp(*limits)
    mean = quality.nanmean(0)
    scale.learn(limits=limits, mean=mean, deviation=(quality - mean).square().nanmean(0).sqrt())
    scale.learn(typical=scale.powers(quality[regular]).nanmean(0).nan_to_num())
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
    effects_on = partial(_effects_on, conditions=conditions, genuine=genuine, folds=folds)
    effects = side_by_side(effects_on, scores.T, scores.device)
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
    features = torch.cat([UNPENALISED * x, conditions, conditions * x], 1)
    features = signed_rows(features.float(), genuine)  # Twice as fast, and precise enough.
    costs = (COST / len(genuine) * balancing_weights(genuine, folds.with_whole())).float()

    measures, least = conditions.shape[1] // 2, math.inf
    best = features.new_zeros(len(costs), features.shape[1])
    for power in (0, 1, 2):  # No effect, straight ones, and curved ones.
        wanted = torch.arange(2 * measures, device=x.device) < power * measures
        columns = pad(wanted.repeat(2), (2, 0), value=True).nonzero()[:, 0]
        fits = _cross_fit(features.index_select(1, columns), costs, best[0, columns])
        w = best.index_copy(1, columns, fits)
        loss = _held_out_loss((features @ w.T).to(x), genuine, folds)
        if loss < WORTHWHILE * least and (not power or w[:, 1].min() > 0):
            best, least = w, loss
    relative = best[:, 2:] / (UNPENALISED * best[:, 1:2])
    return _Effects(pivot, unit, relative.nan_to_num().to(x).view_as(nothing))


def _boundary(score: Tensor, genuine: Tensor) -> tuple[Tensor, Tensor]:
    """The middle and the deviation of the scores that could be of either class."""
    offset, slope = fit_line(score, genuine)
    doubt = balancing_weights(genuine) * LOGISTIC.curvature(offset + slope * score) + 1e-300
    middle = doubt @ score / doubt.sum()
    deviation = (doubt @ (score - middle).square() / doubt.sum()).sqrt()
    return middle, deviation.maximum(spread(score) / 100)


def _cross_fit(features: Tensor, costs: Tensor, start: Tensor) -> Tensor:
    """The weights (1 + folds, features) of the whole and of each fold, which starts from it."""
    whole = minimise(features, costs[:1], LOGISTIC, start[None], tolerance=TOLERANCE)

    def fit_folds(costs: Tensor) -> Tensor:
        starts = whole.expand(len(costs), -1)
        return minimise(features, costs, LOGISTIC, starts, tolerance=TOLERANCE)

    w = torch.cat([whole, in_blocks(fit_folds, costs[1:], features.numel())])
    return _unshrunk(features, costs, w) if len(start) > 2 else w


def _unshrunk(features: Tensor, costs: Tensor, w: Tensor) -> Tensor:
    """The penalty finds a steady direction for quality's effect, but leaves it too small."""
    size = w[:, 2:].norm(dim=1, keepdim=True) / RELAXED + torch.finfo(w.dtype).tiny
    direction = w[:, 2:] / size
    effect = direction @ features[:, 2:].T
    along = torch.cat([features[:, :2].expand(len(w), -1, -1), effect[..., None]], 2)
    w_along = minimise(along, costs, LOGISTIC, torch.cat([w[:, :2], size], 1), tolerance=TOLERANCE)
    return torch.cat([w_along[:, :2], direction * w_along[:, 2:]], 1)


def _held_out_loss(margins: Tensor, genuine: Tensor, folds: Folds) -> float:
    """From margins (trials, 1 + folds)."""
    held = folds.held_out >= 0
    margin = margins[held].gather(1, 1 + folds.held_out[held, None])[:, 0]
    return float(balancing_weights(genuine[held]) @ LOGISTIC.value(margin))
