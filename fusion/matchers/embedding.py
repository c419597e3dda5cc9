from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fusion.errors import InputError
from fusion.matchers.base import Matcher


class EmbeddingMatcher(Matcher, name="embedding"):
    """The cosine between another system's vector and the mean of the enrolled unit vectors."""

    size_: int = 0

    def __init__(self, modality: str) -> None:
        super().__init__()
        self.modality = modality

    def extract(self, samples: Sequence[Tensor]) -> list[Tensor]:
        """A vector of zeros or with NaN is a failure to acquire."""
        usable = torch.stack([vector.isfinite().all() & vector.any() for vector in samples])
        return [normalize(v[None])[:kept] for v, kept in zip(samples, usable.tolist(), strict=True)]

    def check(self, features: Tensor) -> None:
        if self.size_ and features.shape[1] != self.size_:
            others = f"other {self.modality} embeddings have {self.size_}"
            raise InputError(f"it has {features.shape[1]} values, but {others}")

    def fit(self, features: Sequence[Tensor], subjects: Sequence[int]) -> Self:
        self.size_ = features[0].shape[1]
        return self

    def enrol(self, features: Sequence[Tensor]) -> Tensor:
        return normalize(torch.cat(list(features)).mean(0), dim=0)

    def forward(self, probes: Sequence[Tensor], templates: Sequence[Tensor]) -> Tensor:
        return (torch.cat(list(probes)) @ torch.stack(list(templates)).T)[..., None]
