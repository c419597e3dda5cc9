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
        found = self.by_ending.get(whole)
        # A list's path may begin above the corpus's folder, but must then end with a whole name.
        for ending in () if found else shorter:
            if found := [
                s for s in self.by_ending.get(ending, []) if _endings(s.name)[0] == ending
            ]:
                break
        if not found or _are_one_occasion(found):
            return found or []
        if _are_one_occasion(exact := [s for s in found if f"/{s.label}".endswith(f"/{name}")]):
            return exact
        raise InputError(f"'{name}' fits several samples; give its path, such as {found[0].label}")


def _endings(name: str) -> list[str]:
    parts = SUFFIX.sub("", name).replace("\\", "/").split("/")
    return ["-".join(parts[start:]) for start in range(len(parts))]


def _are_one_occasion(samples: Sequence[Sample]) -> bool:
    modalities = {sample.modality for sample in samples}
    return len(modalities) == len(samples) and len({sample.subject for sample in samples}) == 1


def read_pair_list(path: Path, format: str | Sequence[str], corpus: Names) -> PairList:
    """A claim may also name a subject, who is then enrolled with all samples but the probes."""
    frame = read_pairs(path, format)
    with blaming(path):
        if len(frame) > MAX_TRIALS:
            raise InputError(f"it is past the limit of {MAX_TRIALS:,} trials")
        if (empty := frame["claim"].is_null() | frame["probe"].is_null()).any():
            raise InputError(f"pair {empty.arg_true()[0] + 1} lacks a name")
        labels = final_labels(frame.select(pl.col("^(label|attack)$"), "probe"))[0]
        pairs = number_names(frame["probe"], frame["claim"]).long()
        names = pl.concat([frame["claim"].unique(), frame["probe"].unique()]).unique().sort()
        sides = [corpus.samples(name) for name in names]
        probing = set(pairs[:, 0].unique().tolist())
        if lacking := [number for number, side in enumerate(sides) if not side]:
            probes = {sample for number in probing for sample in sides[number]}
            for number in set(lacking) - probing:
                theirs = corpus.by_subject.get(names[number], [])
                sides[number] = [sample for sample in theirs if sample not in probes]
        if lacking := [name for name, side in zip(names, sides, strict=True) if not side]:
            raise InputError(
                f"{len(lacking):,} of its {len(names):,} names, such as '{lacking[0]}', are of no "
                "sample in data.root"
            )
    codes = torch.from_numpy(labels.fill_null(UNLABELLED).to_numpy(writable=True))
    return PairList(names.to_list(), sides, pairs, codes)


def with_known_people(lists: Mapping[str, PairList]) -> dict[str, PairList] | None:
    """With any missing labels taken from the subjects, or None if those do not fit the labels."""
    labelled = {}
    for split, listed in lists.items():
        subjects = pl.Series([side[0].subject for side in listed.sides])
        same = number_names(subjects)[:, 0][listed.pairs].diff()[:, 0] == 0
        given = (listed.labels == GENUINE) | (listed.labels == IMPOSTOR)
        wrong = given & (same != (listed.labels == GENUINE))
        if (subjects == "").any() or wrong.sum() > STRAY_LABELS * given.sum():
            return None
        labelled[split] = listed._replace(
            labels=listed.labels.where(listed.labels >= 0, same.char())
        )
    return labelled


def with_linked_people(listed: PairList) -> PairList:
    """Where the corpus does not say who is who, genuine pairs link the samples of one person."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links, size = listed.pairs[listed.labels == GENUINE].numpy().T, (len(listed.names),) * 2
    people = connected_components(coo_array((np.ones(links.shape[1]), tuple(links)), size))[1]
    first = np.unique(people, return_index=True)[1][people]
    sides = zip(listed.sides, first, strict=True)
    return listed._replace(
        sides=[[replace(s, subject=listed.names[i]) for s in side] for side, i in sides]
    )
