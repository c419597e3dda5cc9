"""From a fused score to a log-likelihood ratio."""

import torch
from torch import Tensor

from fusion.model.normalizers import spread
from fusion.solvers.newton import LOGISTIC, minimise, signed_rows
from fusion.tensors import sample_per_class

MAX_TRIALS = 40_000


def calibrate(scores: Tensor, genuine: Tensor) -> Tensor:
    """(offset, slope) of the increasing straight line with the least Cllr.

    Each class counts half, so the line carries no prior. As in Platt's method, each class is
    doubted by one trial's worth, which keeps the slope finite when the classes do not overlap.
    """
    rows = sample_per_class(genuine, MAX_TRIALS, 0)
    scores, genuine = scores[rows].detach().double(), genuine[rows]
    centre, scale = scores.mean(), spread(scores)
    count = torch.where(genuine, genuine.sum(), (~genuine).sum()).double()
    signed = signed_rows((scores[:, None] - centre) / scale, genuine)
    means = torch.stack([signed[genuine].mean(0), signed[~genuine].mean(0)])
    doubt = 1 / (torch.stack([genuine.sum(), (~genuine).sum()]).max().double() + 2)
    cost = 1e6 * torch.cat([1 / count, doubt.expand(2)])
    offset, slope = minimise(torch.cat([signed, -means]), cost, LOGISTIC, means.new_zeros(2), True)
    slope = slope.clamp(min=1e-6) / scale
    return torch.stack([offset - slope * centre, slope])
