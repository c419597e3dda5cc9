"""The two GMM-UBM matchers."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fusion.errors import require_count, require_positive
from fusion.frontends.speech import Speech
from fusion.matchers.base import Matcher, by_subject, spread_sample
from fusion.matchers.cohort import CohortMatcher
from fusion.matchers.spectrum.features import spectral_features
from fusion.matchers.spectrum.gmm import GMM
from fusion.registry import empty_buffer
from fusion.tensors import group_reduce, owners_of, permutation

MAX_NUISANCE_SUBJECTS, MAX_NUISANCE_SAMPLES = 64, 256


class SpectralMatcher(Matcher):
    """Frequency-filtered features under a universal background model."""

    modality = "voice"
    feature_settings, feature_weights = ("bands", "range_db"), ()

    def __init__(
        self,
        ubm: GMM,
        relevance: float = 16.0,
        bands: int = 20,
        range_db: float = 30.0,
        max_frames: int = 500_000,
    ) -> None:
        super().__init__()
        require_positive("spectral", relevance=relevance, range_db=range_db)
        require_count("spectral", bands=bands, max_frames=max_frames)
        self.ubm, self.relevance, self.max_frames = ubm, relevance, max_frames
        self.bands, self.range_db = bands, range_db

    def extract(self, samples: Speech) -> list[Tensor]:
        return spectral_features(samples, self.bands, self.range_db)

    def fit(self, features: Sequence[Tensor], subjects: Sequence[int]) -> Self:
        share = -(-self.max_frames // len(features))
        self.ubm.fit(torch.cat([f[permutation(len(f), 0, f.device)[:share]] for f in features]))
        return self

    def offsets(self, statistics: Tensor) -> Tensor:
        """How far MAP adaptation moves each mean, from `GMM.statistics`."""
        return statistics[..., 1:] / (statistics[..., :1] + self.relevance)


class LikelihoodMatcher(SpectralMatcher, name="spectral"):
    """MAP-adapted means, scored by the mean frame log-likelihood ratio."""

    def enrol(self, features: Sequence[Tensor]) -> Tensor:
        return self.ubm.means + self.offsets(self.ubm.statistics(features).sum(0))

    def forward(self, probes: Sequence[Tensor], templates: Sequence[Tensor]) -> Tensor:
        frames = torch.cat(list(probes)).to(self.ubm.means)
        likelihoods = self.ubm.log_likelihoods(frames, torch.stack([self.ubm.means, *templates]))
        owners = owners_of([len(probe) for probe in probes], frames.device)
        ratios = (likelihoods[1:] - likelihoods[0]).T.contiguous()
        return group_reduce(ratios, owners, len(probes), "mean")[..., None]


class SupervectorMatcher(SpectralMatcher, CohortMatcher, name="supervector"):
    """The cosine between the MAP offsets of probe and claim, scaled as in the KL divergence.

    With `compensate`, directions in which one training speaker's recordings differ are damped.
    """

    def __init__(
        self,
        ubm: GMM,
        relevance: float = 8.0,
        bands: int = 20,
        range_db: float = 30.0,
        max_frames: int = 500_000,
        compensate: bool = True,
        cohort: bool = True,
    ) -> None:
        super().__init__(ubm, relevance, bands, range_db, max_frames)
        self.compensate, self.cohort, self.nuisance = compensate, cohort, empty_buffer()

    def fit(self, features: Sequence[Tensor], subjects: Sequence[int]) -> Self:
        super().fit(features, subjects)
        self.nuisance = self.ubm.means.new_zeros(0, self.ubm.means.numel())
        people = [person for person in by_subject(subjects) if len(person) > 1 and self.compensate]
        people, residuals = spread_sample(people, MAX_NUISANCE_SUBJECTS), []
        for person in people:
            chosen = spread_sample(person, MAX_NUISANCE_SAMPLES // len(people))
            vectors = self._supervectors(self.ubm.statistics([features[i] for i in chosen]))
            residuals.append(vectors - vectors.mean(0))
        if residuals:
            within = torch.cat(residuals).double()
            power, mixes = torch.linalg.eigh(within @ within.T)
            # The weakest quarter of the directions is taken for noise, and left alone.
            rank = min(len(within) - len(people), within.shape[1])
            noise = power[-rank:].quantile(0.25).clamp(min=1e-12)
            strong = power > noise
            scale = ((1 - noise / power[strong]) / power[strong]).sqrt()
            self.nuisance = ((mixes[:, strong] * scale).T @ within).to(self.ubm.means).detach()
        return self

    def _supervectors(self, statistics: Tensor) -> Tensor:
        scale = (self.ubm.weights[:, None] / self.ubm.variances).sqrt()
        vectors = (self.offsets(statistics) * scale).flatten(1)
        return vectors - vectors @ self.nuisance.T @ self.nuisance

    def summarise(self, features: Sequence[Tensor]) -> Tensor:
        return normalize(self._supervectors(self.ubm.statistics(features)))

    def enrol(self, features: Sequence[Tensor]) -> Tensor:
        return normalize(self._supervectors(self.ubm.statistics(features).sum(0, keepdim=True)))[0]

    def compare(self, probes: Tensor, templates: Tensor) -> Tensor:
        return (probes @ templates.T)[..., None]
