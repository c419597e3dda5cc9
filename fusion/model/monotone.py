"""Kernel features that never fall when an input rises, so non-negative weights are monotone."""

import math

import torch
from torch import Tensor
from torch.special import ndtri

from fusion.metrics.roc import eer
from fusion.model.kernels import Basis
from fusion.model.normalizers import ImpostorEqualizer, spread

STEPS, PAIR_STEPS = 10, 4
MAX_PAIRED_INPUTS = 6
SHARPNESS = 10.0  # Of a step, at gamma = 1.
# A larger feature needs a smaller weight, so the penalty on the weights favours it.
PRIOR_GAIN, PAIR_GAIN = 15.0, 2.0
REACH = 2.0


class Monotone(Basis):
    """Each input is scaled so that the median impostor is at 0 and the median genuine trial at 1.

    The features are a prior guess at the fused score, which is all that a small C uses; each
    input, saturating gently; soft steps along each input; and products of two inputs' steps, which
    say that both must be high.
    """

    non_negative = True

    def __init__(self) -> None:
        super().__init__()
        self.deviates = ImpostorEqualizer()
        self.declare(buffers="span prior")

    def usual_gamma(self, inputs: int) -> float:
        return 1.0

    def place(self, x: Tensor, genuine: Tensor, gamma: float) -> None:
        low, high = x[~genuine].median(0).values, x[genuine].median(0).values
        self.learn(
            origin=low,
            span=torch.maximum(high - low, spread(x) / 2),
            log_scale=torch.full_like(low, math.log(SHARPNESS * math.sqrt(gamma))),
            prior=_prior_weights(self.deviates.fit(x, genuine)(x), genuine),
        )

    def forward(self, x: Tensor) -> Tensor:
        position = (x - self.origin) / self.span
        features = [
            self.deviates(x) @ (PRIOR_GAIN * self.prior[:, None]),
            REACH * ((position - 0.5) / REACH).tanh(),
            self._steps(position, 0, STEPS).flatten(1) / math.sqrt(STEPS),
        ]
        if x.shape[1] <= MAX_PAIRED_INPUTS:
            steps = self._steps(position, 0.1, PAIR_STEPS) * math.sqrt(PAIR_GAIN / PAIR_STEPS)
            for first in range(1, x.shape[1]):
                pairs = steps[:, first, :, None] * steps[:, None, :first].flatten(2)
                features.append(pairs.flatten(1))
        return torch.cat(features, 1)

    def _steps(self, position: Tensor, inset: float, count: int) -> Tensor:
        """(trials, inputs, count), evenly placed between the two medians."""
        places = torch.linspace(
            inset, 1 - inset, count, dtype=position.dtype, device=position.device
        )
        sharpness = self.log_scale.exp()
        return ((position * sharpness)[..., None] - sharpness[:, None] * places).sigmoid_()


def _prior_weights(deviates: Tensor, genuine: Tensor) -> Tensor:
    """Fisher's direction, from each input's EER and the impostors' correlations, halved.

    These need far fewer genuine trials than a fit to the few hardest ones does.
    """
    errors = deviates.new_tensor([eer(column, genuine) for column in deviates.T])
    separation = -ndtri(errors.clamp(0.5 / int(genuine.sum()), 0.5)) + 1e-3
    impostor = deviates[~genuine] - deviates[~genuine].mean(0)
    correlation = (impostor / spread(impostor)).T @ (impostor / spread(impostor)) / len(impostor)
    weights = torch.linalg.solve((correlation / 2).fill_diagonal_(1), separation).relu()
    fused = deviates @ weights
    return weights / torch.maximum(
        fused[genuine].median() - fused[~genuine].median(), spread(fused)
    )
