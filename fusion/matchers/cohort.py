"""Symmetric score normalisation against background subjects."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fusion.matchers.base import Matcher, by_subject, spread_sample
from fusion.matchers.scoring import cohort_spread, s_normalised
from fusion.registry import empty_buffer

MIN_SUBJECTS, MAX_SUBJECTS = 8, 100
MAX_PROBES = 200
ENROLMENTS = 8


class CohortMatcher(Matcher):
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

    def compare(self, probes: Tensor, templates: Tensor) -> Tensor:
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

    def forward(self, probes: Sequence[Tensor], templates: Sequence[Tensor]) -> Tensor:
        rows, claimed = self.summarise(probes), _stacked(templates)
        scores = self.compare(rows, claimed)
        if not len(self.cohort_probes):
            return scores
        by_probe = cohort_spread(self.compare(rows, self.cohort_templates), 1)
        by_claim = cohort_spread(self.compare(self.cohort_probes, claimed), 0)
        return s_normalised(scores, by_probe, by_claim)


def _stacked(templates: Sequence[Tensor]) -> Tensor:
    return pad_sequence(list(templates), batch_first=True, padding_value=torch.nan)
