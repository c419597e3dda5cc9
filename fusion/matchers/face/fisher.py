"""Fisher's discriminant projection."""

import torch
from torch import Tensor

from fusion.tensors import group_reduce


def fisher_projection(x: Tensor, subjects: Tensor, shrinkage: float) -> Tensor:
    """Directions (values, values), whitened within subjects, the most telling first.

    The within-subject covariance is shrunk by the share `shrinkage` towards a multiple of the
    identity, since a few images a subject cannot estimate it.
    """
    x = x - x.mean(0)
    names, subjects = subjects.unique(return_inverse=True)
    means = group_reduce(x, subjects, len(names), "mean")[subjects]
    within = (x - means).T @ (x - means) / len(x)
    level = within.diagonal().mean() + 1e-6 * x.square().mean() + 1e-30
    within = (1 - shrinkage) * within
    within.diagonal().add_(shrinkage * level)
    values, vectors = torch.linalg.eigh(within)
    whiten = vectors / values.sqrt()
    between = means @ whiten
    return whiten @ torch.linalg.eigh(between.T @ between).eigenvectors.flip(1)
