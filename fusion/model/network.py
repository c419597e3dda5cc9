"""The network that decides. It holds no dev data and fits nothing, so it can be exported."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from fusion.model.tree import FUSED, Tree
from fusion.registry import RegisteredModule, empty_buffer
from fusion.tensors import in_blocks, soft_clamp

REACH = 1.0  # How far beyond its limits a log-likelihood ratio can get.


class Decisions(NamedTuple):
    """Each step's score for each trial (`fused` is the log-likelihood ratio), the verdict, and the
    ratio that it needed."""

    steps: dict[str, Tensor]
    accept: Tensor
    threshold: Tensor

    def take(self, rows: Tensor) -> "Decisions":
        steps = {name: scores[rows] for name, scores in self.steps.items()}
        return Decisions(steps, self.accept[rows], self.threshold[rows])

    def without(self, refused: Tensor) -> "Decisions":
        """With these trials given no ratio, and rejected."""
        fused = self.steps[FUSED].masked_fill(refused, torch.nan)
        return self._replace(steps=self.steps | {FUSED: fused}, accept=self.accept & ~refused)

    @staticmethod
    def joined(parts: Sequence["Decisions"]) -> "Decisions":
        steps = {name: torch.cat([part.steps[name] for part in parts]) for name in parts[0].steps}
        accepts, thresholds = [p.accept for p in parts], [p.threshold for p in parts]
        return Decisions(steps, torch.cat(accepts), torch.cat(thresholds))


def presence(scores: Tensor) -> Tensor:
    """(trials, 1 + inputs): a one, and then whether each input is there."""
    return pad((~scores.isnan()).to(scores.dtype), (1, 0), value=1.0)


class FusionNetwork(RegisteredModule, name="network"):
    """A tree of steps, the calibration of its output, and the thresholds.

    Complete trials are calibrated by `line`, an (offset, slope). For any other trial the line is a
    sum over the inputs that it has, `presence @ input_lines`, as it is for independent Gaussian
    scores. Its threshold is higher by up to a margin, the more so the more evidence it lacks. The
    second of the `margins` is for trials that have only some of one matcher's scores.

    Impostors' ratios rise as quality falls. So trials are put in bands by `conditions @ poorness`,
    and each band's threshold is raised until it lets in few more of them than a typical trial's.

    Ratios level off at the `limits` that dev could support. A trial is rejected unless it has one
    of the inputs in each row of `required`.
    """

    def __init__(self, tree: Tree) -> None:
        super().__init__()
        self.tree = tree
        self.line, self.input_lines = empty_buffer(), empty_buffer()
        self.threshold, self.margins = empty_buffer(), empty_buffer()
        self.limits, self.required = empty_buffer(), empty_buffer()
        self.poorness, self.band_edges, self.band_rises = (empty_buffer() for _ in range(3))
        matchers = [name.split(".")[0] for name in tree.inputs]
        #: For each input, the first of its matcher.
        self.leaders = [matchers.index(matcher) for matcher in matchers]

    def terms(self, scores: Tensor) -> Tensor:
        """(trials, 3): each trial's offset, its slope, and how far its threshold is raised."""
        missing = scores.isnan()
        line = (presence(scores) @ self.input_lines).where(missing.any(1, keepdim=True), self.line)
        # An input's share of the slope is its share of the variance that withholding stirs up.
        slopes = self.input_lines[:, 1] / self.input_lines[:, 1].sum()
        lacking = missing.to(slopes) @ (slopes[1:] + slopes[0] / len(self.leaders))
        margin = self.margins[(missing != missing[:, self.leaders]).any(1).long()]
        return torch.cat([line, (margin * lacking.sqrt())[:, None]], 1)

    def band(self, conditions: Tensor) -> Tensor:
        return ((conditions @ self.poorness)[:, None] > self.band_edges).sum(1)

    def decide(
        self,
        scores: Tensor,
        quality: Tensor | None = None,
        outputs: Tensor | None = None,
        rise: float = 0,
    ) -> Decisions:
        """A trial with no score has a NaN ratio and is rejected.

        `outputs` replace the tree's, and `rise` is added to every threshold.
        """
        scores = scores.to(self.line)
        outputs = self.tree(scores, quality) if outputs is None else outputs
        steps = {step.name: outputs[:, i] for i, step in enumerate(self.tree.steps)}
        offset, slope, margin = in_blocks(self.terms, scores, len(self.tree.inputs)).unbind(1)
        threshold = self.threshold + margin + rise
        if self.tree.measures:
            threshold = (
                threshold + self.band_rises[self.band(self.tree.conditions(scores, quality))]
            )
        llr, allowed = offset + slope * steps[FUSED], self.has_required(scores)
        steps[FUSED], limited = (
            soft_clamp(v, self.limits[0], self.limits[1], REACH) for v in (llr, threshold.detach())
        )
        return Decisions(steps, (llr >= threshold) & allowed, limited.where(allowed, torch.inf))

    def has_required(self, scores: Tensor) -> Tensor:
        satisfied = torch.ones_like(scores[:, 0], dtype=torch.bool)
        for inputs in self.required.unbind():
            satisfied = satisfied & (inputs.bool() & ~scores.isnan()).any(1)
        return satisfied

    def forward(self, scores: Tensor, quality: Tensor | None = None) -> Tensor:
        """Scores (trials, inputs) and any quality (trials, measures), both NaN where missing, to
        log-likelihood ratios (trials,)."""
        return self.decide(scores, quality).steps[FUSED]
