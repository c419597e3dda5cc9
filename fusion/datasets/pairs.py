"""The splits and protocols of a corpus whose trials are listed as pairs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from fusion.datasets.pair_list import (
    Names,
    PairList,
    read_pair_list,
    with_known_people,
    with_linked_people,
)
from fusion.datasets.partition import grouped
from fusion.datasets.protocol import Protocol, as_evidence
from fusion.datasets.sample import Sample
from fusion.splits import BACKGROUND, DEV, EVAL, shuffled_names
from fusion.trials import GENUINE, IMPOSTOR

#: With no dev list, up to half of the unlisted people become dev, if that gives enough.
LEAST_DEV_PEOPLE, MOST_DEV_PEOPLE = 10, 300
DEV_SAMPLES = 20  # Of each person, all of which meet each other.
IMPOSTORS_PER_GENUINE = 2


class Paired(NamedTuple):
    samples: list[Sample]
    protocols: dict[str, Protocol]
    notes: list[str]


def pair_up(
    samples: list[Sample],
    files: Mapping[str, Path],
    format: str | Sequence[str],
    seed: int,
    needs_dev: bool,
    seconds: float | None,
) -> Paired:
    """If too few people are unlisted to make a dev, the one list is dev, and there is no eval."""
    names, notes = Names(samples), []
    lists = {split: read_pair_list(path, format, names) for split, path in files.items()}
    listed = [sample for one in lists.values() for side in one.sides for sample in side]
    people, modalities = {s.subject for s in listed} | {""}, {s.modality for s in listed}
    others = [s for s in samples if s.subject not in people and s.modality in modalities]
    if known := with_known_people(lists):
        lists = known
    else:
        lists, others = {split: with_linked_people(one) for split, one in lists.items()}, []
        notes.append("The corpus does not say who is who, so people are what genuine pairs link.")
    if unused := len(samples) - len(others) - len(set(listed)):
        notes.append(f"{unused:,} samples are neither in a pair nor background, and were left out.")
    if needs_dev and DEV not in lists:
        if made := _dev_pairs(others, seed):
            lists[DEV], chosen = made, {side[0].subject for side in made.sides}
            others = [sample for sample in others if sample.subject not in chosen]
            notes.append(f"Dev is {len(made.pairs):,} pairs of {len(chosen)} people in no list.")
        else:
            lists = {DEV: lists[EVAL]}
    protocols = {split: _protocol(one, split, seconds) for split, one in lists.items()}
    background = [replace(sample, split=BACKGROUND, role="") for sample in others]
    tested = [sample for protocol in protocols.values() for sample in protocol.samples]
    return Paired(background + tested, protocols, notes)


def _protocol(listed: PairList, split: str, seconds: float | None) -> Protocol:
    sides = [as_evidence([replace(s, split=split, role="") for s in side]) for side in listed.sides]
    (probes, probe), (claims, claim) = (c.unique(return_inverse=True) for c in listed.pairs.T)
    return Protocol(
        {listed.names[number]: sides[number] for number in claims.tolist()},
        [sides[number] for number in probes.tolist()],
        torch.stack([probe, claim], 1),
        listed.labels,
    ).cropped(seconds)


def _dev_pairs(samples: list[Sample], seed: int) -> PairList | None:
    """Genuine pairs are of two sessions, if the person has several."""
    people = grouped(samples, lambda sample: sample.subject)
    eligible = [name for name, own in people.items() if len({*map(_occasion, own)}) > 1]
    chosen = shuffled_names(eligible, seed, "pairs")[: min(len(people) // 2, MOST_DEV_PEOPLE)]
    if len(chosen) < LEAST_DEV_PEOPLE:
        return None
    random = np.random.default_rng(seed)
    sides: list[list[Sample]] = []
    genuine: list[tuple[int, int]] = []
    for subject in chosen:
        occasions = list(grouped(people[subject], _occasion).values())
        own = [occasions[i] for i in random.permutation(len(occasions))[:DEV_SAMPLES]]
        sessions, start = [side[0].session for side in own], len(sides)
        pairs = [(a, b) for a in range(len(own)) for b in range(a)]
        apart = [(a, b) for a, b in pairs if sessions[a] != sessions[b]]
        genuine += [(start + a, start + b) for a, b in apart or pairs]
        sides += own
    owners = np.array([side[0].subject for side in sides])
    drawn = random.integers(len(sides), size=(IMPOSTORS_PER_GENUINE * len(genuine), 2))
    first, second = owners[drawn].T
    drawn = np.unique(drawn[first != second], axis=0)
    both = torch.from_numpy(np.concatenate([genuine, drawn]))
    labels = torch.from_numpy(np.repeat([GENUINE, IMPOSTOR], [len(genuine), len(drawn)])).char()
    return PairList([side[0].label for side in sides], sides, both, labels)


def _occasion(sample: Sample) -> tuple[str, str]:
    return sample.session, sample.stem
