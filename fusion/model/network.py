"""The network that decides. It holds no dev data and fits nothing, so it can be exported."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from fusion.model.tree import FUSED, Tree
from fusion.registry import RegisteredModule, empty_buffer
from fusion.tensors import in_blocks


class Decisions(NamedTuple):
    """Each step's score for each trial (`fused` is the log-likelihood ratio), and the verdict."""

    steps: dict[str, Tensor]
    accept: Tensor

    def take(self, rows: Tensor) -> "Decisions":
        return Decisions({name: s[rows] for name, s in self.steps.items()}, self.accept[rows])


def presence(scores: Tensor) -> Tensor:
    """(trials, 1 + inputs): a one, and then whether each input is there."""
    return pad((~scores.isnan()).to(scores.dtype), (1, 0), value=1.0)


class FusionNetwork(RegisteredModule, name="network"):
    """A tree of steps, the calibration of its output, and the thresholds.

    Complete trials are calibrated by `line`, an (offset, slope). For any other trial the line is a
    sum over the inputs that it has, `presence @ input_lines`, as it is for independent Gaussian
    scores. `thresholds[k]` is for trials that lack k inputs.
    """

    def __init__(self, tree: Tree) -> None:
        super().__init__()
        self.tree = tree
        self.line, self.input_lines, self.thresholds = (empty_buffer() for _ in range(3))

    def calibrate(self, scores: Tensor, fused: Tensor) -> Tensor:
        """The log-likelihood ratio of trials to which a tree gave the score `fused`."""
        lines = in_blocks(lambda rows: presence(rows) @ self.input_lines, scores, scores.shape[1])
        offset, slope = torch.where(scores.isnan().any(1, keepdim=True), lines, self.line).unbind(1)
        return offset + slope * fused

    def decide(self, scores: Tensor, outputs: Tensor | None = None) -> Decisions:
        """A trial with no score has a NaN ratio and is rejected. `outputs` replace the tree's."""
        scores = scores.to(self.line)
        outputs = self.tree(scores) if outputs is None else outputs
        steps = {step.name: outputs[:, i] for i, step in enumerate(self.tree.steps)}
        steps[FUSED] = self.calibrate(scores, steps[FUSED])
        missing = in_blocks(lambda rows: rows.isnan().sum(1), scores, scores.shape[1])
        return Decisions(steps, steps[FUSED] >= self.thresholds[missing])

    def forward(self, scores: Tensor) -> Tensor:
        """Scores (trials, inputs), NaN where missing, to log-likelihood ratios (trials,)."""
        return self.decide(scores).steps[FUSED]
