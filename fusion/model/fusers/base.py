import copy
from typing import Any, Self

from torch import Tensor

from fusion.registry import RegisteredModule
from fusion.splits import Folds


class Fuser(RegisteredModule):
    """Maps normalised scores (trials, inputs) to one score (trials,), higher for genuine."""

    @property
    def monotone(self) -> bool:
        """Whether raising an input never lowers the output. If not, a step clamps the inputs."""
        return False

    def caption(self) -> str:
        """What the report calls it."""
        return self.registered_name

    def fit(self, x: Tensor, labels: Any) -> Self:
        raise NotImplementedError

    def cross_fit(self, x: Tensor, genuine: Tensor, folds: Folds) -> list[Self]:
        """Fit on all the trials, and return a fitted copy for each fold's training trials."""
        copies = [copy.deepcopy(self).fit(x[rows], genuine[rows]) for rows in folds.training]
        self.fit(x, genuine)
        return copies
