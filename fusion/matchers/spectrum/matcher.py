"""The two GMM-UBM matchers."""

from collections.abc import Sequence
from statistics import mean, pstdev
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fusion.errors import require_count, require_positive
from fusion.frontends.base import Problem
from fusion.frontends.recordings import Speech
from fusion.matchers.base import Matcher, by_subject, spread_sample
from fusion.matchers.cohort import CohortMatcher
from fusion.matchers.scoring import damped, principal_axes, within_class
from fusion.matchers.spectrum.degradation import degraded
from fusion.matchers.spectrum.discount import FaultDiscount
from fusion.matchers.spectrum.features import spectral_features
from fusion.matchers.spectrum.gmm import GMM
from fusion.registry import empty_buffer
from fusion.tensors import group_reduce, owners_of, permutation, spread

MAX_NUISANCE_SUBJECTS, MAX_NUISANCE_SAMPLES = 64, 256
DEGRADED_COPIES, COPIES_AT_ONCE, EXCERPT_FRAMES = 180, 12, 1000
CHECKED_FRAMES = 128  # Enough for a mean log-likelihood to within about 0.02 nats a value.
#: Nats a value below the training frames. Other rooms, microphones and languages lose less.
MAX_LIKELIHOOD_LOSS = 0.25
#: Or this many deviations of that many training recordings, if they differ more among themselves.
UNLIKE, CHECKED_RECORDINGS = 8, 100


class SpectralMatcher(Matcher):
    """Frequency-filtered features under a universal background model."""

    modality = "voice"
    feature_settings, feature_weights = ("bands", "range_db"), ()
    #: The least mean log-likelihood of a usable recording. Models of format 1 lack it.
    least_likelihood_: float | None = None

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
        recordings = map(self.normalised, features)
        frames = torch.cat([f[permutation(len(f), 0, f.device)[:share]] for f in recordings])
        self.ubm.fit(frames)
        return self.refit(features, subjects)

    def refit(self, features: Sequence[Tensor], subjects: Sequence[int]) -> Self:
        chosen = spread_sample(list(range(len(features))), CHECKED_RECORDINGS)
        likelihoods = [self._likelihood(features[i]) for i in chosen]
        loss = max(MAX_LIKELIHOOD_LOSS * self.ubm.means.shape[1], UNLIKE * pstdev(likelihoods))
        self.least_likelihood_ = mean(likelihoods) - loss
        return self

    def normalised(self, features: Tensor) -> Tensor:
        """One recording's features as the background model takes them."""
        return features

    def problem(self, features: Tensor) -> Problem | None:
        if self.least_likelihood_ and self._likelihood(features) < self.least_likelihood_:
            return Problem("it sounds too unlike the speech that the model was trained on")
        return None

    @torch.no_grad()
    def _likelihood(self, features: Tensor) -> float:
        frames = self.normalised(features)[:: max(1, len(features) // CHECKED_FRAMES)]
        return float(self.ubm(frames).mean())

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
    With `robust`, each recording's features get unit variance, and a noise, room or channel that
    probe and claim share is discounted from their cosine.
    """

    #: Models of format 1 have neither.
    unit_variance_: bool | None
    discount_: FaultDiscount | None

    def __init__(
        self,
        ubm: GMM,
        relevance: float = 8.0,
        bands: int = 20,
        range_db: float = 30.0,
        max_frames: int = 500_000,
        compensate: bool = True,
        cohort: bool = True,
        robust: bool = True,
    ) -> None:
        super().__init__(ubm, relevance, bands, range_db, max_frames)
        self.compensate, self.cohort, self.nuisance = compensate, cohort, empty_buffer()
        self.robust, self.unit_variance_, self.discount_ = robust, None, None

    def fit(self, features: Sequence[Tensor], subjects: Sequence[int]) -> Self:
        self.unit_variance_ = self.robust
        return super().fit(features, subjects)

    def refit(self, features: Sequence[Tensor], subjects: Sequence[int]) -> Self:
        super().refit(features, subjects)
        self._fit_nuisance(features, subjects)
        # Features from elsewhere have no band energies to degrade.
        if self.robust and self.ubm.means.shape[1] == 3 * self.bands:
            self._fit_discount(features, subjects)
        return self

    @torch.no_grad()
    def _fit_discount(self, features: Sequence[Tensor], subjects: Sequence[int]) -> None:
        # Few recordings each serve several times, with different faults.
        chosen = [i * len(features) // DEGRADED_COPIES for i in range(DEGRADED_COPIES)]
        clean, faulty = [], []
        for first in range(0, DEGRADED_COPIES, COPIES_AT_ONCE):
            excerpts = [features[i][:EXCERPT_FRAMES] for i in chosen[first:][:COPIES_AT_ONCE]]
            clean.append(self.summarise([x - x.mean(0) for x in excerpts]))
            faulty.append(self.summarise([degraded(x, n) for n, x in enumerate(excerpts, first)]))
        owners = torch.tensor([subjects[i] for i in chosen], device=clean[0].device)
        self.discount_ = FaultDiscount().fit(torch.cat(clean), torch.cat(faulty), owners)

    def _fit_nuisance(self, features: Sequence[Tensor], subjects: Sequence[int]) -> None:
        self.nuisance = self.ubm.means.new_zeros(0, self.ubm.means.numel())
        people = [person for person in by_subject(subjects) if len(person) > 1 and self.compensate]
        people, residuals = spread_sample(people, MAX_NUISANCE_SUBJECTS), []
        for person in people:
            chosen = spread_sample(person, MAX_NUISANCE_SAMPLES // len(people))
            vectors = self._supervectors(self._statistics([features[i] for i in chosen]))
            residuals.append(within_class(vectors, [0] * len(vectors)))
        if residuals:
            power, axes = principal_axes(within := torch.cat(residuals))
            # The weakest quarter of the directions is taken for noise, and left alone.
            rank = min(len(within) - len(people), within.shape[1])
            noise = power[-rank:].quantile(0.25).clamp(min=1e-12)
            lost = 1 - noise / power[power > noise, None]
            self.nuisance = (lost.sqrt() * axes[power > noise]).to(self.ubm.means).detach()

    def normalised(self, features: Tensor) -> Tensor:
        # Noise narrows the range of every feature.
        return features / spread(features) if self.unit_variance_ else features

    def _statistics(self, features: Sequence[Tensor]) -> Tensor:
        return self.ubm.statistics(list(map(self.normalised, features)))

    def _supervectors(self, statistics: Tensor) -> Tensor:
        scale = (self.ubm.weights[:, None] / self.ubm.variances).sqrt()
        return damped((self.offsets(statistics) * scale).flatten(1), self.nuisance)

    def summarise(self, features: Sequence[Tensor]) -> Tensor:
        return normalize(self._supervectors(self._statistics(features)))

    def enrol(self, features: Sequence[Tensor]) -> Tensor:
        return normalize(self._supervectors(self._statistics(features).sum(0, keepdim=True)))[0]

    def prepared(self, templates: Tensor) -> tuple[Tensor, Tensor | None]:
        return templates, self.discount_.degradation(templates) if self.discount_ else None

    def compare(self, probes: Tensor, templates: tuple[Tensor, Tensor | None]) -> Tensor:
        vectors, degradation = templates
        cosines = probes @ vectors.T
        if self.discount_ is not None:
            cosines = cosines - self.discount_(probes, degradation)
        return cosines[..., None]
