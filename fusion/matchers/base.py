from collections.abc import Sequence
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from fusion.registry import Part


class Matcher(Part):
    """Compares samples of one modality.

    Features are one tensor (items, values) per sample: frames, words, or a single row. A sample
    that yields nothing has no rows; the caller leaves it out and reports its scores as missing.
    """

    modality: str
    #: The settings that `extract` depends on. Cached features are keyed on these alone.
    feature_settings: ClassVar[tuple[str, ...]] = ()
    #: Whether `fit` needs many people, and so also takes enrolment samples where we deal the split.
    learns_from_enrolment: ClassVar[bool] = False

    def columns(self, name: str) -> list[str]:
        """The names of the scores, for a matcher configured as `name`."""
        return [name]

    def extract(self, samples: Any) -> list[Tensor]:
        """Features of a `Speech` batch, or of a list of images or vectors. Uses nothing learned."""
        raise NotImplementedError

    def check(self, features: Tensor) -> None:
        """Raise an `InputError` if one sample's features do not fit what was learned."""

    def fit(self, features: Sequence[Tensor], subjects: Sequence[int]) -> Self:
        """Learn from training samples. `features` may read each item from disk on access."""
        return self

    def fit_cohort(self, features: Sequence[Tensor], subjects: Sequence[int]) -> Self:
        """Called after `fit` with the same samples, if none of their subjects is ever tested."""
        return self

    def enrol(self, features: Sequence[Tensor]) -> Tensor:
        """One person's template, from at least one sample."""
        raise NotImplementedError

    def forward(self, probes: Sequence[Tensor], templates: Sequence[Tensor]) -> Tensor:
        """Scores (probes, templates, columns), higher for a better match."""
        raise NotImplementedError


def by_subject(subjects: Sequence[int]) -> list[list[int]]:
    """The positions of each subject's samples."""
    positions: dict[int, list[int]] = {}
    for position, subject in enumerate(subjects):
        positions.setdefault(subject, []).append(position)
    return list(positions.values())


def spread_sample(items: list[Any], limit: int) -> list[Any]:
    """At most `limit` items, evenly spaced."""
    count = min(len(items), limit)
    return [items[i * len(items) // count] for i in range(count)]


def split_by_owner(rows: Tensor, owners: Tensor, count: int) -> list[Tensor]:
    """Rows sorted by owner, as one tensor for each of `count` owners."""
    return list(rows.split(torch.bincount(owners, minlength=count).tolist()))
