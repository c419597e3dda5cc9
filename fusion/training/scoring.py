"""One matcher's scores for the trials of a protocol."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from fusion.datasets.protocol import Protocol
from fusion.datasets.sample import Sample
from fusion.matchers.base import Matcher
from fusion.matchers.embedding import VectorMatcher
from fusion.tensors import block_rows, group_reduce, owners_of
from fusion.training.features import progress

#: A batch scores all its probes against all their claims. It ends before this many times the
#: wanted scores would be computed.
MAX_WASTE = 2
#: The features of a sample under one matcher, with no rows if it is unusable.
Features = Callable[[Sample], Tensor]


class Wanted(NamedTuple):
    """Ascending pairs of a probe's sample and a claim, by their numbers. A sample of -1 is none."""

    samples: list[Sample]
    enrolments: list[list[Sample]]
    sample_of: np.ndarray
    claim_of: np.ndarray


def score_protocol(
    name: str, matcher: Matcher, protocol: Protocol, features: Features, device: torch.device
) -> Tensor:
    """Scores (trials, columns), NaN where missing. A probe of several samples gets their mean."""
    probe, claim = protocol.pairs.numpy().T
    enrolments = [evidence.get(matcher.modality, []) for evidence in protocol.enrolment.values()]
    by_probe = [probe.get(matcher.modality, []) for probe in protocol.probes]
    numbers: dict[Sample, int] = {}
    slots = np.full((max([1, *map(len, by_probe)]), len(by_probe)), -1)
    for column in np.flatnonzero(np.bincount(probe)).tolist():
        for row, sample in enumerate(by_probe[column]):
            slots[row, column] = numbers.setdefault(sample, len(numbers))

    codes = np.where(slots[:, probe] >= 0, slots[:, probe] * len(enrolments) + claim, -1)
    wanted, where = np.unique(codes, return_inverse=True)
    size = len(wanted), len(matcher.columns(name))
    scores = torch.full(size, torch.nan, dtype=torch.float64, device=device)
    trials = Wanted(list(numbers), enrolments, *np.divmod(wanted, len(enrolments)))
    if isinstance(matcher, VectorMatcher):
        _score_vectors(scores, matcher, trials, features)
    else:
        _score_batches(scores, name, matcher, trials, features)
    return scores[torch.from_numpy(where.reshape(codes.shape)).to(device)].nanmean(0)


def _score_vectors(
    scores: Tensor, matcher: VectorMatcher, wanted: Wanted, features: Features
) -> None:
    """All at once. A sample that is both a probe and a whole enrolment meets the cohort once."""
    claims = np.unique(wanted.claim_of[wanted.sample_of >= 0]).tolist()
    sides = [[sample] for sample in wanted.samples] + [wanted.enrolments[c] for c in claims]
    found = {sample: features(sample) for side in sides for sample in side}
    usable = {s: n for n, s in enumerate(s for s, rows in found.items() if rows.shape[0])}
    if not usable:
        return
    members = [tuple(usable[sample] for sample in side if sample in usable) for side in sides]
    groups = {group: n for n, group in enumerate(dict.fromkeys(filter(None, members)))}
    back_end, device = matcher.back_end, scores.device
    units = back_end.project(matcher.embed([found[sample] for sample in usable]))
    if any(len(group) > 1 for group in groups):
        rows, owners = (
            [n for group in groups for n in group],
            owners_of([*map(len, groups)], device),
        )
        units = normalize(group_reduce(units[rows], owners, len(groups)))
    table = back_end.with_spread(units)

    places = np.array([groups.get(group, -1) for group in members])
    of_claim = np.full(len(wanted.enrolments), -1)
    of_claim[claims] = places[len(wanted.samples) :]
    pairs = np.stack([places[wanted.sample_of], of_claim[wanted.claim_of]], 1)
    possible = (wanted.sample_of >= 0) & (pairs >= 0).all(1)
    positions, listed = (torch.from_numpy(a).to(device) for a in (possible, pairs[possible]))
    scores[positions, 0] = back_end.compare(table, table, listed).double()


def _score_batches(
    scores: Tensor, name: str, matcher: Matcher, wanted: Wanted, features: Features
) -> None:
    templates: dict[int, Tensor] = {}
    for number in progress(np.unique(wanted.claim_of).tolist(), f"Enrolling {name}"):
        if usable := [rows for rows in map(features, wanted.enrolments[number]) if len(rows)]:
            templates[number] = matcher.enrol(usable)
    possible = np.flatnonzero(np.isin(wanted.claim_of, list(templates)))
    sample_of, claim_of = wanted.sample_of[possible], wanted.claim_of[possible]
    for probes, positions in _batches(name, wanted.samples, sample_of, claim_of, features):
        rows = np.concatenate(positions)
        claims, columns = np.unique(claim_of[rows], return_inverse=True)
        owners = np.repeat(np.arange(len(probes)), list(map(len, positions)))
        index = torch.from_numpy(np.stack([possible[rows], owners, columns])).to(scores.device)
        found = matcher(probes, [templates[number] for number in claims])
        scores[index[0]] = found[index[1], index[2]].double()


def _batches(
    name: str,
    samples: list[Sample],
    sample_of: np.ndarray,
    claim_of: np.ndarray,
    features: Features,
) -> Iterator[tuple[list[Tensor], list[np.ndarray]]]:
    """Probes' features with the positions of their trials, those with like claims together."""
    ends = np.searchsorted(sample_of, np.arange(len(samples) + 1))
    tried = [number for number in range(len(samples)) if ends[number + 1] > ends[number]]
    tried.sort(key=lambda number: (claim_of[ends[number]], claim_of[ends[number + 1] - 1]))
    probes: list[Tensor] = []
    positions: list[np.ndarray] = []
    claims: set[int] = set()
    size = wanted = 0
    for number in progress(tried, f"Scoring {name}"):
        if not len(rows := features(samples[number])):
            continue
        trials = np.arange(ends[number], ends[number + 1])
        more = claims | (its_claims := set(claim_of[trials].tolist()))
        full = size * (len(more) + rows.shape[1]) > 2 * block_rows(1, rows)
        if full or (len(probes) + 1) * len(more) > MAX_WASTE * (wanted + len(trials)):
            yield probes, positions
            probes, positions, more, size, wanted = [], [], its_claims, 0, 0
        probes.append(rows)
        positions.append(trials)
        claims, size, wanted = more, size + len(rows), wanted + len(trials)
    if probes:
        yield probes, positions
