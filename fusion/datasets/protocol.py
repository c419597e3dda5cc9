"""Who is enrolled, what each probe consists of, and which probe is tried against which claim."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter, itemgetter

import polars as pl
import torch
from torch import Tensor

from fusion.datasets.partition import grouped
from fusion.datasets.sample import ENROL, PROBE, Sample
from fusion.errors import InputError
from fusion.frontends.base import FACE, VOICE
from fusion.trials import Trials

MAX_TRIALS = 50_000_000
#: Samples are of one occasion by the first of these that pairs any; the last pairs them in order.
OCCASION_KEYS = attrgetter("session", "stem"), *map(attrgetter, ("stem", "session", "subject"))

#: One person's samples of one occasion, or of their enrolment, by modality.
Evidence = dict[str, list[Sample]]


def samples_of(evidence: Evidence) -> list[Sample]:
    return [sample for samples in evidence.values() for sample in samples]


@dataclass(frozen=True)
class Protocol:
    """One split of one population. `listed` is (trials, 2) numbers of a probe and a claim."""

    enrolment: dict[str, Evidence]
    probes: list[Evidence]
    listed: Tensor | None = None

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

    @property
    def samples(self) -> list[Sample]:
        evidence = (*self.enrolment.values(), *self.probes)
        return list(dict.fromkeys(sample for one in evidence for sample in samples_of(one)))

    @property
    def modalities(self) -> set[str]:
        return {sample.modality for sample in self.samples}

    @property
    def tested_subjects(self) -> list[str]:
        """Those who are enrolled and have a probe."""
        return sorted(self.enrolment.keys() & {samples_of(p)[0].subject for p in self.probes})

    def restricted(self, subjects: set[str]) -> "Protocol":
        """These subjects' probes against all of their claims."""
        return Protocol(
            {claim: evidence for claim, evidence in self.enrolment.items() if claim in subjects},
            [probe for probe in self.probes if samples_of(probe)[0].subject in subjects],
        )

    def without(self, people: set[str]) -> Tensor:
        """Which of the pairs involve none of these people."""
        sides = [samples_of(probe)[0].subject for probe in self.probes], self.enrolment
        probe, claim = (torch.tensor([n not in people for n in s], device="cpu") for s in sides)
        return probe[self.pairs[:, 0]] & claim[self.pairs[:, 1]]

    def trials(self, names: list[str], scores: Tensor, problems: Mapping[Sample, str]) -> Trials:
        """The table for scores (pairs, names). Any `problem` says why the probe is refused."""
        probe, claim = (column.numpy() for column in self.pairs.unbind(1))
        described = [
            (samples[0].subject, "+".join(dict.fromkeys(sample.label for sample in samples)))
            for samples in map(samples_of, self.probes)
        ]
        probes = pl.DataFrame(described, schema=["subject", "probe"], orient="row")
        refusals = [[problems[s] for s in samples_of(p) if s in problems] for p in self.probes]
        if any(refusals):
            probes = probes.with_columns(problem=pl.Series([r[0] if r else None for r in refusals]))
        ids = probes[probe].insert_column(0, pl.Series("claim", list(self.enrolment))[claim])
        labels = (ids["claim"] == ids["subject"]).cast(pl.Int8).to_numpy(writable=True)
        return Trials(names, scores, torch.from_numpy(labels).to(scores.device), ids)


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
        cropped = [replace(s, seconds=seconds) if s.modality == VOICE else s for s in theirs]
        probes += _with_more_faces(_occasions(by_modality(cropped)), images)
    return Protocol({subject: by_modality(theirs) for subject, theirs in enrolled.items()}, probes)


def _natural(name: str) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def _occasions(evidence: Evidence) -> list[Evidence]:
    """One subject's probes."""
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
    faces = list(dict.fromkeys(probe[FACE][0] for probe in probes if FACE in probe))
    for probe in probes if count > 1 else ():
        if FACE in probe:
            at = faces.index(probe[FACE][0])
            probe[FACE] = (faces[at:] + faces[:at])[:count]
    return probes
