from typing import Any, Self

from torch import Tensor, nn

from fusion.metrics.roc import eer, training_data
from fusion.model.fusers.base import Fuser
from fusion.registry import empty_parameter


class MatcherWeighting(Fuser, name="weighting"):
    """Σ wₘxₘ with wₘ = (1 / EERₘ) / Σ (1 / EERₖ)."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = empty_parameter()

    @property
    def monotone(self) -> bool:
        return True

    def fit(self, x: Tensor, labels: Any) -> Self:
        x, genuine = training_data(x, labels)
        # An EER of zero only says that the true one is below what these trials can resolve.
        errors = x.new_tensor([eer(column, genuine) for column in x.T]).clamp(min=0.5 / len(x))
        self.weight = nn.Parameter((1 / errors) / (1 / errors).sum())
        return self

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.weight.clamp(min=0).to(x.dtype)
