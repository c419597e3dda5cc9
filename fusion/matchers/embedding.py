"""Matchers whose samples become one vector each, which a back end scores."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fusion.errors import InputError
from fusion.matchers.back_end import BackEnd
from fusion.matchers.base import SearchingMatcher


class VectorMatcher(SearchingMatcher):
    """A template is the mean direction of a person's vectors, and its cohort scores' spread."""

    enough_subjects = 100

    def __init__(self, back_end: BackEnd | None = None) -> None:
        super().__init__()
        self.back_end = back_end or BackEnd()

    def embed(self, features: Sequence[Tensor]) -> Tensor:
        """One vector for each sample's features."""
        return torch.cat(list(features))

    def fit(self, features: Sequence[Tensor], subjects: Sequence[int]) -> Self:
        self.back_end.fit(self.embed(features), subjects)
        return self

    def enrol(self, features: Sequence[Tensor]) -> Tensor:
        mean = self.back_end.project(self.embed(features)).mean(0, keepdim=True)
        return self.back_end.with_spread(normalize(mean))[0]

    def search(self, probes: Sequence[Tensor], gallery: Tensor) -> Tensor:
        rows = self.back_end.with_spread(self.back_end.project(self.embed(probes)))
        return self.back_end.compare(rows, gallery)[..., None]


class EmbeddingMatcher(VectorMatcher, name="embeddings"):
    """For vectors that another system computed."""

    size_: int = 0

    def __init__(self, modality: str, back_end: BackEnd | None = None) -> None:
        super().__init__(back_end)
        self.modality = modality

    def extract(self, samples: Sequence[Tensor] | Tensor) -> list[Tensor]:
        """A vector of zeros or with NaN is a failure to acquire."""
        if not isinstance(samples, Tensor):
            return [
                rows for vector in samples for rows in EmbeddingMatcher.extract(self, vector[None])
            ]
        usable = samples.isfinite().all(1) & samples.any(1)
        return list(samples[usable].split(usable.long().tolist()))

    def check(self, features: Tensor) -> None:
        if self.size_ and features.shape[1] != self.size_:
            others = f"other {self.modality} embeddings have {self.size_}"
            raise InputError(f"it has {features.shape[1]} values, but {others}")

    def fit(self, features: Sequence[Tensor], subjects: Sequence[int]) -> Self:
        self.size_ = features[0].shape[1]
        return super().fit(features, subjects)
