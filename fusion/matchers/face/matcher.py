from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import interpolate, normalize

from fusion.errors import InputError
from fusion.matchers.base import Matcher
from fusion.matchers.face.fisher import fisher_projection
from fusion.matchers.face.nmf import NMF
from fusion.parts import require_count, require_positive


class FaceMatcher(Matcher, name="face"):
    """NMF parts, a Fisher projection, and the cosine to the mean of the enrolment images."""

    modality = "face"
    feature_settings = ("width", "height")
    learns_from_enrolment = True

    def __init__(self, nmf: NMF, width: int = 46, height: int = 56, shrinkage: float = 0.3) -> None:
        super().__init__()
        require_count("face", width=width, height=height)
        require_positive("face", shrinkage=shrinkage, **{"1 − shrinkage": 1.0 + 1e-9 - shrinkage})
        self.nmf, self.width, self.height, self.shrinkage = nmf, width, height, shrinkage
        self.declare(parameters="projection", buffers="mean_face")

    def extract(self, samples: Sequence[Tensor]) -> list[Tensor]:
        """Grey images (height, width) from 0 to 1, as one row of pixels each; a blank has none."""
        size = (self.height, self.width)
        resized = [
            interpolate(s[None, None], size, mode="bilinear", antialias=True) for s in samples
        ]
        pixels = torch.cat(resized).flatten(1)
        visible = pixels.std(1) > 1e-4
        return list(pixels[visible].split(visible.long().tolist()))

    def fit(self, features: Sequence[Tensor], subjects: Sequence[int]) -> Self:
        if len(set(subjects)) < 3:
            raise InputError("the face matcher needs training images of at least 3 subjects")
        images = torch.cat(list(features))
        to_codes = self.nmf.fit(images).pseudo_inverse()
        people = torch.tensor(subjects, device=images.device)
        fisher = fisher_projection((images @ to_codes).double(), people, self.shrinkage)
        self.learn(projection=to_codes @ fisher.to(images), mean_face=images.mean(0))
        return self

    def embed(self, features: Sequence[Tensor]) -> Tensor:
        return (torch.cat(list(features)) - self.mean_face) @ self.projection

    def enrol(self, features: Sequence[Tensor]) -> Tensor:
        return normalize(self.embed(features).mean(0), dim=0)

    def forward(self, probes: Sequence[Tensor], templates: Sequence[Tensor]) -> Tensor:
        return (normalize(self.embed(probes)) @ torch.stack(list(templates)).T)[..., None]
