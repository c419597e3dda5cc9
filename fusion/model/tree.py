"""A tree of steps: checking its wiring against the scores at hand, and running it."""

import copy
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import cast

import torch
from torch import Tensor, nn

from fusion.errors import InputError
from fusion.model.quality import QualityScale, Steering
from fusion.model.step import Step
from fusion.registry import RegisteredModule, empty_buffer
from fusion.tensors import in_blocks, soft_clamp
from fusion.trials import Trials

FUSED = "fused"
HUGE = 1e150  # The square of anything larger overflows.
REACH = 0.1  # How far beyond its fences a score can get, as a share of their distance.


def wire(steps: Sequence[Step], scores: Sequence[str], absent: Sequence[str] = ()) -> list[Step]:
    """Copies of the steps with their globs expanded.

    `absent` names scores that are known not to exist, such as the face in a corpus of voices.
    They are passed over, and so is a step that reads nothing else.
    """
    names = [step.name for step in steps]
    if not names or names[-1] != FUSED or len(set(names)) < len(names):
        raise InputError(f"a topology's steps need distinct names, and the last must be '{FUSED}'")
    available = [score for score in scores if score not in names]
    absent, unread, wired = list(absent), list(available), []
    for step in map(copy.deepcopy, steps):
        inputs: list[str] = []
        for pattern in step.inputs:
            found = list(unread) if pattern == "*" else _matching(pattern, available)
            if not found and pattern != "*" and not _matching(pattern, absent):
                raise InputError(
                    f"step {step.name} reads '{pattern}', but the scores are "
                    f"{', '.join(available)}; fusion=one_step fuses whatever there is"
                )
            inputs += found
        step.inputs = list(dict.fromkeys(inputs))
        if step.inputs:
            wired.append(step)
            available.append(step.name)
            unread = [name for name in unread if name not in inputs] + [step.name]
        else:
            absent.append(step.name)
    if FUSED in absent:
        raise InputError(f"the step '{FUSED}' has no inputs among {', '.join(scores)}")
    if unused := [name for name in unread[:-1] if name in names]:
        raise InputError(f"no later step reads the step '{unused[0]}'")
    return wired


def _matching(pattern: str, names: Sequence[str]) -> list[str]:
    return [pattern] if pattern in names else [n for n in names if fnmatchcase(n, pattern)]


class Tree(RegisteredModule, name="tree"):
    """Scores (trials, inputs), NaN where missing, to every step's output (trials, steps).

    The named `measures` of quality may steer the inputs, and then the last step's output.
    """

    scale_: QualityScale | None
    input_steering_: Steering | None
    output_steering_: Steering | None

    def __init__(
        self, inputs: Sequence[str], steps: Sequence[Step], measures: Sequence[str] = ()
    ) -> None:
        super().__init__()
        self.inputs, self.steps = list(inputs), cast(Sequence[Step], nn.ModuleList(steps))
        self.measures = list(measures)
        # Each input's direction, and two (low, high): where infinities go, and what is not stray.
        self.sign, self.finite_range, self.fences = (empty_buffer() for _ in range(3))
        self.scale_ = self.input_steering_ = self.output_steering_ = None

    def tables(self, trials: Trials) -> tuple[Tensor, Tensor]:
        """The scores and the quality that `forward` takes."""
        return trials.columns(self.inputs).double(), trials.measures(self.measures)

    def orient(self, scores: Tensor) -> Tensor:
        """Scores in which higher is better, and no stray one is far from dev's."""
        overflows = scores * scores == torch.inf  # In ONNX, `isinf` would round to float32 first.
        scores = torch.where(overflows, scores.clamp(*self.finite_range), scores)
        low, high = self.fences
        return soft_clamp(scores, low, high, REACH * (high - low)) * self.sign

    def named(self, scores: Tensor) -> dict[str, Tensor]:
        return dict(zip(self.inputs, scores.unbind(1), strict=True))

    def conditions(self, scores: Tensor, quality: Tensor | None) -> Tensor:
        """How each trial's quality differs from a typical trial's."""
        if quality is None or self.scale_ is None:
            return scores.new_zeros(scores.shape[0], 2 * len(self.measures))
        return self.scale_(quality.to(scores))

    def forward(self, scores: Tensor, quality: Tensor | None = None) -> Tensor:
        return in_blocks(self._run, scores, len(self.inputs), self.conditions(scores, quality))

    def _run(self, scores: Tensor, conditions: Tensor) -> Tensor:
        scores = self.orient(scores)
        if self.input_steering_:
            scores = self.input_steering_(scores, conditions)
        columns = self.named(scores)
        for step in self.steps:
            columns[step.name] = step(step.gather(columns))
        if self.output_steering_:
            columns[FUSED] = self.output_steering_(columns[FUSED][:, None], conditions)[:, 0]
        return torch.stack([columns[step.name] for step in self.steps], 1)
