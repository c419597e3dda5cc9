"""Kernel features that never fall when an input rises, so non-negative weights are monotone."""

import math
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from fusion.model.fusers.svm.kernels import Basis
from fusion.model.normalizers import Equalizer
from fusion.registry import empty_buffer
from fusion.tensors import constants, in_blocks, spread

STEPS, STEP_RANGE = 16, 2.0  # The steps stand evenly within this many deviations of the middle.
STEP_SHARPNESS = 12.0  # At gamma = 1, where each rises over about the distance to the next.
MAX_EXPONENT = 700  # Float64 overflows at 710.
BANDWIDTH = 0.2  # Of the logistic kernel that smooths a distribution, in its deviations.
OUTER_KNOTS = (2, 6, 40)  # Bandwidths beyond its ends.
MOST_EVIDENCE = 10.0  # Nats. Dev sets seldom show that a score is rarer than this says.


class LowerTail(Equalizer):
    """log P(a training score is lower), smoothed so that it goes on beyond the lowest of them."""

    def fit(self, x: Tensor, labels: Any = None) -> Self:
        centres, ranks = self._ranked_knots(x, self.knots - 2 * len(OUTER_KNOTS))
        # Each centre stands for the scores that are nearer to it in rank than to another.
        shares = pad(pad((ranks[:, 1:] + ranks[:, :-1]) / 2, (1, 0)), (0, 1), value=1.0).diff()
        deviations = spread(x)
        bandwidths = BANDWIDTH * deviations[:, None]
        beyond = bandwidths * constants(OUTER_KNOTS, x.dtype, x.device)
        knots = torch.cat([centres[:, :1] - beyond.flip(1), centres, centres[:, -1:] + beyond], 1)
        below = ((knots[:, :, None] - centres[:, None]) / bandwidths[:, None]).sigmoid_()
        self._pass_through(knots, (below * shares[:, None]).sum(2).log(), deviations)
        return self


class Monotone(Basis):
    """An additive kernel, with two kinds of feature for each input.

    Its tail evidence says how rare so low a score is among genuine trials, how rare so high a one
    is among impostors, and the sum of the two. These put all inputs on one scale and need few
    trials. Soft steps along the input can give its effect any rising shape.
    """

    non_negative = True

    def __init__(self) -> None:
        super().__init__()
        self.genuine_tail, self.impostor_tail, self.span = LowerTail(), LowerTail(), empty_buffer()

    def usual_gamma(self, inputs: int) -> float:
        return 1.0

    def learn_features(self, x: Tensor, genuine: Tensor, training: Tensor) -> None:
        self.genuine_tail.fit(x[training & genuine])
        self.impostor_tail.fit(-x[training & ~genuine])

    def learned_features(self, x: Tensor) -> Tensor:
        return self._evidence(x).T

    def _evidence(self, x: Tensor) -> Tensor:
        """(3 × inputs, trials)"""
        against = (self.genuine_tail(x).T / MOST_EVIDENCE).tanh()
        in_favour = (self.impostor_tail(-x).T / -MOST_EVIDENCE).tanh()
        return torch.cat([against, in_favour, against + in_favour])

    def place(self, x: Tensor, genuine: Tensor, gamma: float) -> None:
        """By the mean and the deviation that the scores would have if the classes were balanced."""
        sides = x[genuine], x[~genuine]
        self.origin = (sides[0].mean(0) + sides[1].mean(0)) / 2
        squares = [(side - self.origin).square().mean(0) for side in sides]
        self.span = ((squares[0] + squares[1]) / 2).sqrt().where(x.amax(0) > x.amin(0), 1.0)
        sharpness = STEP_SHARPNESS * math.sqrt(gamma)
        self.log_scale = nn.Parameter(torch.full_like(self.origin, math.log(sharpness)))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.learned_features(x), self._steps(x).T], 1)

    def times(self, x: Tensor, weights: Tensor) -> Tensor:
        def part(features: Callable[[Tensor], Tensor], own: Tensor) -> Tensor:
            # Not the transpose times `own`, which ONNX Runtime optimises into a wrong product.
            return in_blocks(lambda block: own @ features(block), x, len(own))

        of_tails, of_steps = weights.split([3 * len(self.origin), STEPS * len(self.origin)])
        return part(self._evidence, of_tails) + part(self._steps, of_steps)

    def _steps(self, x: Tensor) -> Tensor:
        """sigmoid(score − place) / √STEPS, as (inputs × STEPS, trials).

        As 1 / (1 + e^−score · e^place) it needs one exponential for each score, not for each step.
        """
        sharpness = self.log_scale.exp().clamp(max=MAX_EXPONENT / (STEP_RANGE + 0.5))
        places = torch.linspace(-STEP_RANGE, STEP_RANGE, STEPS, dtype=x.dtype, device=x.device)
        of_places = (sharpness[:, None] * places).exp()
        exponents = ((self.origin - x) * (sharpness / self.span)).T.contiguous()
        of_scores = exponents.clamp(-MAX_EXPONENT, MAX_EXPONENT).exp()
        root = math.sqrt(STEPS)
        inverse = x.new_full((), root).addcmul(of_places[..., None], of_scores[:, None], value=root)
        return inverse.reciprocal_().flatten(0, 1)
