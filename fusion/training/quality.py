"""The quality of a probe and of an enrolment, from the front ends' measures of their samples."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean

import torch
from torch import Tensor

from fusion.datasets.protocol import Evidence, Protocol
from fusion.datasets.sample import Sample
from fusion.frontends.base import FrontEnd, Measures
from fusion.frontends.speech import LOG_SECONDS
from fusion.trials import QUALITY

#: The measures of the usable samples of a probe or an enrolment, by modality.
Measured = Mapping[str, Sequence[Measures]]


def probe_quality(front_ends: Mapping[str, FrontEnd], measured: Measured) -> dict[str, float]:
    """Means, since a probe's samples are scored one by one. NaN for a modality that has none."""
    return {
        f"{QUALITY}{modality}_probe_{name}": value
        for modality, front_end in front_ends.items()
        for name, value in _means(front_end, measured.get(modality, [])).items()
    }


def enrolment_quality(front_ends: Mapping[str, FrontEnd], measured: Measured) -> dict[str, float]:
    """Likewise, but with the samples' number, and all their speech, since a template pools it."""
    quality: dict[str, float] = {}
    for modality, front_end in front_ends.items():
        samples = measured.get(modality, [])
        values = _means(front_end, samples) | {"log_count": math.log(len(samples) or math.nan)}
        if samples and LOG_SECONDS in values:
            values[LOG_SECONDS] = math.log(sum(math.exp(one[LOG_SECONDS]) for one in samples))
        quality |= {f"{QUALITY}{modality}_enrolment_{name}": v for name, v in values.items()}
    return quality


def _means(front_end: FrontEnd, samples: Sequence[Measures]) -> Measures:
    return {
        name: fmean(sample[name] for sample in samples) if samples else math.nan
        for name in front_end.measures
    }


def trial_quality(
    front_ends: Mapping[str, FrontEnd],
    protocol: Protocol,
    usable: Mapping[Sample, Measures],
    device: torch.device,
) -> dict[str, Tensor]:
    """`Trials.quality` for the protocol's pairs."""

    def measured(evidence: Evidence) -> Measured:
        return {m: [usable[s] for s in samples if s in usable] for m, samples in evidence.items()}

    probes = [probe_quality(front_ends, measured(probe)) for probe in protocol.probes]
    claims = [enrolment_quality(front_ends, measured(e)) for e in protocol.enrolment.values()]
    quality = {}
    for side, numbers in zip((probes, claims), protocol.pairs.to(device).T, strict=True):
        for name in side[0]:
            values = torch.tensor([one[name] for one in side], dtype=torch.float64, device=device)
            quality[name] = values[numbers]
    return quality
