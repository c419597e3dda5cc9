"""One matcher's scores for the trials of a protocol."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from fusion.datasets.protocol import Protocol
from fusion.datasets.sample import Sample
from fusion.matchers.base import Matcher
from fusion.tensors import block_rows
from fusion.training.features import progress

#: A batch scores all its probes against all their claims. It ends before this many times the
#: wanted scores would be computed.
MAX_WASTE = 2
#: The features of a sample under one matcher, with no rows if it is unusable.
Features = Callable[[Sample], Tensor]


def enrol(matcher: Matcher, features: Sequence[Tensor]) -> Tensor | None:
    usable = [rows for rows in features if len(rows)]
    return matcher.enrol(usable) if usable else None


def score_protocol(
    name: str, matcher: Matcher, protocol: Protocol, features: Features, device: torch.device
) -> Tensor:
    """Scores (trials, columns), NaN where missing. A probe of several samples gets their mean."""
    probe, claim = protocol.pairs.numpy().T
    enrolments = [evidence.get(matcher.modality, []) for evidence in protocol.enrolment.values()]
    templates: list[Tensor | None] = [None] * len(enrolments)
    for number in progress(np.flatnonzero(np.bincount(claim)), f"Enrolling {name}"):
        templates[number] = enrol(matcher, [features(sample) for sample in enrolments[number]])
    by_probe = [probe.get(matcher.modality, []) for probe in protocol.probes]
    distinct = dict.fromkeys(sample for samples in by_probe for sample in samples)
    numbers = {sample: number for number, sample in enumerate(distinct)}
    slots = np.full((max([1, *map(len, by_probe)]), len(by_probe)), -1)
    for column, samples in zip(slots.T, by_probe, strict=True):
        column[: len(samples)] = [numbers[sample] for sample in samples]

    possible = (slots[:, probe] >= 0) & np.array([t is not None for t in templates])[claim]
    codes = np.where(possible, slots[:, probe] * len(templates) + claim, -1)
    wanted, where = np.unique(codes, return_inverse=True)
    size = len(wanted), len(matcher.columns(name))
    scores = torch.full(size, torch.nan, dtype=torch.float64, device=device)
    sample_of, claim_of = np.divmod(wanted, len(templates))
    for probes, positions in _batches(name, list(numbers), sample_of, claim_of, features):
        rows = np.concatenate(positions)
        claims, columns = np.unique(claim_of[rows], return_inverse=True)
        owners = np.repeat(np.arange(len(probes)), list(map(len, positions)))
        index = torch.from_numpy(np.stack([rows, owners, columns])).to(device)
        found = matcher(probes, [templates[number] for number in claims])
        scores[index[0]] = found[index[1], index[2]].double()
    return scores[torch.from_numpy(where.reshape(codes.shape)).to(device)].nanmean(0)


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
