from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from fusion.matchers.base import split_by_owner
from fusion.matchers.cohort import CohortMatcher
from fusion.matchers.prosody.features import FEATURES, relative_to_pitch, word_features
from fusion.matchers.prosody.words import run_starts, word_frames
from fusion.matchers.speech import Speech
from fusion.parts import require_count
from fusion.tensors import block_rows, group_reduce, owners_of

VARIANCE_FLOOR = 0.01  # Of the background's typical variance.


def symmetric_kl(mean_a: Tensor, var_a: Tensor, mean_b: Tensor, var_b: Tensor) -> Tensor:
    """KL(a‖b) + KL(b‖a) of two Gaussians."""
    gap = (mean_a - mean_b) ** 2
    return ((var_a + gap) / var_b + (var_b + gap) / var_a) / 2 - 1


class ProsodyMatcher(CohortMatcher, name="prosody"):
    """Per feature, minus the mean divergence to the claim's nearest enrolment recordings.

    Args:
        prior_words: Shrink each variance towards the typical one, as if by this many more words.
        relative: Take the range and slopes relative to the word's F0, and lengths as logarithms.
        cohort: S-normalise the square root of the divergence.
    """

    modality = "voice"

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
        self.declare(buffers="typical_variance")

    def columns(self, name: str) -> list[str]:
        return [f"{name}.{feature}" for feature in FEATURES]

    def extract(self, samples: Speech) -> list[Tensor]:
        frames, word = word_frames(samples)
        if not len(frames):
            return [samples.pitch.new_zeros(0, len(FEATURES))] * samples.count
        features, voiced = word_features(samples.pitch[frames], word)
        owners = samples.owner[frames[run_starts(word)]]
        return split_by_owner(features[voiced], owners[voiced], samples.count)

    def fit(self, features: Sequence[Tensor], subjects: Sequence[int]) -> Self:
        self.learn(typical_variance=self._moments(list(features))[1].mean(0).clamp(min=1e-6))
        return self

    def _moments(self, features: list[Tensor]) -> tuple[Tensor, Tensor]:
        words = torch.cat(features).double()
        words = relative_to_pitch(words) if self.relative else words
        owners = owners_of([len(f) for f in features], words.device)
        mean = group_reduce(words, owners, len(features), "mean")
        return mean, group_reduce((words - mean[owners]) ** 2, owners, len(features), "mean")

    def summarise(self, features: Sequence[Tensor]) -> Tensor:
        """Each recording's (mean, variance) of each feature: (recordings, 2, features)."""
        mean, variance = self._moments(list(features))
        doubt = mean.new_tensor([self.prior_words / (self.prior_words + len(f)) for f in features])
        variance = variance.lerp(self.typical_variance, doubt[:, None])
        return torch.stack([mean, variance.maximum(VARIANCE_FLOOR * self.typical_variance)], 1)

    def enrol(self, features: Sequence[Tensor]) -> Tensor:
        return self.summarise(features)

    def compare(self, probes: Tensor, templates: Tensor) -> Tensor:
        nearest = []
        for block in probes.split(block_rows(templates.numel(), probes)):
            divergence = symmetric_kl(*block[:, None, None].unbind(3), *templates.unbind(2))
            # NaN sorts last, so a template with fewer recordings uses those that it has.
            nearest.append(divergence.sort(2).values[:, :, : self.neighbours].nanmean(2))
        return -(torch.cat(nearest).relu().sqrt() if self.cohort else torch.cat(nearest))
