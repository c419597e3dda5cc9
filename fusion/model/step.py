"""One node of a fusion tree: normalise, fill in missing inputs, fuse."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from fusion.errors import InputError
from fusion.model.fusers.base import Fuser
from fusion.model.normalizers import Normalizer, spread
from fusion.registry import Part
from fusion.splits import ALIGNING_TRIALS, Folds
from fusion.tensors import equal_rows, group_reduce, quantiles, sample_per_class, sorted_values

# A fuser that is not monotone only sees inputs between these impostor and genuine quantiles.
TRUSTED = (0.05, 0.95)


class Step(Part, name="step"):
    """Fuses the named scores or earlier steps into a score called `name`.

    Inputs may be globs; `*` alone is everything that no earlier step reads.
    """

    def __init__(
        self, name: str, inputs: Sequence[str], normalizer: Normalizer, fuser: Fuser
    ) -> None:
        super().__init__()
        self.name, self.inputs, self.normalizer, self.fuser = name, list(inputs), normalizer, fuser
        self.declare(buffers="impostor_mean separation reliability bounds alignment")

    @torch.no_grad()
    def cross_fit(self, x: Tensor, genuine: Tensor, folds: Folds, repeats: bool) -> "FittedStep":
        """With `repeats`, equal rows are one trial."""
        rows = self._training_rows(x, genuine, folds)
        filled = torch.where(x.isnan(), x.nanmedian(0).values, x)
        normalised = self.normalizer.fit(filled[rows], genuine[rows])(filled)
        self._learn_classes(normalised.masked_fill(x.isnan(), torch.nan), genuine)
        if len(self.inputs) == 1:
            return FittedStep(self, [copy.deepcopy(self) for _ in folds.training])
        if repeats:
            rows = rows[_first_of_equal(filled[rows], genuine[rows])]
        self.learn(bounds=self.bounds[:0] if self.fuser.monotone else self.bounds)
        prepared, genuine, folds = self.prepare(x[rows]), genuine[rows], folds.take(rows)
        fusers = self.fuser.cross_fit(prepared, genuine, folds)
        some = sample_per_class(genuine, ALIGNING_TRIALS, 0)
        whole, *by_fold = (fuser(prepared[some]) for fuser in (self.fuser, *fusers))
        lines = folds.take(some).alignment(torch.stack(by_fold), whole, genuine[some])
        twins = [copy.deepcopy(self, {id(self.fuser): fuser}) for fuser in fusers]
        for twin, line in zip(twins, lines.T, strict=True):
            twin.learn(alignment=line)
        return FittedStep(self, twins)

    def _training_rows(self, x: Tensor, genuine: Tensor, folds: Folds) -> Tensor:
        """Complete trials if they are a fair part of each class, or else all that have a score."""
        present = ~x.isnan()
        sides = torch.cat([folds.training & genuine, folds.training & ~genuine])
        complete, scored = present.all(1), present.any(1)
        if ((sides & complete).sum(1) * 4 >= (sides & scored).sum(1).clamp(min=1)).all():
            return complete.nonzero()[:, 0]
        if not (sides & scored).any(1).all():
            raise InputError(f"step {self.name}: too few people have scores for its inputs")
        return scored.nonzero()[:, 0]

    def _learn_classes(self, x: Tensor, genuine: Tensor) -> None:
        low, high = x[~genuine].nanmean(0), x[genuine].nanmean(0)
        noise = spread((x - torch.where(genuine[:, None], high, low)).nan_to_num())
        separation = (high - low).clamp(min=1e-6)
        bounds = torch.stack([
            torch.stack([quantiles(sorted_values(c[~c.isnan()]), [level])[0] for c in x[side].T])
            for side, level in zip((~genuine, genuine), TRUSTED, strict=True)
        ])  # fmt: skip
        self.learn(
            impostor_mean=low,
            separation=separation,
            reliability=(separation / noise) ** 2,
            bounds=bounds.sort(0).values,
        )

    def prepare(self, x: Tensor) -> Tensor:
        """What the fuser sees.

        A missing input is put as far between its own impostor and genuine means as the present
        inputs lie between theirs. That keeps the trial among the training data, and monotone.
        """
        missing = x.isnan()
        x = self.normalizer(x.masked_fill(missing, 0))
        trust = self.reliability * ~missing
        position = (x - self.impostor_mean) / self.separation
        guess = (trust * position).sum(1, keepdim=True) / trust.sum(1, keepdim=True).clamp(
            min=1e-300
        )
        x = torch.where(missing, self.impostor_mean + guess * self.separation, x)
        return x.clamp(*self.bounds) if len(self.bounds) and len(self.inputs) > 1 else x

    def forward(self, x: Tensor) -> Tensor:
        """(trials, inputs), NaN where missing, to (trials,), NaN where every input is."""
        prepared = self.prepare(x)
        fused = prepared[:, 0] if len(self.inputs) == 1 else self.fuser(prepared)
        if len(self.alignment):
            fused = self.alignment[0] + self.alignment[1] * fused
        return fused.masked_fill(x.isnan().all(1), torch.nan)


class FittedStep(Part, name="fitted_step"):
    """A step fitted on all the trials, and its twin for each fold."""

    def __init__(self, step: Step, twins: Sequence[Step]) -> None:
        super().__init__()
        self.step, self.twins = step, nn.ModuleList(twins)


#: Given a step, its data and a function that fits it: that function's result, perhaps a stored one.
Remember = Callable[[Step, Any, Callable[[], FittedStep]], FittedStep]


def _first_of_equal(x: Tensor, genuine: Tensor) -> Tensor:
    groups, rows = equal_rows(x, genuine), torch.arange(len(x), device=x.device)
    return sorted_values(group_reduce(rows, groups, int(groups.max()) + 1, "amin"))
