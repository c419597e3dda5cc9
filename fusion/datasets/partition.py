"""Which modalities are of the same people, and the splits and roles that a corpus leaves open."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import replace
from typing import Any

from fusion.datasets.sample import ENROL, PROBE, Sample
from fusion.errors import InputError
from fusion.frontends.base import FACE, VOICE
from fusion.splits import BACKGROUND, DEV, EVAL, deal_subjects, shuffled_names

ENROL_SHARE = 0.4
MIN_SUBJECTS_FOR_BACKGROUND = 24


def grouped[Item](items: Iterable[Item], key: Callable[[Item], Hashable]) -> dict[Any, list[Item]]:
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
        overlaps = {first: _overlap(by_modality[name], others) for first, others in groups.items()}
        best = max(overlaps, key=lambda first: overlaps[first], default=name)
        apart = chimeric is True and name == FACE
        if groups and (chimeric is False or (overlaps[best][0] and not apart)):
            groups[best] += by_modality[name]
        else:
            groups[name] = by_modality[name]
    return groups


def _overlap(first: list[Sample], second: list[Sample]) -> tuple[bool, int]:
    a, b = ({sample.subject for sample in samples} for samples in (first, second))
    occasions = {(s.subject, s.stem) for s in first} & {(s.subject, s.stem) for s in second}
    return 2 * len(a & b) >= min(len(a), len(b)), len(occasions)


def without_copies(samples: list[Sample]) -> list[Sample]:
    """One file of each content for each subject, so that none can both enrol and probe."""
    originals: dict[tuple[str, ...], Sample] = {}
    for sample in sorted(samples, key=lambda s: (s.role != ENROL, len(s.name))):
        originals.setdefault((sample.subject, sample.modality, sample.fingerprint), sample)
    kept = {sample.source for sample in originals.values()}
    return [sample for sample in samples if sample.source in kept]


def with_splits(samples: list[Sample], seed: int, seen: Collection[str] | None) -> list[Sample]:
    """Deal the subjects of one population into splits, unless they have them already.

    Given the fingerprints that a saved model has `seen`, all but their subjects are eval.
    """
    if any(sample.split for sample in samples):
        if unsplit := [s for s in samples if not s.split and s.role != ENROL]:
            raise InputError(f"{unsplit[0].name} has no split, though other samples have one")
        return [
            replace(sample, split=split) if split != sample.split else sample
            for sample in samples
            for split in ([sample.split] if sample.split else [DEV, EVAL])
        ]
    if seen is not None:
        known = {sample.subject for sample in samples if sample.fingerprint in seen}
        return [replace(s, split=BACKGROUND if s.subject in known else EVAL) for s in samples]
    subjects = {sample.subject for sample in samples}
    voices = any(sample.modality == VOICE for sample in samples)
    split = deal_subjects(subjects, seed, voices and len(subjects) >= MIN_SUBJECTS_FOR_BACKGROUND)
    return [replace(sample, split=split[sample.subject]) for sample in samples]


def with_roles(samples: list[Sample], seed: int) -> list[Sample]:
    """Enrol some of each subject's sessions, or samples if there is one session; probe the rest."""
    result = [sample for sample in samples if sample.role or sample.split == BACKGROUND]
    tested = (sample for sample in samples if sample.split != BACKGROUND)
    people = grouped(tested, lambda s: (s.split, s.subject, s.modality))
    for (_, subject, _), theirs in people.items():
        if not (unassigned := [sample for sample in theirs if not sample.role]):
            continue
        if len(unassigned) < len(theirs):
            raise InputError(f"{unassigned[0].name} has no role, though others of {subject} do")
        by_session = len({sample.session for sample in theirs}) > 1
        units = [sample.session if by_session else sample.stem for sample in theirs]
        order = shuffled_names(units, seed, subject)
        enrolled = order[: max(1, round(ENROL_SHARE * len(order)))]
        result += [
            replace(sample, role=ENROL if unit in enrolled else PROBE)
            for sample, unit in zip(theirs, units, strict=True)
        ]
    return result
