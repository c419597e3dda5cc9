"""Trials with the same scores and class, which a fit can treat as one of a greater weight."""

import torch
from torch import Tensor

from fusion.tensors import group_reduce

ROUNDING = 1e-12  # One score can come out this much apart from two batches.


def distinct_trials(x: Tensor, genuine: Tensor) -> tuple[Tensor, Tensor]:
    """The ascending rows that repeat no earlier one, and each trial's place among them."""
    mixer = torch.arange(2, x.shape[1] + 2, device=x.device, dtype=x.dtype).sqrt()
    groups = ((x * mixer).sum(1) + genuine).unique(return_inverse=True)[1]
    rows = torch.arange(len(x), device=x.device)
    first = group_reduce(rows, groups, len(x), "amin")[groups]
    # Groups go by a weighted sum of the scores, which unlike trials may share by chance.
    alike = x.isclose(x[first], rtol=ROUNDING, atol=0).all(1) & (genuine == genuine[first])
    first = first.where(alike, rows)
    is_first = first == rows
    return is_first.nonzero()[:, 0], (is_first.cumsum(0) - 1)[first]
