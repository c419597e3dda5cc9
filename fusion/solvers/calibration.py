"""The increasing straight line that best turns a score into a log-likelihood ratio."""

import torch
from torch import Tensor

from fusion.solvers.newton import LOGISTIC, minimise, signed_rows
from fusion.tensors import sample_per_class, spread

MAX_TRIALS = 40_000  # Of each class.
CLASS_COST = 1e6  # So large that the solver's penalty on the weights only breaks ties.
MIN_SLOPE = 1e-6  # A useless score still keeps its order.


def fit_line(scores: Tensor, genuine: Tensor) -> Tensor:
    """(offset, slope) with the least Cllr."""
    rows = sample_per_class(genuine, MAX_TRIALS, 0)
    scores, genuine = scores[rows].detach().double(), genuine[rows]
    larger_class = int(torch.bincount(genuine.long()).max())
    return fit_lines(scores, genuine, torch.ones_like(scores)[:, None], larger_class)[0]


def fit_lines(scores: Tensor, genuine: Tensor, conditions: Tensor, distinct: int) -> Tensor:
    """An (offset, slope) for each column of `conditions`, the first of which is all ones.

    A trial's line is conditions @ lines. Each class counts half, so it carries no prior. As in
    Platt's method, each class is doubted by the worth of one in `distinct` trials, which keeps the
    slopes finite when the classes do not overlap.
    """
    centre, scale = scores.mean(), spread(scores)
    standard = (scores[:, None] - centre) / scale
    rows = signed_rows(torch.cat([conditions[:, 1:], conditions * standard], 1), genuine)
    doubts = -torch.stack([rows[genuine].mean(0), rows[~genuine].mean(0)])
    share = 1 / torch.where(genuine, genuine.sum(), (~genuine).sum()).double()
    cost = CLASS_COST * torch.cat([share, share.new_full((2,), 1 / (distinct + 2))])
    w = minimise(torch.cat([rows, doubts]), cost, LOGISTIC, non_negative=conditions.shape[1])
    offsets, slopes = w.chunk(2)
    slopes = slopes.clamp(min=MIN_SLOPE) / scale
    return torch.stack([offsets - slopes * centre, slopes], 1)
