"""Strictly increasing, differentiable maps that bring score columns to a common scale."""

from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.special import ndtr, ndtri

from fusion.errors import require_count
from fusion.metrics.roc import eer, training_data
from fusion.model.part import ScoreModule
from fusion.registry import empty_buffer, empty_parameter
from fusion.tensors import as_tensor, quantiles, sorted_values, spread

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

    def _deviates(self, ascending: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Distinct knots, dense in both tails, and the normal deviate of each one's mid-rank."""
        reach = -ndtri(ascending.new_tensor(0.5 / len(ascending)))
        grid = torch.linspace(-1, 1, count, dtype=torch.float64, device=ascending.device)
        knots = quantiles(ascending, ndtr(grid * reach)).unique_consecutive()
        ranks = sum(torch.searchsorted(ascending, knots, right=side) for side in (False, True))
        return knots, ndtri(knots.new_tensor(0.5 / len(ascending)) * ranks)

    def _pass_through(self, x: Tensor, curves: list[tuple[Tensor, Tensor]]) -> None:
        """Learn the map from each column's knots and values, which may differ in number."""
        positions, values = [], []
        for (knots, value), std in zip(curves, spread(x), strict=True):
            value = value + LEAK * (knots - knots[0]) / std
            # The outermost pieces rest on single trials, so the ends continue at the mean slope.
            slope = (value[-1] - value[0]) / (knots[-1] - knots[0]) if len(knots) > 1 else 1 / std
            stride = torch.maximum(std, knots.abs().max() * 1e-9)
            beyond = stride * torch.arange(1, self.knots + 4 - len(knots), device=x.device)
            positions.append(torch.cat([knots[:1] - stride, knots, knots[-1] + beyond]))
            before, after = value[:1] - slope * stride, value[-1] + slope * beyond
            values.append(torch.cat([before, value, after]))
        self.position, heights = torch.stack(positions), torch.stack(values)
        self.start = nn.Parameter(heights[:, :1].clone())
        self.log_rise = nn.Parameter(heights.diff().clamp(min=1e-12).log())

    def forward(self, x: Tensor) -> Tensor:
        columns = x.T.to(self.position.dtype).contiguous()
        rise = self.log_rise.exp()
        height, slope = self.start + rise.cumsum(1) - rise, rise / self.position.diff()
        piece = torch.searchsorted(self.position[:, 1:-1].contiguous(), columns.detach())
        offset = columns - self.position.gather(1, piece)
        return torch.addcmul(height.gather(1, piece), slope.gather(1, piece), offset).T.to(x.dtype)


class HistogramEqualizer(Equalizer, name="histogram"):
    """Maps each input's distribution onto that of the most accurate input, then z-scores it."""

    def fit(self, x: Tensor, labels: Any) -> Self:
        x, genuine = training_data(x, labels)
        best = min(x.T, key=lambda column: eer(column, genuine))
        reference = (sorted_values(best) - best.mean()) / spread(best)
        curves = [self._deviates(sorted_values(column), self.knots) for column in x.T]
        self._pass_through(x, [(at, quantiles(reference, ndtr(z))) for at, z in curves])
        return self


class ImpostorEqualizer(Equalizer, name="impostor"):
    """Maps each input so that the impostors' scores are standard normal.

    The output is the normal deviate of the score's FAR, which resolves the impostors' upper tail.
    """

    def fit(self, x: Tensor, labels: Any) -> Self:
        x, genuine = training_data(x, labels)
        impostors = map(sorted_values, x[~genuine].T)
        self._pass_through(x, [self._deviates(column, self.knots) for column in impostors])
        return self
