"""Dividing one table of trials so that the parts share no person."""

from dataclasses import replace

import torch
from torch import Tensor

from fusion.errors import InputError
from fusion.splits import deal_rows
from fusion.trials import Trials, deal_people


def assign_parts(trials: Trials, parts: int, seed: int) -> tuple[Tensor, str]:
    """The part (trials, people in a trial) of everyone in each trial, and what was dealt."""
    people = trials.people
    if people is not None:
        dealt = torch.cat([deal_people(ids, parts, seed) for ids in people.unbind(1)], 1)
        sides = [(dealt == part).all(1) for part in range(parts)]
        if all((s & trials.genuine).any() and (s & ~trials.genuine).any() for s in sides):
            return dealt, trials.unit
        if len(people.unique()) > 2:
            raise InputError(
                f"there are too few people to make {parts} parts that share none and that each "
                "have genuine and impostor trials; give data.dev and data.eval"
            )
    return deal_rows(trials.genuine, parts, seed)[:, None], "rows"


def halve(trials: Trials, seed: int) -> tuple[Trials, Trials]:
    """Dev and eval. A trial that sets a person of one against a person of the other is left out."""
    dealt, unit = assign_parts(trials, 2, seed)
    dev, test = (trials.take((dealt == part).all(1)) for part in (0, 1))
    crossing = {"left out: people of both dev and eval": len(trials) - len(dev) - len(test)}
    note = f"There was no eval file, so the trials were split into dev and eval by {unit}."
    dev = replace(dev, accounting=trials.accounting | crossing, notes=[*trials.notes, note])
    return dev, replace(test, accounting={}, notes=[])
