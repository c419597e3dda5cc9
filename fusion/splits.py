"""Folds whose held-out trials share no person with their training trials."""

from dataclasses import dataclass
from itertools import combinations

import torch
from torch import Tensor

from fusion.tensors import permutation, sample_per_class
from fusion.trials import Trials, deal_people

GROUPS = 5
ALIGNING_TRIALS = 2000  # Of each class.


@dataclass(frozen=True)
class Folds:
    """`training` masks (folds, trials), and for each trial the fold that holds it out, or -1."""

    training: Tensor
    held_out: Tensor
    unit: str

    def take(self, rows: Tensor) -> "Folds":
        return Folds(self.training[:, rows], self.held_out[rows], self.unit)

    def alignment(self, by_fold: Tensor, whole: Tensor, genuine: Tensor) -> Tensor:
        """(offsets, slopes) that put each fold's scores (folds, trials) on the scale of `whole`.

        A threshold is set on the folds' fits but used with the whole's, so they must agree. On each
        fold's training trials, the lines match the impostors' upper tail and the classes' distance.
        """
        scores = torch.stack([by_fold, whole.expand_as(by_fold)])
        marks: list[Tensor] = []
        some = sample_per_class(genuine, ALIGNING_TRIALS, 0)
        for rows, levels in ((some[~genuine[some]], (0.5, 0.97)), (some[genuine[some]], (0.3,))):
            own = scores[..., rows].masked_fill(~self.training[:, rows], torch.nan)
            marks += own.nanquantile(own.new_tensor(levels), 2).unbind()
        middle, tail, low_genuine = marks
        slope = (low_genuine - middle)[1] / (low_genuine - middle)[0]
        slope = torch.where((slope > 0) & slope.isfinite(), slope, 1)
        return torch.stack([(tail[1] - slope * tail[0]).nan_to_num(), slope])


def make_folds(trials: Trials, seed: int) -> Folds:
    """Folds over the best ids that leave both classes on both sides: people, claims, or rows."""
    genuine, people = trials.genuine, trials.people
    options = [] if people is None else [(trials.unit, people), ("claims", people[:, :1, :1])]
    for unit, ids in options:
        groups = torch.cat([deal_people(modality, GROUPS, seed) for modality in ids.unbind(1)], 1)
        if _usable(folds := _hold_out(groups, unit), genuine):
            return folds
    if _usable(folds := _hold_out(deal_rows(genuine, GROUPS, seed)[:, None], "rows"), genuine):
        return folds
    return Folds(
        torch.ones_like(genuine)[None], torch.zeros_like(genuine).long(), "nothing (too few trials)"
    )


def deal_rows(genuine: Tensor, groups: int, seed: int) -> Tensor:
    """A random group for each trial, with both classes spread evenly."""
    order = permutation(len(genuine), seed, genuine.device)
    order = torch.cat([order[genuine[order]], order[~genuine[order]]])
    dealt = torch.arange(len(order), device=order.device) % groups
    return torch.empty_like(order).index_copy_(0, order, dealt)


def _hold_out(groups: Tensor, unit: str) -> Folds:
    """Hold out each group, or each pair of groups where trials set one group against another.

    With single groups, the impostor trials between groups (most of them) would never be held out.
    """
    present = groups.unique().tolist()
    size = 2 if (groups != groups[:, :1]).any() else 1
    choices = list(combinations(present, size))
    bits = torch.zeros_like(groups[:, 0])
    for column in groups.unbind(1):
        bits |= 1 << column
    held_out = torch.full_like(bits, -1)
    training = []
    for fold, chosen in enumerate(choices):
        inside = sum(1 << group for group in chosen)
        training.append(bits & inside == 0)
        held_out.masked_fill_(bits & ~inside == 0, fold)
    if size == 2:
        # Within-group trials could go to any pair with that group; spread them over the pairs.
        for group, neighbour in zip(present, present[1:] + present[:1], strict=True):
            held_out.masked_fill_(
                bits == 1 << group, choices.index(tuple(sorted((group, neighbour))))
            )
    return Folds(torch.stack(training), held_out, unit)


def _usable(folds: Folds, genuine: Tensor) -> bool:
    held = folds.held_out >= 0
    sides = torch.cat([folds.training, held[None]])
    both = (sides & genuine).any(1) & (sides & ~genuine).any(1)
    return bool(both.all() and held[~genuine].double().mean() > 0.1)
