"""A list of trials between samples, matched with the samples of a corpus."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import torch
from torch import Tensor

from fusion.datasets.partition import grouped
from fusion.datasets.protocol import MAX_TRIALS
from fusion.datasets.sample import SUFFIX, Sample
from fusion.errors import InputError, blaming
from fusion.io.scores.labels import final_labels
from fusion.io.scores.reader import read_pairs
from fusion.trials import GENUINE, IMPOSTOR, UNLABELLED, number_names

STRAY_LABELS = 0.01  # If more disagree with the subjects, the folders are not people.


class PairList(NamedTuple):
    """`sides` has the samples of each name. `pairs` has the numbers of a probe and a claim."""

    names: list[str]
    sides: list[list[Sample]]
    pairs: Tensor
    labels: Tensor


class Names:
    """A list may give any end of a sample's path, with any suffix or none, or Kaldi's hyphens."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        self.by_subject = grouped(samples, lambda sample: sample.subject)
        self.by_ending: dict[str, list[Sample]] = defaultdict(list)
        for sample in samples:
            for ending in _endings(sample.name):
                self.by_ending[ending].append(sample)

    def samples(self, name: str) -> list[Sample]:
        """One of each modality, or none."""
        whole, *shorter = _endings(name)
        found = self.by_ending.get(whole) or self._named_in_full(shorter)
        if not found or _are_one_occasion(found):
            return found
        if _are_one_occasion(exact := [s for s in found if f"/{s.label}".endswith(f"/{name}")]):
            return exact
        raise InputError(f"'{name}' fits several samples; give its path, such as {found[0].label}")

    def _named_in_full(self, endings: list[str]) -> list[Sample]:
        """A list's path may begin above the corpus's folder, but must end with a whole name."""
        for ending in endings:
            candidates = self.by_ending.get(ending, [])
            if found := [sample for sample in candidates if _endings(sample.name)[0] == ending]:
                return found
        return []


def _endings(name: str) -> list[str]:
    parts = SUFFIX.sub("", name).replace("\\", "/").split("/")
    return ["-".join(parts[start:]) for start in range(len(parts))]


def _are_one_occasion(samples: Sequence[Sample]) -> bool:
    modalities = {sample.modality for sample in samples}
    return len(modalities) == len(samples) and len({sample.subject for sample in samples}) == 1


def read_pair_list(path: Path, format: str | Sequence[str], corpus: Names) -> PairList:
    frame = read_pairs(path, format)
    with blaming(path):
        if len(frame) > MAX_TRIALS:
            raise InputError(f"it is past the limit of {MAX_TRIALS:,} trials")
        if (empty := frame["claim"].is_null() | frame["probe"].is_null()).any():
            raise InputError(f"pair {empty.arg_true()[0] + 1} lacks a name")
        labels = final_labels(frame.select(pl.col("^(label|attack)$"), "probe"))[0]
        pairs = number_names(frame["probe"], frame["claim"]).long()
        names = pl.concat([frame["claim"].unique(), frame["probe"].unique()]).unique().sort()
        sides = _sides(names.to_list(), set(pairs[:, 0].unique().tolist()), corpus)
        if lacking := [name for name, side in zip(names, sides, strict=True) if not side]:
            raise InputError(
                f"{len(lacking):,} of its {len(names):,} names, such as '{lacking[0]}', are of no "
                "sample in data.root"
            )
    codes = torch.from_numpy(labels.fill_null(UNLABELLED).to_numpy(writable=True))
    return PairList(names.to_list(), sides, pairs, codes)


def _sides(names: list[str], probing: set[int], corpus: Names) -> list[list[Sample]]:
    """A claim may also name a subject, who is then enrolled with all samples but the probes."""
    sides = [corpus.samples(name) for name in names]
    if subjects := {number for number, side in enumerate(sides) if not side} - probing:
        probes = {sample for number in probing for sample in sides[number]}
        for number in subjects:
            theirs = corpus.by_subject.get(names[number], [])
            sides[number] = [sample for sample in theirs if sample not in probes]
    return sides


def with_known_people(lists: Mapping[str, PairList]) -> dict[str, PairList] | None:
    """With any missing labels taken from the subjects, or None if those do not fit the labels."""
    labelled = {}
    for split, listed in lists.items():
        subjects = pl.Series([side[0].subject for side in listed.sides])
        person = number_names(subjects)[:, 0]
        same = person[listed.pairs[:, 0]] == person[listed.pairs[:, 1]]
        given = (listed.labels == GENUINE) | (listed.labels == IMPOSTOR)
        wrong = given & (same != (listed.labels == GENUINE))
        if (subjects == "").any() or wrong.sum() > STRAY_LABELS * given.sum():
            return None
        labels = listed.labels.where(listed.labels != UNLABELLED, same.char())
        labelled[split] = listed._replace(labels=labels)
    return labelled


def with_linked_people(listed: PairList) -> PairList:
    """Where the corpus does not say who is who, genuine pairs link the samples of one person."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    probes, claims = listed.pairs[listed.labels == GENUINE].numpy().T
    count = len(listed.names)
    links = coo_array((np.ones(len(probes)), (probes, claims)), (count, count))
    person = connected_components(links)[1]
    first_of_person = np.unique(person, return_index=True)[1]
    subjects = [listed.names[first] for first in first_of_person[person]]
    sides = [
        [replace(sample, subject=subject) for sample in side]
        for side, subject in zip(listed.sides, subjects, strict=True)
    ]
    return listed._replace(sides=sides)
