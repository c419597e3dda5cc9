"""Symmetric score normalisation against background subjects."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fusion.matchers.base import SearchingMatcher, by_subject, spread_sample
from fusion.matchers.scoring import Spread, cohort_spread, s_normalised
from fusion.registry import empty_buffer

MIN_SUBJECTS, MAX_SUBJECTS = 8, 100
MAX_PROBES = 200
ENROLMENTS = 8


class CohortMatcher(SearchingMatcher):
    """A matcher that reduces each probe to one row, and may S-normalise its scores.

    A score is standardised twice, by the probe's scores against the cohort's templates and by the
    template's against the cohort's probes, and the two are averaged. The cohort is background
    subjects alone, so a score does not depend on who else is enrolled or tested.
    """

    def __init__(self, cohort: bool = False) -> None:
        super().__init__()
        self.cohort = cohort
        self.cohort_probes, self.cohort_templates = empty_buffer(), empty_buffer()

    def summarise(self, features: Sequence[Tensor]) -> Tensor:
        """One row for each sample."""
        raise NotImplementedError

    def compare(self, probes: Tensor, templates: Any) -> Tensor:
        """Scores (probes, templates, columns). Templates of fewer rows are padded with NaN."""
        raise NotImplementedError

    def fit_cohort(self, features: Sequence[Tensor], subjects: Sequence[int]) -> Self:
        people = spread_sample(by_subject(subjects), MAX_SUBJECTS)
        if self.cohort and len(people) >= MIN_SUBJECTS:
            enrolments = ([features[i] for i in person[:ENROLMENTS]] for person in people)
            self.cohort_templates = _stacked(list(map(self.enrol, enrolments))).detach()
            chosen = spread_sample([i for person in people for i in person], MAX_PROBES)
            self.cohort_probes = torch.cat([self.summarise([features[i]]) for i in chosen]).detach()
        return self

    def prepared(self, templates: Tensor) -> Any:
        """The templates as `compare` takes them."""
        return templates

    def gallery(self, templates: Sequence[Tensor]) -> tuple[Any, Spread | None]:
        claimed = self.prepared(_stacked(templates))
        if not len(self.cohort_probes):
            return claimed, None
        return claimed, cohort_spread(self.compare(self.cohort_probes, claimed), 0)

    def search(self, probes: Sequence[Tensor], gallery: tuple[Any, Spread | None]) -> Tensor:
        rows, (claimed, by_claim) = self.summarise(probes), gallery
        scores = self.compare(rows, claimed)
        if by_claim is None:
            return scores
        by_probe = cohort_spread(self.compare(rows, self.prepared(self.cohort_templates)), 1)
        return s_normalised(scores, by_probe, by_claim)


def _stacked(templates: Sequence[Tensor]) -> Tensor:
    return pad_sequence(list(templates), batch_first=True, padding_value=torch.nan)
