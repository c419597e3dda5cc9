from typing import Any, Self

from torch import Tensor, nn

from fusion.errors import require_positive
from fusion.metrics.roc import training_data
from fusion.model.fusers.base import Fuser
from fusion.registry import empty_parameter
from fusion.solvers.newton import LOGISTIC, balancing_weights, minimise, signed_rows


class LogisticFusion(Fuser, name="logistic"):
    """Class-balanced logistic regression; `C` is the inverse strength of its L2 penalty.

    With `non_negative`, no input may count against a claim by being higher.
    """

    def __init__(self, C: float = 1.0, non_negative: bool = False) -> None:
        super().__init__()
        require_positive("logistic", C=C)
        self.C, self.non_negative = C, non_negative
        self.weight, self.bias = empty_parameter(), empty_parameter()

    @property
    def monotone(self) -> bool:
        return self.non_negative

    def fit(self, x: Tensor, labels: Any) -> Self:
        x, genuine = training_data(x, labels)
        centre, cost = x.mean(0), self.C * balancing_weights(genuine)
        rows = signed_rows(x - centre, genuine)
        w = minimise(rows, cost, LOGISTIC, non_negative=self.non_negative * x.shape[1])
        self.weight, self.bias = nn.Parameter(w[1:]), nn.Parameter(w[0] - centre @ w[1:])
        return self

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight.clamp(min=0) if self.non_negative else self.weight
        return (x.to(weight.dtype) @ weight + self.bias).to(x.dtype)
