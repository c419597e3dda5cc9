from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from fusion.matchers.base import Matcher
from fusion.matchers.spectrum.features import spectral_features
from fusion.matchers.spectrum.gmm import GMM
from fusion.matchers.speech import Speech
from fusion.parts import require_count, require_positive
from fusion.tensors import group_reduce, owners_of, permutation


class SpectralMatcher(Matcher, name="spectral"):
    """GMM-UBM: MAP-adapted means, scored by the mean frame log-likelihood ratio."""

    modality = "voice"
    feature_settings = ("bands", "range_db", "remove_mean")

    def __init__(
        self,
        ubm: GMM,
        relevance: float = 16.0,
        bands: int = 20,
        range_db: float = 30.0,
        remove_mean: bool = True,
        max_frames: int = 500_000,
    ) -> None:
        super().__init__()
        require_positive("spectral", relevance=relevance, range_db=range_db)
        require_count("spectral", bands=bands, max_frames=max_frames)
        self.ubm, self.relevance, self.max_frames = ubm, relevance, max_frames
        self.bands, self.range_db, self.remove_mean = bands, range_db, remove_mean

    def extract(self, samples: Speech) -> list[Tensor]:
        return spectral_features(samples, self.bands, self.range_db, self.remove_mean)

    def fit(self, features: Sequence[Tensor], subjects: Sequence[int]) -> Self:
        share = -(-self.max_frames // len(features))
        self.ubm.fit(torch.cat([f[permutation(len(f), 0, f.device)[:share]] for f in features]))
        return self

    def enrol(self, features: Sequence[Tensor]) -> Tensor:
        counts, sums = self.relevance, self.relevance * self.ubm.means
        for frames in features:
            posteriors = self.ubm.posteriors(frames)
            counts, sums = (
                counts + posteriors.sum(0)[:, None],
                sums + posteriors.T @ frames.to(sums),
            )
        return sums / counts

    def forward(self, probes: Sequence[Tensor], templates: Sequence[Tensor]) -> Tensor:
        frames = torch.cat(list(probes)).to(self.ubm.means)
        likelihoods = self.ubm.log_likelihoods(frames, torch.stack([self.ubm.means, *templates]))
        owners = owners_of([len(probe) for probe in probes], frames.device)
        ratios = (likelihoods[1:] - likelihoods[0]).T.contiguous()
        return group_reduce(ratios, owners, len(probes), "mean")[..., None]
