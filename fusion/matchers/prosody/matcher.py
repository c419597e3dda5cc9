from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fusion.matchers.base import Matcher, split_by_owner
from fusion.matchers.prosody.features import FEATURES, word_features
from fusion.matchers.prosody.words import run_starts, word_frames
from fusion.matchers.speech import Speech
from fusion.parts import require_count
from fusion.tensors import group_reduce, owners_of

VARIANCE_FLOOR = 0.01  # Of the background's typical variance.


def symmetric_kl(mean_a: Tensor, var_a: Tensor, mean_b: Tensor, var_b: Tensor) -> Tensor:
    """KL(a‖b) + KL(b‖a) of two Gaussians."""
    gap = (mean_a - mean_b) ** 2
    return ((var_a + gap) / var_b + (var_b + gap) / var_a) / 2 - 1


class ProsodyMatcher(Matcher, name="prosody"):
    """Per feature, minus the mean divergence to the claim's nearest enrolment recordings."""

    modality = "voice"

    def __init__(self, neighbours: int = 3) -> None:
        super().__init__()
        require_count("prosody", neighbours=neighbours)
        self.neighbours = neighbours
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
        self.learn(typical_variance=_moments(list(features))[1].mean(0).clamp(min=1e-6))
        return self

    def enrol(self, features: Sequence[Tensor]) -> Tensor:
        """Each recording's (mean, variance) of each feature: (recordings, 2, features)."""
        mean, variance = _moments(list(features))
        return torch.stack([mean, variance.maximum(VARIANCE_FLOOR * self.typical_variance)], 1)

    def forward(self, probes: Sequence[Tensor], templates: Sequence[Tensor]) -> Tensor:
        enrolled = pad_sequence(list(templates), batch_first=True, padding_value=torch.nan)
        divergence = symmetric_kl(*self.enrol(probes)[:, None, None].unbind(3), *enrolled.unbind(2))
        # NaN sorts last, so a template with fewer recordings uses those that it has.
        return -divergence.sort(2).values[:, :, : self.neighbours].nanmean(2)


def _moments(features: list[Tensor]) -> tuple[Tensor, Tensor]:
    words = torch.cat(features).double()
    owners = owners_of([len(f) for f in features], words.device)
    mean = group_reduce(words, owners, len(features), "mean")
    return mean, group_reduce((words - mean[owners]) ** 2, owners, len(features), "mean")
