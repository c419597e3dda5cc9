from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fusion.matchers.base import Matcher
from fusion.matchers.embedding import EmbeddingMatcher
from fusion.matchers.scoring import cosines


class PlainCosine(Matcher, name="embedding"):
    """Format 1 had no back end, so its templates are bare unit vectors."""

    size_: int = 0
    extract, check = EmbeddingMatcher.extract, EmbeddingMatcher.check  # type: ignore[assignment]

    def __init__(self, modality: str) -> None:
        super().__init__()
        self.modality = modality

    def enrol(self, features: Sequence[Tensor]) -> Tensor:
        return normalize(normalize(torch.cat(list(features))).mean(0), dim=0)

    def forward(self, probes: Sequence[Tensor], templates: Sequence[Tensor]) -> Tensor:
        return cosines(torch.cat(list(probes)), torch.stack(list(templates)))[..., None]
