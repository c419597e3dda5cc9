"""Who is enrolled, what each probe consists of, and which probe is tried against which claim."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter, itemgetter

import polars as pl
import torch
from torch import Tensor

from fusion.datasets.partition import grouped
from fusion.datasets.sample import ENROL, PROBE, Sample
from fusion.datasets.videos import refusals, with_all_parts
from fusion.errors import InputError
from fusion.frontends.base import FACE, VOICE
from fusion.trials import GENUINE, Trials, number_names

MAX_TRIALS = 50_000_000
#: Samples are of one occasion by the first of these that pairs any; the last pairs them in order.
OCCASION_KEYS = attrgetter("session", "stem"), *map(attrgetter, ("stem", "session", "subject"))

#: One person's samples of one occasion, or of their enrolment, by modality.
Evidence = dict[str, list[Sample]]


def samples_of(evidence: Evidence) -> list[Sample]:
    return [sample for samples in evidence.values() for sample in samples]


@dataclass(frozen=True)
class Protocol:
    """One split of one population.

    `listed` is (trials, 2) numbers of a probe and a claim. A pair list also gives their `labels`,
    and enrols each sample under its own name, not its subject's.
    """

    enrolment: dict[str, Evidence]
    probes: list[Evidence]
    listed: Tensor | None = None
    labels: Tensor | None = None

    def check_size(self) -> None:
        probes, claims = len(self.probes), len(self.enrolment)
        if self.listed is None and probes * claims > MAX_TRIALS:
            raise InputError(
                f"{probes:,} probes against {claims:,} subjects are past the limit of "
                f"{MAX_TRIALS:,} trials; list the ones you want in trials.csv"
            )

    @property
    def pairs(self) -> Tensor:
        if self.listed is not None:
            return self.listed
        self.check_size()
        sizes = len(self.probes), len(self.enrolment)
        return torch.cartesian_prod(*(torch.arange(size, device="cpu") for size in sizes))

    @cached_property
    def samples(self) -> list[Sample]:
        evidence = (*self.enrolment.values(), *self.probes)
        return list(dict.fromkeys(sample for one in evidence for sample in samples_of(one)))

    @property
    def modalities(self) -> set[str]:
        return {sample.modality for sample in self.samples}

    @cached_property
    def subjects(self) -> tuple[list[str], list[str]]:
        """Whose each probe is, and each claim."""
        probing, claimed = (
            [next(iter(evidence.values()))[0].subject for evidence in side]
            for side in (self.probes, self.enrolment.values())
        )
        return probing, claimed

    @property
    def genuine(self) -> Tensor:
        if self.labels is not None:
            return self.labels == GENUINE
        people = number_names(pl.Series([*self.subjects[0], *self.subjects[1]]))[:, 0]
        return people[self.pairs[:, 0]] == people[len(self.probes) + self.pairs[:, 1]]

    @property
    def tested_subjects(self) -> list[str]:
        """Those who are enrolled and have a probe."""
        return sorted(set(self.subjects[0]) & set(self.subjects[1]))

    def take(self, rows: Tensor) -> "Protocol":
        """Only these of the pairs."""
        labels = None if self.labels is None else self.labels[rows]
        return replace(self, listed=self.pairs[rows], labels=labels)

    def restricted(self, subjects: set[str]) -> "Protocol":
        """These subjects' probes against all of their claims, or their pairs of a pair list."""
        if self.labels is not None:
            return self.take(self.without({*self.subjects[0], *self.subjects[1]} - subjects))
        return Protocol(
            {claim: evidence for claim, evidence in self.enrolment.items() if claim in subjects},
            [probe for probe in self.probes if samples_of(probe)[0].subject in subjects],
        )

    def without(self, people: set[str]) -> Tensor:
        """Which of the pairs involve none of these people."""
        probe, claim = (
            torch.tensor([n not in people for n in s], device="cpu") for s in self.subjects
        )
        return probe[self.pairs[:, 0]] & claim[self.pairs[:, 1]]

    def cropped(self, seconds: float | None) -> "Protocol":
        """With only so much of each probe's recording."""
        if seconds is None:
            return self

        def crop(probe: Evidence) -> Evidence:
            if VOICE not in probe:
                return probe
            return probe | {VOICE: [replace(sample, seconds=seconds) for sample in probe[VOICE]]}

        return replace(self, probes=list(map(crop, self.probes)))

    def trials(self, names: list[str], scores: Tensor, problems: Mapping[Sample, str]) -> Trials:
        """The table for scores (pairs, names). Any `problem` says why the probe is refused."""
        probe, claim = (column.numpy() for column in self.pairs.unbind(1))
        samples = list(map(samples_of, self.probes))
        labels = ["+".join(dict.fromkeys(sample.label for sample in own)) for own in samples]
        probes = pl.DataFrame(
            {"subject": self.subjects[0], "probe": labels} | _side_columns(samples)
        )
        if problems:
            reasons = [next(iter(refusals(own, problems).values()), None) for own in samples]
            if any(reasons):
                probes = probes.with_columns(problem=pl.Series(reasons))
        claims = pl.DataFrame({"claim": self.subjects[1]})
        if self.labels is not None:
            claims = claims.with_columns(model=pl.Series(list(self.enrolment)))
        ids = claims[claim].hstack(probes[probe])
        codes = self.genuine.char() if self.labels is None else self.labels
        return Trials(names, scores, codes.to(scores.device), ids)


def _side_columns(probes: list[list[Sample]]) -> dict[str, pl.Series]:
    """What the manifest says of each probe: the value of its first sample that has one."""

    def first(name: str, own: list[Sample]) -> str | None:
        return next((sample.side[name] for sample in own if name in sample.side), None)

    names = dict.fromkeys(name for own in probes for sample in own for name in sample.side)
    return {
        name: pl.Series([first(name, own) for own in probes], dtype=pl.String) for name in names
    }


def as_evidence(samples: Sequence[Sample]) -> Evidence:
    return grouped(with_all_parts(samples), lambda sample: sample.modality)


def make_protocol(samples: Sequence[Sample], seconds: float | None, images: int) -> Protocol:
    """All against all. Probe recordings are cropped to `seconds`; a probe has `images` faces."""
    ordered = sorted(samples, key=lambda sample: (sample.subject, _natural(sample.label)))
    enrolled = grouped((s for s in ordered if s.role == ENROL), lambda sample: sample.subject)
    probing = grouped((s for s in ordered if s.role == PROBE), lambda sample: sample.subject)
    order = list(dict.fromkeys(sample.modality for sample in samples))

    def by_modality(theirs: list[Sample]) -> Evidence:
        groups = grouped(theirs, lambda sample: sample.modality)
        return {modality: groups[modality] for modality in order if modality in groups}

    probes = []
    for theirs in probing.values():
        probes += _with_more_faces(_occasions(by_modality(theirs)), images)
    return Protocol(
        {name: as_evidence(samples_of(by_modality(theirs))) for name, theirs in enrolled.items()},
        [as_evidence(samples_of(probe)) for probe in probes],
    ).cropped(seconds)


def _natural(name: str) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def _occasions(evidence: Evidence) -> list[Evidence]:
    """One subject's probes. Where a modality has fewer samples of an occasion, they recur."""
    probes: list[Evidence] = []
    for modality, samples in evidence.items():
        for key in OCCASION_KEYS:
            waiting = grouped(samples, key)
            places = [(key(s), i) for i, probe in enumerate(probes) for s in samples_of(probe)]
            partners = grouped(dict.fromkeys(places), itemgetter(0))
            if waiting.keys() & partners.keys():
                break
        for value, alike in waiting.items():
            others = [probes[i] for _, i in partners.get(value, [])]
            for i in range(max(len(alike), len(others))):
                sample = [alike[i % len(alike)]]
                if i < len(others):
                    others[i][modality] = sample
                else:
                    probes.append((others[i % len(others)] if others else {}) | {modality: sample})
    return probes


def _with_more_faces(probes: list[Evidence], count: int) -> list[Evidence]:
    """Each probe's face is joined by the subject's next ones."""
    if count == 1:
        return probes
    faces = list(dict.fromkeys(probe[FACE][0] for probe in probes if FACE in probe))
    for probe in probes:
        if FACE in probe:
            at = faces.index(probe[FACE][0])
            probe[FACE] = (faces[at:] + faces[:at])[:count]
    return probes
