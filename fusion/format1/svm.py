"""The monotone SVM of format 1, which can score but no longer be fitted."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fusion.model.fusers.base import Fuser
from fusion.model.normalizers import ImpostorEqualizer
from fusion.registry import RegisteredModule, empty_buffer, empty_parameter
from fusion.tensors import in_blocks

STEPS, PAIR_STEPS = 10, 4
MAX_PAIRED_INPUTS = 6
GUESS_GAINS, PAIR_GAIN = (15.0, 5.0), 2.0
REACH = 2.0


class Guesses(RegisteredModule):
    """A weighted sum of impostor deviates, and the soft minimum of two linear scores."""

    def __init__(self) -> None:
        super().__init__()
        self.deviates = ImpostorEqualizer()
        self.floor, self.weights, self.lines, self.gain = (empty_buffer() for _ in range(4))

    def forward(self, x: Tensor) -> Tensor:
        x = x.maximum(self.floor)
        against = torch.addmm(self.lines[0], x, self.lines[1:])
        either = -torch.logaddexp(-against[:, 0], -against[:, -1])
        return torch.stack([self.deviates(x) @ self.weights, either], 1) * self.gain


class Features(RegisteredModule):
    """The guesses, each input, soft steps along each input, and products of two inputs' steps."""

    def __init__(self) -> None:
        super().__init__()
        self.origin, self.span, self.log_scale = empty_buffer(), empty_buffer(), empty_parameter()
        self.guesses = Guesses()

    def forward(self, x: Tensor) -> Tensor:
        position = (x - self.origin) / self.span
        features = [
            self.guesses(x) * x.new_tensor(GUESS_GAINS),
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
        places = position.new_tensor(np.linspace(inset, 1 - inset, count).tolist())
        sharpness = self.log_scale.exp()
        return ((position * sharpness)[..., None] - sharpness[:, None] * places).sigmoid_()


class MonotoneSVM(Fuser, name="format1_svm"):
    monotone = True

    def __init__(self, C: Any) -> None:
        super().__init__()
        self.C, self.basis = C, Features()
        self.weight, self.bias = empty_parameter(), empty_parameter()

    def caption(self) -> str:
        return f"monotone SVM\nC = {self.C:.2g}"

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight.clamp(min=0)
        return in_blocks(lambda block: self.basis(block) @ weight, x, len(weight)) + self.bias
