"""The increasing straight line that best turns a score into a log-likelihood ratio."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from fusion.solvers.newton import LOGISTIC, balancing_weights, minimise, signed_rows
from fusion.tensors import sample_per_class, spread

MAX_TRIALS = 40_000  # Of each class.
CLASS_COST = 1e6  # So large that the solver's penalty on the weights only breaks ties.
MIN_SLOPE = 1e-6  # A useless score still keeps its order.
STEEPEST_START = 10  # For each deviation. Any steeper, and few trials would guide the first step.


def fit_line(scores: Tensor, genuine: Tensor, threshold: float = 0.0) -> Tensor:
    """(offset, slope) with the least Cllr, or the like for a prior whose `threshold` is not 0."""
    rows = sample_per_class(genuine, MAX_TRIALS, 0)
    scores, genuine = scores[rows].detach().double(), genuine[rows]
    weights = balancing_weights(genuine) * torch.where(genuine, 1, math.exp(threshold))
    return fit_weighted_line(scores, genuine, weights) + scores.new_tensor([threshold, 0])


def fit_weighted_line(scores: Tensor, genuine: Tensor, weights: Tensor) -> Tensor:
    """(offset, slope) of the log-odds that a trial is genuine, when trials have these weights."""
    larger_class = int(torch.bincount(genuine.long()).max())
    return fit_lines(scores, genuine, weights, torch.ones_like(scores)[:, None], larger_class)[0]


def fit_lines(
    scores: Tensor, genuine: Tensor, weights: Tensor, conditions: Tensor, distinct: int
) -> Tensor:
    """An (offset, slope) for each column of `conditions`, the first of which is all ones.

    A trial's line is conditions @ lines. As in Platt's method, each class is doubted by the worth
    of one in `distinct` trials, which keeps the slopes finite when the classes do not overlap.
    """
    centre, scale = scores.mean(), spread(scores)
    standard = (scores[:, None] - centre) / scale
    rows = signed_rows(torch.cat([conditions[:, 1:], conditions * standard], 1), genuine)
    sides = torch.stack([weights * genuine, weights * ~genuine])
    totals = sides.sum(1)
    doubts = -sides @ rows / totals[:, None]
    cost = CLASS_COST * torch.cat(
        [weights / totals.min(), torch.ones_like(totals) / (distinct + 2)]
    )
    start = pad(_gaussian_line(standard[:, 0], sides)[:, None], (0, conditions.shape[1] - 1))
    w = minimise(torch.cat([rows, doubts]), cost, LOGISTIC, start.flatten(), conditions.shape[1])
    offsets, slopes = w.chunk(2)
    slopes = slopes.clamp(min=MIN_SLOPE) / scale
    return torch.stack([offsets - slopes * centre, slopes], 1)


def _gaussian_line(scores: Tensor, sides: Tensor) -> Tensor:
    """The best line for Gaussian classes of one variance, from their weights (2, trials)."""
    shares = sides / sides.sum(1, keepdim=True)
    means = shares @ scores
    variance = (shares @ scores.square() - means.square()).mean()
    slope = ((means[0] - means[1]) / variance.clamp(min=1e-6)).clamp(0, STEEPEST_START)
    return torch.stack([-slope * means.mean(), slope])
