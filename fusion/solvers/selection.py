"""Choosing a setting by the loss on held-out people."""

from collections.abc import Iterable
from typing import TypeVar

import torch
from torch import Tensor

from fusion.metrics.costs import log_loss_bits
from fusion.solvers.calibration import calibrate
from fusion.solvers.newton import balancing_weights
from fusion.splits import Folds
from fusion.tensors import group_reduce

PATIENCE = 2

Candidate = TypeVar("Candidate")


def fold_losses(by_fold: Tensor, whole: Tensor, genuine: Tensor, folds: Folds) -> Tensor:
    """Each fold's part of the calibrated out-of-fold Cllr, from its scores (folds, trials)."""
    offsets, slopes = folds.alignment(by_fold, whole, genuine)[..., None]
    scores = (offsets + slopes * by_fold).gather(0, folds.held_out.clamp(min=0)[None])[0]
    held = folds.held_out >= 0
    scores, genuine = scores[held], genuine[held]
    offset, slope = calibrate(scores, genuine)
    losses = balancing_weights(genuine) * log_loss_bits(offset + slope * scores, genuine)
    return group_reduce(losses, folds.held_out[held], len(folds.training)) / len(losses)


def clearly_better(losses: Tensor, other: Tensor) -> bool:
    """By more than the standard error of the folds' differences."""
    gain = other - losses
    return bool(gain.mean() > gain.std(correction=0) / max(len(gain) - 1, 1) ** 0.5)


def simplest_good(candidates: Iterable[tuple[Candidate, Tensor]]) -> Candidate:
    """Of (candidate, fold losses), simplest first: the first that the best does not clearly beat.

    Candidates are no longer drawn once PATIENCE in a row have failed to be the best.
    """
    seen: list[tuple[Candidate, Tensor]] = []
    for candidate in candidates:
        seen.append(candidate)
        best = int(torch.stack([losses.sum() for _, losses in seen]).argmin())
        if len(seen) - 1 - best >= PATIENCE:
            break
    return next(own for own, losses in seen if not clearly_better(seen[best][1], losses))
