"""Two pilot fusions, which have few parameters and never fall when an input rises."""

from typing import Self

import torch
from torch import Tensor
from torch.special import ndtri

from fusion.metrics.roc import eer
from fusion.model.normalizers import ImpostorEqualizer
from fusion.registry import RegisteredModule, empty_buffer
from fusion.solvers.newton import LOGISTIC, balancing_weights, minimise, signed_rows
from fusion.tensors import group_reduce, sample_per_class, spread

MAX_TRIALS = 10_000  # Of each class.
TOTAL_COST = 100  # Of the logistic loss, against a unit penalty on the weights.
LLOYD_STEPS = 8
FLOOR = 0.01


class PilotFusions(RegisteredModule):
    """Scores (trials, inputs) to (trials, 2), each about 1 higher for genuine trials.

    The first is a weighted sum of the inputs' impostor deviates, which needs very few genuine
    trials. The second divides the impostors into two kinds, such as other people and spoofs, and
    is the soft minimum of a linear score against each.
    """

    def __init__(self) -> None:
        super().__init__()
        self.deviates = ImpostorEqualizer()
        self.floor, self.weights, self.lines, self.gain = (empty_buffer() for _ in range(4))

    def fit(self, x: Tensor, genuine: Tensor) -> Self:
        self.deviates.fit(x, genuine)
        rows = sample_per_class(genuine, MAX_TRIALS, 0)
        x, genuine = x[rows], genuine[rows]
        # Below the impostors' range a score says no more, and is often a matcher's failure.
        self.floor = x[~genuine].quantile(FLOOR, 0)
        x = x.maximum(self.floor)
        kind = torch.zeros_like(rows).masked_scatter(~genuine, _two_kinds(x[~genuine] / spread(x)))
        lines = [_line_against(x, genuine, ~genuine & (kind == k)) for k in kind[~genuine].unique()]
        self.weights = _fisher_weights(self.deviates(x), genuine)
        self.lines, self.gain = torch.stack(lines, 1), x.new_ones(2)
        found = self(x)
        gap = found[genuine].median(0).values - found[~genuine].median(0).values
        self.gain = 1 / torch.maximum(gap, spread(found).clamp(min=0.1))
        return self

    def forward(self, x: Tensor) -> Tensor:
        x = x.maximum(self.floor)
        against = torch.addmm(self.lines[0], x, self.lines[1:])
        either = -torch.logaddexp(-against[:, 0], -against[:, -1])
        return torch.stack([self.deviates(x) @ self.weights, either], 1) * self.gain


def _fisher_weights(deviates: Tensor, genuine: Tensor) -> Tensor:
    """Fisher's direction, from each input's EER and half the impostors' correlations."""
    errors = deviates.new_tensor([eer(column, genuine) for column in deviates.T])
    separation = -ndtri(errors.clamp(0.5 / int(genuine.sum()), 0.5)) + 1e-3
    impostor = deviates[~genuine]
    impostor = (impostor - impostor.mean(0)) / spread(impostor)
    correlation = (impostor.T @ impostor / (2 * len(impostor))).fill_diagonal_(1)
    return torch.linalg.solve(correlation, separation).relu()


def _two_kinds(x: Tensor) -> Tensor:
    """0 or 1 for each row: k-means, from a cut across the widest direction."""
    x = x - x.mean(0)
    kind = (x @ torch.linalg.eigh(x.T @ x).eigenvectors[:, -1] > 0).long()
    for _ in range(LLOYD_STEPS):
        first, second = group_reduce(x, kind, 2, "mean")
        kind = (x @ (second - first) > (second @ second - first @ first) / 2).long()
    return kind


def _line_against(x: Tensor, genuine: Tensor, kind: Tensor) -> Tensor:
    """(bias, weights ≥ 0) of the log-odds of genuine trials against one kind of impostor."""
    used, scale = genuine | kind, spread(x)
    rows = signed_rows((x[used] - x.mean(0)) / scale, genuine[used])
    cost = TOTAL_COST * balancing_weights(genuine[used]) / len(rows)
    w = minimise(rows, cost, LOGISTIC, non_negative=x.shape[1], tolerance=1e-5)
    weights, share = w[1:].relu() / scale, kind.sum() / (~genuine).sum()
    return torch.cat([w[:1] - x.mean(0) @ weights - share.log(), weights])
