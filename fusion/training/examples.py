from dataclasses import dataclass

from torch import Tensor

from fusion.splits import Folds
from fusion.trials import GENUINE


@dataclass(frozen=True)
class Examples:
    """Dev trials as a tree takes them. Any `degraded` ones come last, and set no threshold but
    those of poor quality."""

    scores: Tensor
    quality: Tensor
    labels: Tensor
    degraded: Tensor
    folds: Folds

    @property
    def genuine(self) -> Tensor:
        return self.labels == GENUINE

    def take(self, rows: Tensor | slice) -> "Examples":
        columns = self.scores, self.quality, self.labels, self.degraded
        scores, quality, labels, degraded = (column[rows] for column in columns)
        return Examples(scores, quality, labels, degraded, self.folds.take(rows))

    def undegraded(self) -> "Examples":
        return self.take(slice(int((~self.degraded).sum())))
