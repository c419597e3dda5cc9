"""Kernel features that never fall when an input rises, so non-negative weights are monotone."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from fusion.model.fusers.svm.kernels import Basis
from fusion.model.fusers.svm.pilots import PilotFusions
from fusion.registry import empty_buffer
from fusion.tensors import spread

STEPS, PAIR_STEPS = 10, 4
MAX_PAIRED_INPUTS = 6
SHARPNESS = 10.0  # Of a step, at gamma = 1.
# A larger feature needs a smaller weight, so the penalty on the weights favours it.
PILOT_GAINS, PAIR_GAIN = (15.0, 5.0), 2.0
REACH = 2.0


class Monotone(Basis):
    """Each input is scaled so that the median impostor is at 0 and the median genuine trial at 1.

    The features are the two pilot fusions, which are all that a small C uses; each
    input, saturating gently; soft steps along each input; and products of two inputs' steps, which
    say that both must be high.
    """

    non_negative = True

    def __init__(self) -> None:
        super().__init__()
        self.pilots, self.span = PilotFusions(), empty_buffer()

    def usual_gamma(self, inputs: int) -> float:
        return 1.0

    def learn_features(self, x: Tensor, genuine: Tensor) -> None:
        self.pilots.fit(x, genuine)

    def learned_features(self, x: Tensor) -> Tensor:
        return self.pilots(x) * x.new_tensor(PILOT_GAINS)

    def place(self, x: Tensor, genuine: Tensor, gamma: float) -> None:
        low, high = x[~genuine].median(0).values, x[genuine].median(0).values
        self.origin, self.span = low, torch.maximum(high - low, spread(x) / 2)
        self.log_scale = nn.Parameter(torch.full_like(low, math.log(SHARPNESS * math.sqrt(gamma))))

    def forward(self, x: Tensor) -> Tensor:
        position = (x - self.origin) / self.span
        features = [
            self.learned_features(x),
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
        places = position.new_tensor(np.linspace(inset, 1 - inset, count).tolist())
        sharpness = self.log_scale.exp()
        return ((position * sharpness)[..., None] - sharpness[:, None] * places).sigmoid_()
