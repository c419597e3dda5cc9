"""Dev's trials again, with shorter probes and fewer enrolment samples.

They are tried in three rounds. Each person enrols in turn with one sample, two and all, in another
order for each modality, and each probe is whole in one round and cropped in the other two. So
every mixture occurs, and quality says nothing about who a person is or about a trial's label.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch

from fusion.datasets.chimeric import concatenate
from fusion.datasets.protocol import Evidence, Protocol
from fusion.datasets.sample import Sample
from fusion.frontends.base import Measures
from fusion.frontends.speech import LOG_SECONDS
from fusion.splits import DEV
from fusion.training.matching import Matching
from fusion.trials import Trials

ENROLMENT_SIZES = 1, 2, 0  # 0 is all.
ROUNDS = len(ENROLMENT_SIZES)
CROP_LENGTHS = 3
SHORTEST_SECONDS = 1.5  # Or half of a recording that has under twice this.
MAX_TRIALS = 100_000  # Of one round. Beyond that, only a share of the probes is tried.


def degraded_parts(matching: Matching, seed: int) -> dict[str, Trials] | None:
    """The trials of each population, or None if no sample can be cropped or left out."""
    rounds, degraded = {}, False
    for population, protocol in matching.corpus.split(DEV).items():
        if usable := matching.usable(protocol):
            rounds[population] = degraded_protocols(protocol, usable, seed)
            degraded |= any(set(one.samples) != set(protocol.samples) for one in rounds[population])
    if not degraded:
        return None
    matching.store.prepare(s for theirs in rounds.values() for one in theirs for s in one.samples)
    parts = {}
    for population, protocols in rounds.items():
        trials = concatenate([matching.score({population: one})[population] for one in protocols])
        trials = trials.take(~trials.refused)
        parts[population] = replace(trials, ids=trials.ids.drop("problem", strict=False))
    return parts


def degraded_protocols(
    protocol: Protocol, usable: Mapping[Sample, Measures], seed: int
) -> list[Protocol]:
    """One for each round."""
    random, pairs = np.random.default_rng(seed), protocol.pairs
    order = random.permutation(len(protocol.probes))
    tried = order < math.ceil(len(order) * MAX_TRIALS / len(pairs))
    fewer = protocol if tried.all() else protocol.take(torch.from_numpy(tried)[pairs[:, 0]])
    lengths, whole_in = np.divmod(order, ROUNDS)
    cropped = [
        _cropped(probe, usable, int(length) % CROP_LENGTHS) if is_tried else probe
        for probe, length, is_tried in zip(protocol.probes, lengths, tried, strict=True)
    ]
    return [
        Protocol(
            enrolment,
            [protocol.probes[i] if whole_in[i] == turn else crop for i, crop in enumerate(cropped)],
            fewer.listed,
            fewer.labels,
        )
        for turn, enrolment in enumerate(_smaller_enrolments(protocol, usable, random))
    ]


def _cropped(probe: Evidence, usable: Mapping[Sample, Measures], length: int) -> Evidence:
    def crop(sample: Sample) -> Sample:
        seconds = math.exp(usable.get(sample, {}).get(LOG_SECONDS, -math.inf))
        if seconds < SHORTEST_SECONDS:
            return sample
        return replace(sample, seconds=crop_lengths(seconds)[length])

    return {modality: list(map(crop, samples)) for modality, samples in probe.items()}


def crop_lengths(seconds: float) -> list[float]:
    """Equal steps of the logarithm up to the whole: 1.5, 3 and 6 s for a recording of 12."""
    shortest = min(SHORTEST_SECONDS, seconds / 2)
    shares = np.arange(CROP_LENGTHS) / CROP_LENGTHS
    return (shortest * (seconds / shortest) ** shares).round(1).tolist()


def _smaller_enrolments(
    protocol: Protocol, usable: Mapping[Sample, Measures], random: np.random.Generator
) -> list[dict[str, Evidence]]:
    people = protocol.enrolment
    rounds = [{claim: dict(people[claim]) for claim in people} for _ in range(ROUNDS)]
    for modality in sorted(protocol.modalities):
        for claim, first in zip(people, random.permutation(len(people)), strict=True):
            samples = [sample for sample in people[claim].get(modality, []) if sample in usable]
            for enrolment, size in zip(rounds, np.roll(ENROLMENT_SIZES, first), strict=True):
                if size and size < len(samples):
                    chosen = random.choice(len(samples), size, replace=False)
                    enrolment[claim][modality] = [samples[i] for i in chosen]
    return rounds
