"""Strictly increasing, differentiable maps that bring score columns to a common scale."""

from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.special import ndtr, ndtri

from fusion.errors import require_count
from fusion.metrics.roc import eer, training_data
from fusion.model.part import ScoreModule
from fusion.registry import empty_buffer, empty_parameter
from fusion.tensors import as_tensor, count_below, quantiles, sorted_values, spread

# The share of a plain z-score mixed into an equaliser, so that no stretch of it is flat.
LEAK = 1e-3


class Normalizer(ScoreModule):
    """Maps scores (trials, inputs) column by column."""

    def fit(self, x: Tensor, labels: Any) -> Self:
        raise NotImplementedError


class ZScore(Normalizer, name="zscore"):
    """(x − mean) / standard deviation, over all the training trials."""

    def __init__(self) -> None:
        super().__init__()
        self.mean, self.std = empty_buffer(), empty_buffer()
        self.shift, self.log_gain = empty_parameter(), empty_parameter()

    def fit(self, x: Tensor, labels: Any = None) -> Self:
        x = as_tensor(x).detach().double()
        self.mean, self.std = x.mean(0), spread(x)
        self.shift, self.log_gain = (nn.Parameter(torch.zeros_like(x[0])) for _ in range(2))
        return self

    def forward(self, x: Tensor) -> Tensor:
        return ((x - self.mean) / self.std * self.log_gain.exp() + self.shift).to(x.dtype)


class Equalizer(Normalizer):
    """A piecewise-linear map through fixed knots, continued in straight lines beyond them.

    The rise of each piece is stored as a logarithm, so training cannot make the map fall.
    """

    def __init__(self, knots: int = 64) -> None:
        super().__init__()
        require_count("normalizer", least=4, knots=knots)
        self.knots = knots
        self.position = empty_buffer()
        self.start, self.log_rise = empty_parameter(), empty_parameter()

    def _ranked_knots(self, x: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Scores (inputs, count) that are dense in both tails, and each one's mid-rank from 0 to 1.

        Tied scores give the same knot several times.
        """
        ascending, half_rank = sorted_values(x.T.contiguous()), x.new_full((), 0.5 / len(x))
        grid = torch.linspace(1, -1, count, dtype=x.dtype, device=x.device)
        knots = quantiles(ascending.T, ndtr(grid * ndtri(half_rank))).T.contiguous()
        below, through = (torch.searchsorted(ascending, knots, right=r) for r in (False, True))
        return knots, half_rank * (below + through)

    def _pass_through(self, knots: Tensor, values: Tensor, deviations: Tensor) -> None:
        """Learn the map that has these values at these knots, both (inputs, self.knots)."""
        std, first, last = deviations[:, None], knots[:, :1], knots[:, -1:]
        values = values + LEAK * (knots - first) / std
        # The outermost pieces rest on single trials, so the ends continue at the mean slope.
        slope = ((values[:, -1:] - values[:, :1]) / (last - first)).where(last > first, 1 / std)
        stride = std.maximum(knots.abs().amax(1, keepdim=True) * 1e-9)
        knots = torch.cat([first - stride, knots, last, last, last], 1)
        values = torch.cat([values[:, :1] - slope * stride, values, values[:, -1:].repeat(1, 3)], 1)
        # A piece must have a length, so every repeat of a knot moves out along the upper line.
        repeated = pad(knots.diff() == 0, (1, 0))
        beyond = stride * repeated.cumsum(1)
        self.position, order = torch.where(repeated, last + beyond, knots).sort(1)
        heights = torch.where(repeated, values[:, -1:] + slope * beyond, values).gather(1, order)
        self.start = nn.Parameter(heights[:, :1].clone())
        self.log_rise = nn.Parameter(heights.diff().clamp(min=1e-12).log())

    def forward(self, x: Tensor) -> Tensor:
        columns = x.T.to(self.position.dtype).contiguous()
        rise = self.log_rise.exp()
        height, slope = self.start + rise.cumsum(1) - rise, rise / self.position.diff()
        piece = count_below(self.position[:, 1:-1], columns)
        offset = columns - self.position.gather(1, piece)
        return torch.addcmul(height.gather(1, piece), slope.gather(1, piece), offset).T.to(x.dtype)


class HistogramEqualizer(Equalizer, name="histogram"):
    """Maps each input's distribution onto that of the most accurate input, then z-scores it."""

    def fit(self, x: Tensor, labels: Any) -> Self:
        x, genuine = training_data(x, labels)
        best = min(x.T, key=lambda column: eer(column, genuine))
        reference = (sorted_values(best) - best.mean()) / spread(best)
        knots, ranks = self._ranked_knots(x, self.knots)
        self._pass_through(knots, quantiles(reference, ranks), spread(x))
        return self


class ImpostorEqualizer(Equalizer, name="impostor"):
    """Maps each input so that the impostors' scores are standard normal.

    The output is the normal deviate of the score's FAR, which resolves the impostors' upper tail.
    """

    def fit(self, x: Tensor, labels: Any) -> Self:
        x, genuine = training_data(x, labels)
        knots, ranks = self._ranked_knots(x[~genuine], self.knots)
        self._pass_through(knots, ndtri(ranks), spread(x))
        return self
