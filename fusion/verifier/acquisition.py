"""From the samples of one probe or enrolment to each matcher's features."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from fusion.datasets.manifest import channel_number
from fusion.datasets.protocol import as_evidence
from fusion.datasets.sample import VIDEO, Sample
from fusion.datasets.videos import refusals, sound_and_picture
from fusion.errors import InputError, blaming
from fusion.frontends.base import FACE, VOICE, FrontEnd, Measures
from fusion.matchers.base import Matcher, extract, problem_with
from fusion.verifier.given import given_samples

NOTHING = "neither speech nor a face was found"


class Acquired(NamedTuple):
    """Each matcher's features, and each modality's measures or else its sample's name and fault."""

    features: dict[str, list[Tensor]]
    measures: dict[str, list[Measures]]
    problems: dict[str, tuple[str, str]]

    def require_usable(self) -> "Acquired":
        if self.problems:
            sample, reason = next(iter(self.problems.values()))
            raise InputError(f"{sample}: {reason}")
        return self


def acquire(
    front_ends: Mapping[str, FrontEnd],
    matchers: Mapping[str, Matcher],
    given: Mapping[str, Any],
    channel: int | str | None,
    device: torch.device,
) -> Acquired:
    if not matchers:
        raise InputError("this model was trained on score files, so it has no matchers")
    kinds = set(front_ends)
    if kinds & {VOICE, FACE}:
        kinds.add(VIDEO)
    side = None if channel is None else channel_number(str(channel))
    acquired = Acquired({}, {}, {})
    with tempfile.TemporaryDirectory(prefix="fusion-") as scratch:
        samples = [] if set(given) - kinds else list(given_samples(given, side, Path(scratch)))
        if not samples:
            raise InputError(f"give samples as {', '.join(f'{kind}=' for kind in sorted(kinds))}")
        try:
            for modality, own in as_evidence(sound_and_picture(samples)).items():
                if theirs := {n: m for n, m in matchers.items() if m.modality == modality}:
                    _add(acquired, front_ends[modality], theirs, own, device)
        except InputError as error:
            raise InputError(str(error).replace(scratch + os.sep, "")) from None
    if not acquired.features and not acquired.problems:
        acquired.problems[VIDEO] = samples[0].name, NOTHING
    return acquired


def _add(
    acquired: Acquired,
    front_end: FrontEnd,
    matchers: Mapping[str, Matcher],
    samples: list[Sample],
    device: torch.device,
) -> None:
    """The samples of one modality."""
    decoded = [sample.read(front_end.device_beside(device)) for sample in samples]
    extracted = extract(front_end, matchers, decoded, device)
    reasons: dict[Sample, str] = {}
    for name, found in extracted.features.items():
        for sample, rows in zip(samples, found, strict=True):
            with blaming(sample.name):
                if isinstance(rows, Tensor):
                    matchers[name].check(rows)
            if problem := problem_with(rows, name, matchers[name]):
                reasons.setdefault(sample, problem.reason)
    usable = [number for number, sample in enumerate(samples) if sample not in reasons]
    if refused := refusals(samples, reasons):
        sample, reason = next(iter(refused.items()))
        acquired.problems[sample.modality] = sample.name, reason
    elif usable:
        acquired.measures[samples[0].modality] = [extracted.measures[n] for n in usable]
        for name, found in extracted.features.items():
            acquired.features[name] = [cast(Tensor, found[n]) for n in usable]
