"""Dealing people into splits, halves and folds.

A stored run finds its eval people by dealing them again from its seed, so no deal may ever change.
"""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import combinations

import torch
from torch import Tensor
from torch.nn.functional import pad

from fusion.errors import InputError
from fusion.tensors import permutation
from fusion.trials import Trials
from fusion.workers import side_by_side

BACKGROUND, DEV, EVAL = "background", "dev", "eval"
BACKGROUND_SHARE = 0.25
FOLD_GROUPS, MATCHER_GROUPS = 5, 4  # A matcher is dearer to fit: six times, not ten.
MIN_HELD_OUT_SHARE = 0.1  # Of the impostor trials, or the folds could not set a threshold.


def shuffled_names(names: Iterable[str], *seed: object) -> list[str]:
    """An order in which two names keep their places whatever others there are."""
    return sorted(set(names), key=lambda name: hashlib.sha256(repr((seed, name)).encode()).digest())


def deal_subjects(names: Iterable[str], seed: int, with_background: bool) -> dict[str, str]:
    """The split of each subject of a corpus."""
    subjects = shuffled_names(names, seed)
    background = int(len(subjects) * BACKGROUND_SHARE) if with_background else 0
    tested = {name: (DEV, EVAL)[i % 2] for i, name in enumerate(subjects[background:])}
    return dict.fromkeys(subjects[:background], BACKGROUND) | tested


def matcher_folds(names: Iterable[str], seed: int) -> list[set[str]]:
    """Sets of people to hold out in turn, such that any two are held out together at least once."""
    people = shuffled_names(names, seed, "matchers")
    groups = [set(people[start::MATCHER_GROUPS]) for start in range(MATCHER_GROUPS)]
    return [first | second for first, second in combinations(groups, 2) if first | second]


def deal_people(people: Tensor, groups: int, seed: int) -> Tensor:
    """The group (trials, 2 × modalities) of everyone in `Trials.people`, dealt evenly at random."""
    dealt = []
    for ids in people.unbind(1):
        present = torch.bincount(ids.flatten()) > 0
        group = permutation(int(present.sum()), seed, ids.device) % groups
        dealt.append(group[present.cumsum(0) - 1][ids])
    return torch.cat(dealt, 1)


def deal_rows(genuine: Tensor, groups: int, seed: int) -> Tensor:
    """For want of people, a random group (trials, 1) that spreads both classes evenly."""
    order = permutation(len(genuine), seed, genuine.device)
    order = torch.cat([order[genuine[order]], order[~genuine[order]]])
    dealt = torch.arange(len(order), device=order.device) % groups
    return torch.empty_like(order).index_copy_(0, order, dealt)[:, None]


def deal_parts(trials: Trials, parts: int, seed: int) -> tuple[Tensor, str]:
    """The part of everyone in each trial, such that each has both classes, and what was dealt."""
    if (people := trials.people) is not None:
        dealt = deal_people(people, parts, seed)
        inside = torch.stack([(dealt == part).all(1) for part in range(parts)])
        if _have_both_classes(inside, trials.genuine):
            return dealt, trials.unit
        if len(people.unique()) > 2:
            raise InputError(
                f"there are too few people to make {parts} parts that share none and that each "
                "have genuine and impostor trials; give data.dev and data.eval"
            )
    return deal_rows(trials.genuine, parts, seed), "rows"


def halve(trials: Trials, seed: int) -> tuple[Trials, Trials]:
    """Dev and eval. A trial that sets a person of one against a person of the other is left out."""
    dealt, unit = deal_parts(trials, 2, seed)
    dev, test = (trials.take((dealt == part).all(1)) for part in (0, 1))
    crossing = {"left out: people of both dev and eval": len(trials) - len(dev) - len(test)}
    note = f"There was no eval file, so the trials were split into dev and eval by {unit}."
    dev = replace(dev, accounting=trials.accounting | crossing, notes=[*trials.notes, note])
    return dev, replace(test, accounting={}, notes=[])


@dataclass(frozen=True)
class Folds:
    """`training` masks (folds, trials), and for each trial the fold that holds it out, or -1."""

    training: Tensor
    held_out: Tensor
    unit: str

    def take(self, rows: Tensor | slice) -> "Folds":
        return Folds(self.training[:, rows], self.held_out[rows], self.unit)

    def with_whole(self) -> Tensor:
        """The training masks (1 + folds, trials) of the fit on all the trials and of each fold."""
        return pad(self.training, (0, 0, 1, 0), value=True)

    def have_both_classes(self, genuine: Tensor) -> bool:
        """In each fold's training trials, and among those that are held out."""
        return _have_both_classes(torch.cat([self.training, self.held_out[None] >= 0]), genuine)


def out_of_fold(fits: Iterable[Callable[..., Tensor]], fold: Tensor, *tables: Tensor) -> Tensor:
    """Each trial's output from the fit of the fold that holds it out, or NaN if none does."""
    fits = list(fits)
    held = fold == torch.arange(len(fits), device=fold.device)[:, None]
    rows, sizes = held.nonzero()[:, 1], held.sum(1).tolist()
    own_rows = rows.split(sizes)

    def output(number: int) -> Tensor:
        return fits[number](*(table[own_rows[number]] for table in tables))

    outputs = side_by_side(output, range(len(fits)), fold.device)
    blank = outputs[0].new_full((len(fold), *outputs[0].shape[1:]), torch.nan)
    return blank.index_copy(0, rows, torch.cat(outputs))


def make_folds(trials: Trials, seed: int) -> Folds:
    """Folds over the best ids that leave both classes on both sides: people, claims, or rows."""
    genuine, people = trials.genuine, trials.people
    options = [] if people is None else [(trials.unit, people), ("claims", people[:, :1, :1])]
    for unit, ids in options:
        if _usable(folds := _hold_out(deal_people(ids, FOLD_GROUPS, seed), unit), genuine):
            return folds
    if _usable(folds := _hold_out(deal_rows(genuine, FOLD_GROUPS, seed), "rows"), genuine):
        return folds
    everything = torch.ones_like(genuine)
    return Folds(everything[None], (~everything).long(), "nothing (too few trials)")


def _hold_out(groups: Tensor, unit: str) -> Folds:
    """Hold out each group, or each pair of groups where trials set one group against another.

    With single groups, the impostor trials between groups (most of them) would never be held out.
    """
    present = groups.unique().tolist()
    size = 2 if (groups != groups[:, :1]).any() else 1
    choices = list(combinations(present, size))
    involved = torch.zeros_like(groups[:, 0])  # One bit for each group that a trial involves.
    for column in groups.unbind(1):
        involved |= 1 << column
    held_out, training = torch.full_like(involved, -1), []
    for fold, chosen in enumerate(choices):
        inside = sum(1 << group for group in chosen)
        training.append(involved & inside == 0)
        held_out.masked_fill_(involved & ~inside == 0, fold)
    if size == 2:
        # Within-group trials could go to any pair with that group; spread them over the pairs.
        for group, neighbour in zip(present, present[1:] + present[:1], strict=True):
            fold = choices.index(tuple(sorted((group, neighbour))))
            held_out.masked_fill_(involved == 1 << group, fold)
    return Folds(torch.stack(training), held_out, unit)


def _usable(folds: Folds, genuine: Tensor) -> bool:
    held = folds.held_out >= 0
    enough = bool(held[~genuine].double().mean() > MIN_HELD_OUT_SHARE)
    return enough and folds.have_both_classes(genuine)


def _have_both_classes(masks: Tensor, genuine: Tensor) -> bool:
    return bool(((masks & genuine).any(1) & (masks & ~genuine).any(1)).all())
