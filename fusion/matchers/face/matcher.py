from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from fusion.errors import InputError, require_count, require_positive
from fusion.frontends.base import FACE
from fusion.frontends.vision import resized
from fusion.matchers.base import SearchingMatcher
from fusion.matchers.face.nmf import NMF
from fusion.matchers.face.views import degraded, edge_maps, gradient_histograms, misaligned
from fusion.matchers.scoring import cosines, whitening_gains, within_class
from fusion.registry import empty_buffer, empty_parameter

#: Of the codes' spread. Copies with this much noise make even one image a subject vary.
CODE_NOISE = 1e-3


def fisher_projection(codes: Tensor, subjects: Sequence[int], shrinkage: float) -> Tensor:
    """Directions (values, values), whitened within subjects, the most telling first."""
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    x = codes.double().cpu().numpy()
    noisy = x + np.random.default_rng(0).normal(0, CODE_NOISE * x.std(0).mean(), x.shape)
    analysis = LinearDiscriminantAnalysis(solver="eigen", shrinkage=shrinkage)
    return codes.new_tensor(analysis.fit(np.vstack([x, noisy]), [*subjects] * 2).scalings_)


def damping(vectors: Tensor, subjects: Sequence[int], nmf: NMF, shrinkage: float) -> Tensor:
    """P (values, parts) such that x + x P basis is whitened within subjects, in the parts' span.

    The covariance is shrunk towards its mean variance, which is all that is left outside the span.
    """
    within = within_class(vectors, subjects)
    to_codes = nmf.pseudo_inverse().double()
    in_span = to_codes @ nmf.basis.double()
    covariance = (within.T @ within).double() / within.square().mean(1).sum().clamp(min=1e-20)
    variances, axes = torch.linalg.eigh(in_span @ covariance @ in_span)
    gains = whitening_gains(variances, shrinkage)
    return ((axes * (gains - 1)) @ (axes.T @ to_codes)).to(vectors)


class FaceMatcher(SearchingMatcher, name="face"):
    """NMF parts, a Fisher projection, and the cosine to the mean of the enrolment images.

    Args:
        edges: Factorise maps of the edges, which lighting changes less than the pixels.
        augment: Also train on slightly misaligned copies.
        all_directions: Keep the directions in which the training subjects do not differ, since
            people enrolled later do.
        histograms: Factorise histograms of oriented gradients, whatever `edges` is.
        residual: Keep even what the parts cannot express, for the same reason as `all_directions`,
            and only damp the ways in which one person's images differ.
        degrade: Also train on blurred, noisy and clipped copies.
        lift: Measure angles from a point this far off the mean face, as a root mean square over
            the values. Seen from the mean face itself, all who are photographed in a new room lie
            in one direction, and so match. It is not learned, since training faces lie nearer than
            others by an amount that depends on their number.
    """

    modality = FACE
    feature_settings, feature_weights = ("width", "height"), ()
    enough_subjects, least_subjects = 20, 2

    def __init__(
        self,
        nmf: NMF,
        width: int = 46,
        height: int = 56,
        shrinkage: float = 0.1,
        edges: bool = False,
        augment: bool = False,
        all_directions: bool = False,
        histograms: bool = False,
        residual: bool = False,
        degrade: bool = False,
        lift: float = 0,
    ) -> None:
        super().__init__()
        require_count("face", width=width, height=height)
        require_positive("face", most=1, shrinkage=shrinkage)
        if lift:
            require_positive("face", lift=lift)
        self.nmf, self.width, self.height, self.shrinkage = nmf, width, height, shrinkage
        self.edges, self.augment, self.all_directions = edges, augment, all_directions
        self.histograms, self.residual = histograms, residual
        self.degrade, self.lift = degrade, lift
        self.projection, self.mean_face = empty_parameter(), empty_buffer()

    def extract(self, samples: Sequence[Tensor]) -> list[Tensor]:
        """Grey images (height, width) from 0 to 1, as one row of pixels each; a blank has none."""
        small = [resized(sample[None], self.height, self.width) for sample in samples]
        pixels = torch.cat(small).flatten(1).clamp(min=0)
        visible = pixels.std(1) > 1e-4
        return list(pixels[visible].split(visible.long().tolist()))

    def _faces(self, features: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(features)).view(-1, self.height, self.width)

    def _vectors(self, faces: Tensor) -> Tensor:
        if self.histograms:
            return gradient_histograms(faces)
        return edge_maps(faces) if self.edges else faces.flatten(1)

    def fit(self, features: Sequence[Tensor], subjects: Sequence[int]) -> Self:
        if (count := len(set(subjects))) < self.least_subjects:
            raise InputError("the face matcher needs training images of at least 2 subjects")
        faces = self._faces(features)
        views = [faces, *misaligned(faces)] if self.augment else [faces]
        views += degraded(faces) if self.degrade else []
        vectors = torch.cat([self._vectors(view) for view in views])
        owners = [*subjects] * len(views)
        self.nmf.fit(vectors)
        if self.residual:
            projection = damping(vectors, owners, self.nmf, self.shrinkage)
        else:
            to_codes = self.nmf.pseudo_inverse()
            fisher = fisher_projection(vectors @ to_codes, owners, self.shrinkage)
            projection = to_codes @ (fisher if self.all_directions else fisher[:, : count - 1])
        self.projection, self.mean_face = nn.Parameter(projection), vectors[: len(faces)].mean(0)
        return self

    def embed(self, features: Sequence[Tensor]) -> Tensor:
        centred = self._vectors(self._faces(features)) - self.mean_face
        rows = centred @ self.projection
        if self.residual:
            rows = centred + rows @ self.nmf.basis
        return pad(rows, (0, 1), value=self.lift * rows.shape[1] ** 0.5) if self.lift else rows

    def enrol(self, features: Sequence[Tensor]) -> Tensor:
        rows = self.embed(features)
        mean = rows.mean(0)
        if self.lift:
            # A mean of more images lies nearer to the mean face, and so to every impostor.
            length = rows[:, :-1].norm(dim=1).mean()
            mean = torch.cat([length * normalize(mean[:-1], dim=0), mean[-1:]])
        return normalize(mean, dim=0)

    def search(self, probes: Sequence[Tensor], gallery: Tensor) -> Tensor:
        return cosines(self.embed(probes), gallery)[..., None]
