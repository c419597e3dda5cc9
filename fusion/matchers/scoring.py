"""The mathematics that every matcher of vectors shares: whitening, cosines and S-norm."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fusion.tensors import group_reduce, largest


def within_class(vectors: Tensor, subjects: Sequence[int]) -> Tensor:
    """Each vector less the mean of its subject's."""
    owners = torch.tensor(subjects, device=vectors.device)
    return vectors - group_reduce(vectors, owners, max(subjects) + 1, "mean")[owners]


def principal_axes(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The ascending eigenvalues of rowsᵀ·rows, and its unit eigenvectors (axes, values)."""
    rows = rows.double()
    if len(rows) >= rows.shape[1]:
        power, axes = torch.linalg.eigh(rows.T @ rows)
        return power.relu(), axes.T
    power, mixes = torch.linalg.eigh(rows @ rows.T)
    return power.relu(), normalize(mixes.T @ rows)


def whitening_gains(variances: Tensor, shrinkage: float) -> Tensor:
    """For variances in units of their mean, to which they are shrunk. That of zero is 1."""
    return (shrinkage / (shrinkage + (1 - shrinkage) * variances.relu())).sqrt()


def damped(vectors: Tensor, nuisance: Tensor) -> Tensor:
    """x − x·Nᵀ·N, where each row of N is an axis times √(1 − its gain)."""
    return vectors - vectors @ nuisance.T @ nuisance


def cosines(probes: Tensor, templates: Tensor) -> Tensor:
    """(probes, templates), for templates of unit length."""
    return normalize(probes) @ templates.T


class Spread(NamedTuple):
    """Of one side's scores against a cohort."""

    mean: Tensor
    deviation: Tensor


def cohort_spread(scores: Tensor, dim: int) -> Spread:
    """Over all the cohort's scores that are not NaN."""
    mean, count = scores.nanmean(dim, keepdim=True), (~scores.isnan()).sum(dim, keepdim=True)
    variance = (scores - mean).square().nansum(dim, keepdim=True) / (count - 1)
    return Spread(mean, (variance + 1e-8).sqrt())


def adaptive_spread(scores: Tensor, top: int) -> Spread:
    """Over the `top` highest of each row's scores, with NumPy's deviation, as WeSpeaker has it."""
    highest = largest(scores, top)
    mean = highest.mean(1)
    return Spread(mean, ((highest - mean[:, None]).square().mean(1) + 1e-12).sqrt())


def s_normalised(scores: Tensor, first: Spread, second: Spread) -> Tensor:
    """The mean of a score's two z-scores, one by each side of its trial."""
    return ((scores - first.mean) / first.deviation + (scores - second.mean) / second.deviation) / 2
