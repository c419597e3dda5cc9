"""Comparing the folds' fits with the whole's, and choosing a setting on held-out people."""

from collections.abc import Iterable

import torch
from torch import Tensor

from fusion.metrics.costs import log_loss_bits
from fusion.solvers.calibration import fit_line
from fusion.solvers.newton import balancing_weights
from fusion.splits import Folds
from fusion.tensors import group_reduce, sample_per_class

PATIENCE = 2
ALIGNING_TRIALS = 2000  # Of each class.
#: The quantiles that alignment matches: they lie on either side of where decisions are made.
IMPOSTOR_LEVELS, GENUINE_LEVELS = (0.5, 0.97), (0.3,)


def alignment(by_fold: Tensor, whole: Tensor, genuine: Tensor, folds: Folds) -> Tensor:
    """(offsets, slopes) that put each fold's scores (folds, trials) on the scale of `whole`.

    A threshold is set on the folds' fits but used with the whole's, so they must agree. On each
    fold's training trials, the lines match the impostors' upper tail and the classes' distance.
    """
    scores = torch.stack([by_fold, whole.expand_as(by_fold)])
    sample = sample_per_class(genuine, ALIGNING_TRIALS, 0)

    def marks(rows: Tensor, levels: tuple[float, ...]) -> Tensor:
        trained_on = scores[..., rows].masked_fill(~folds.training[:, rows], torch.nan)
        return trained_on.nanquantile(scores.new_tensor(levels), 2)

    middle, tail = marks(sample[~genuine[sample]], IMPOSTOR_LEVELS)
    fold_gap, whole_gap = marks(sample[genuine[sample]], GENUINE_LEVELS)[0] - middle
    slope = whole_gap / fold_gap
    slope = torch.where((slope > 0) & slope.isfinite(), slope, 1)
    return torch.stack([(tail[1] - slope * tail[0]).nan_to_num(), slope])


def fold_losses(by_fold: Tensor, whole: Tensor, genuine: Tensor, folds: Folds) -> Tensor:
    """Each fold's part of the calibrated out-of-fold Cllr, from its scores (folds, trials)."""
    offsets, slopes = alignment(by_fold, whole, genuine, folds)[..., None]
    scores = (offsets + slopes * by_fold).gather(0, folds.held_out.clamp(min=0)[None])[0]
    held = folds.held_out >= 0
    scores, genuine = scores[held], genuine[held]
    offset, slope = fit_line(scores, genuine)
    losses = balancing_weights(genuine) * log_loss_bits(offset + slope * scores, genuine)
    return group_reduce(losses, folds.held_out[held], len(folds.training)) / len(losses)


def clearly_better(losses: Tensor, other: Tensor) -> bool:
    """By more than the standard error of the folds' differences."""
    gain = other - losses
    return bool(gain.mean() > gain.std(correction=0) / max(len(gain) - 1, 1) ** 0.5)


def simplest_good[Candidate](candidates: Iterable[tuple[Candidate, Tensor]]) -> Candidate:
    """Of (candidate, fold losses), simplest first: the first that the best does not clearly beat.

    Candidates are no longer drawn once PATIENCE in a row have failed to be the best.
    """
    seen: list[tuple[Candidate, Tensor]] = []
    for candidate in candidates:
        seen.append(candidate)
        best = int(torch.stack([losses.sum() for _, losses in seen]).argmin())
        if len(seen) - 1 - best >= PATIENCE:
            break
    return next(simple for simple, losses in seen if not clearly_better(seen[best][1], losses))
