from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from fusion.errors import require_count
from fusion.frontends.base import VOICE
from fusion.frontends.recordings import Speech
from fusion.matchers.base import split_by_owner
from fusion.matchers.cohort import CohortMatcher
from fusion.matchers.prosody.features import FEATURES, relative_to_pitch, word_features
from fusion.matchers.prosody.words import run_starts, signal_words, timed_words
from fusion.registry import empty_buffer
from fusion.tensors import block_rows, group_reduce, owners_of

VARIANCE_FLOOR = 0.01  # Of the background's typical variance.


def symmetric_kl(mean_a: Tensor, var_a: Tensor, mean_b: Tensor, var_b: Tensor) -> Tensor:
    """KL(a‖b) + KL(b‖a) of two Gaussians."""
    gap = (mean_a - mean_b) ** 2
    return ((var_a + gap) / var_b + (var_b + gap) / var_a) / 2 - 1


class ProsodyMatcher(CohortMatcher, name="prosody"):
    """Per feature, minus the mean divergence to the claim's nearest enrolment recordings.

    Timed words and words from the signal differ, so like is compared with like: times are used
    where the probe, the claim and the training data all have them.

    Args:
        prior_words: Shrink each variance towards the typical one, as if by this many more words.
        relative: Take the range and slopes relative to the word's F0, and lengths as logarithms.
        cohort: S-normalise the square root of the divergence.
    """

    modality = VOICE
    feature_settings, feature_weights = (), ()

    def __init__(
        self,
        neighbours: int = 3,
        prior_words: int = 0,
        relative: bool = False,
        cohort: bool = False,
    ) -> None:
        super().__init__(cohort)
        require_count("prosody", neighbours=neighbours)
        require_count("prosody", least=0, prior_words=prior_words)
        self.neighbours, self.prior_words, self.relative = neighbours, prior_words, relative
        self.typical_variance = empty_buffer()

    def columns(self, name: str) -> list[str]:
        return [f"{name}.{feature}" for feature in FEATURES]

    def extract(self, samples: Speech) -> list[Tensor]:
        """A row for each word: its features, then 1 if it is timed or 0 if from the signal."""
        rows, owners = [samples.pitch.new_zeros(0, len(FEATURES) + 1)], [samples.owner[:0]]
        for kind, words in enumerate((signal_words(samples), timed_words(samples))):
            if len(frames := words.nonzero()[:, 0]):
                starts = run_starts(words[frames])
                features, voiced = word_features(samples.pitch[frames], starts.cumsum(0) - 1)
                rows.append(pad(features[voiced], (0, 1), value=kind))
                owners.append(samples.owner[frames[starts]][voiced])
        owner, order = torch.cat(owners).sort(stable=True)
        return split_by_owner(torch.cat(rows)[order], owner, samples.count)

    def fit(self, features: Sequence[Tensor], subjects: Sequence[int]) -> Self:
        self.typical_variance = self._moments(list(features))[1].nanmean(0).clamp(min=1e-6)
        return self

    def _moments(self, features: list[Tensor]) -> list[Tensor]:
        """Means, variances and counts (recordings, kinds of word, features), NaN with no words."""
        words, kind = torch.cat(features).double().split(len(FEATURES), 1)
        words = relative_to_pitch(words) if self.relative else words
        groups = 2 * owners_of([len(f) for f in features], words.device) + kind[:, 0].long()
        count = group_reduce(torch.ones_like(kind), groups, 2 * len(features))
        mean = group_reduce(words, groups, len(count)) / count
        variance = group_reduce((words - mean[groups]) ** 2, groups, len(count)) / count
        return [values.unflatten(0, (-1, 2)) for values in (mean, variance, count)]

    def summarise(self, features: Sequence[Tensor]) -> Tensor:
        """Each recording's (mean, variance): (recordings, 2, kinds of word × features)."""
        mean, variance, count = self._moments(list(features))
        prior_share = self.prior_words / (self.prior_words + count)
        variance = variance.lerp(self.typical_variance, prior_share)
        variance = variance.maximum(VARIANCE_FLOOR * self.typical_variance)
        return torch.stack([mean, variance], 1).flatten(2)

    def search(self, probes: Sequence[Tensor], gallery: Any) -> Tensor:
        by_signal, by_times = super().search(probes, gallery).chunk(2, 2)
        return torch.where(by_times.isnan(), by_signal, by_times)

    def enrol(self, features: Sequence[Tensor]) -> Tensor:
        return self.summarise(features)

    def compare(self, probes: Tensor, templates: Tensor) -> Tensor:
        nearest = []
        for block in probes.split(block_rows(templates.numel(), probes)):
            divergence = symmetric_kl(*block[:, None, None].unbind(3), *templates.unbind(2))
            # NaN sorts last, so a template with fewer recordings uses those that it has.
            nearest.append(divergence.sort(2).values[:, :, : self.neighbours].nanmean(2))
        return -(torch.cat(nearest).relu().sqrt() if self.cohort else torch.cat(nearest))
