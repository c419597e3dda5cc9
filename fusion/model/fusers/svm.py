import copy
from typing import Any, Self

import torch
from torch import Tensor

from fusion.errors import InputError
from fusion.model.folds import Folds
from fusion.model.fusers.base import Fuser, training_data
from fusion.model.hinge import HingeProblem, combine
from fusion.model.kernels import Basis, Polynomial, Rbf
from fusion.model.newton import balancing_weights
from fusion.parts import require_choice, require_count, require_positive


class KernelSVM(Fuser, name="svm"):
    """A soft-margin SVM: min ½|w|² + C Σ max(0, 1 − y f(x)), solved in the primal.

    Args:
        gamma: The kernel's scale; None is 1 / inputs.
        balanced: Give the two classes equal total weight.
        max_centres: The most kernel centres to use; fewer are used when they suffice.
        tol: The fraction of the objective that each approximation may cost.
    """

    def __init__(
        self,
        C: float = 1.0,
        kernel: str = "rbf",
        gamma: float | None = None,
        degree: int = 3,
        coef0: float = 1.0,
        balanced: bool = False,
        max_centres: int = 4096,
        tol: float = 0.003,
    ) -> None:
        super().__init__()
        require_choice("svm", "kernel", kernel, ("rbf", "poly", "polynomial", "linear"))
        require_positive("svm", C=C, gamma=1 if gamma is None else gamma, tol=tol)
        require_count("svm", degree=degree, max_centres=max_centres)
        if not isinstance(coef0, int | float) or coef0 < 0:
            raise InputError(f"svm: coef0 must be zero or more, not {coef0!r}")
        self.C, self.kernel, self.gamma, self.degree, self.coef0 = C, kernel, gamma, degree, coef0
        self.balanced, self.max_centres, self.tol = balanced, max_centres, tol
        plain = {"rbf": Rbf, "linear": Basis}
        self.basis = plain[kernel]() if kernel in plain else Polynomial(degree, coef0)
        self.declare(parameters="weight bias")

    @torch.no_grad()
    def fit(self, x: Tensor, labels: Any) -> Self:
        self._fit(*training_data(x, labels))
        return self

    @torch.no_grad()
    def cross_fit(self, x: Tensor, genuine: Tensor, folds: Folds) -> list[Self]:
        problem, w = self._fit(*training_data(x, genuine))
        problem.keep_features()
        solutions = [problem.refine(self._cost(genuine, rows), w) for rows in folds.training]
        return [copy.deepcopy(self)._adopt(problem, solution) for solution in solutions]

    def _fit(self, x: Tensor, genuine: Tensor) -> tuple[HingeProblem, Tensor]:
        self.basis.place(x, genuine, self.gamma or 1 / x.shape[1])
        problem = HingeProblem(self.basis, x, genuine, self.tol)
        w = problem.solve(self._cost(genuine, torch.ones_like(genuine)), self.max_centres)
        self._adopt(problem, w)
        return problem, w

    def _cost(self, genuine: Tensor, rows: Tensor) -> Tensor:
        cost = self.C * rows.double()
        if self.balanced:
            cost[rows] *= balancing_weights(genuine[rows])
        return cost

    def _adopt(self, problem: HingeProblem, w: Tensor) -> Self:
        self.learn(weight=problem.weights(w), bias=w[0])
        return self

    def forward(self, x: Tensor) -> Tensor:
        return combine(self.basis, x.to(self.weight.dtype), self.weight, self.bias).to(x.dtype)
