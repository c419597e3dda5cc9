import copy
from typing import Any, ClassVar, Self

from torch import Tensor

from fusion.model.part import ScoreModule
from fusion.splits import Folds
from fusion.trials import GENUINE


class Fuser(ScoreModule):
    """Maps normalised scores (trials, inputs) to one score (trials,), higher for genuine."""

    #: Whether `fit` gets the codes of `Trials.labels`, and not a mask of the genuine trials.
    tells_spoofs_apart: ClassVar[bool] = False

    @property
    def monotone(self) -> bool:
        """Whether raising an input never lowers the output. If not, a step clamps the inputs."""
        return False

    def caption(self) -> str:
        """What the report calls it."""
        return self.registered_name

    def fit(self, x: Tensor, labels: Any) -> Self:
        raise NotImplementedError

    def cross_fit(self, x: Tensor, labels: Tensor, folds: Folds) -> list[Self]:
        """Fit on all the trials, and return a fitted copy for each fold's training trials."""
        labels = labels if self.tells_spoofs_apart else labels == GENUINE
        copies = [copy.deepcopy(self).fit(x[rows], labels[rows]) for rows in folds.training]
        self.fit(x, labels)
        return copies
