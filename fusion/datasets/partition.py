"""Which modalities are of the same people, and the splits and roles that a corpus leaves open."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from typing import Any, TypeVar

from fusion.datasets.sample import BACKGROUND, DEV, ENROL, EVAL, FACE, PROBE, VOICE, Sample
from fusion.errors import InputError

ENROL_SHARE = 0.4
BACKGROUND_SHARE = 0.25
MIN_SUBJECTS_FOR_BACKGROUND = 24

Item = TypeVar("Item")


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> dict[Any, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def populations(samples: list[Sample], chimeric: bool | None) -> dict[str, list[Sample]]:
    """The samples of each group of modalities that share their people, under its first modality.

    Unless `chimeric` says, modalities are of the same people if half of either's subjects agree.
    """
    by_modality = grouped(samples, lambda sample: sample.modality)
    groups: dict[str, list[Sample]] = {}
    for name in sorted(by_modality, key=lambda name: (name != VOICE, name != FACE, name)):
        own = by_modality[name]
        overlaps = {first: _overlap(own, others) for first, others in groups.items()}
        best = max(overlaps, key=lambda first: overlaps[first], default=name)
        apart = chimeric is True and name == FACE
        if groups and (chimeric is False or (overlaps[best][0] and not apart)):
            groups[best] += own
        else:
            groups[name] = own
    return groups


def _overlap(first: list[Sample], second: list[Sample]) -> tuple[bool, int]:
    a, b = ({sample.subject for sample in samples} for samples in (first, second))
    occasions = {(s.subject, s.stem) for s in first} & {(s.subject, s.stem) for s in second}
    return 2 * len(a & b) >= min(len(a), len(b)), len(occasions)


def _shuffled(names: Iterable[str], *seed: object) -> list[str]:
    """An order in which two names keep their places whatever others there are."""
    return sorted(set(names), key=lambda name: hashlib.sha256(repr((seed, name)).encode()).digest())


def with_splits(samples: list[Sample], seed: int, all_eval: bool) -> list[Sample]:
    """Deal the subjects of one population into splits, unless they have them already."""
    if any(sample.split for sample in samples):
        if unsplit := [s for s in samples if not s.split and s.role != ENROL]:
            raise InputError(f"{unsplit[0].name} has no split, though other samples have one")
        return [
            replace(sample, split=split) if split != sample.split else sample
            for sample in samples
            for split in ([sample.split] if sample.split else [DEV, EVAL])
        ]
    subjects = _shuffled((sample.subject for sample in samples), seed)
    voices = any(sample.modality == VOICE for sample in samples)
    enough = voices and len(subjects) >= MIN_SUBJECTS_FOR_BACKGROUND
    background = int(len(subjects) * BACKGROUND_SHARE) if enough else 0
    split = {
        subject: EVAL
        if all_eval
        else BACKGROUND
        if i < background
        else (DEV, EVAL)[(i - background) % 2]
        for i, subject in enumerate(subjects)
    }
    return [replace(sample, split=split[sample.subject]) for sample in samples]


def with_roles(samples: list[Sample], seed: int) -> list[Sample]:
    """Enrol some of each subject's sessions, or samples if there is one session; probe the rest."""
    result = [sample for sample in samples if sample.role or sample.split == BACKGROUND]
    tested = (sample for sample in samples if sample.split != BACKGROUND)
    for (_, subject, _), own in grouped(tested, lambda s: (s.split, s.subject, s.modality)).items():
        if not (unassigned := [sample for sample in own if not sample.role]):
            continue
        if len(unassigned) < len(own):
            raise InputError(
                f"{unassigned[0].name} has no role, though other samples of {subject} do"
            )
        by_session = len({sample.session for sample in own}) > 1
        units = [sample.session if by_session else sample.stem for sample in own]
        order = _shuffled(units, seed, subject)
        enrolled = order[: max(1, round(ENROL_SHARE * len(order)))]
        result += [
            replace(sample, role=ENROL if unit in enrolled else PROBE)
            for sample, unit in zip(own, units, strict=True)
        ]
    return result
