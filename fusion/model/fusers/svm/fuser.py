import copy
from typing import Any, Self

import torch
from torch import Tensor

from fusion.errors import InputError
from fusion.model.checks import training_data
from fusion.model.fusers.base import Fuser
from fusion.model.fusers.svm.exact import MAX_TRIALS, finish_exactly
from fusion.model.fusers.svm.kernels import Basis, Polynomial, Rbf
from fusion.model.fusers.svm.monotone import Monotone
from fusion.model.fusers.svm.primal import HingeProblem, combine
from fusion.model.fusers.svm.search import Search
from fusion.registry import require_choice, require_count, require_positive
from fusion.solvers.newton import balancing_weights
from fusion.splits import Folds, make_folds
from fusion.trials import Trials

AUTO = "auto"
USUAL_CENTRES = 256


class KernelSVM(Fuser, name="svm"):
    """A soft-margin SVM: min ½|w|² + C Σ max(0, 1 − y f(x)), solved in the primal.

    Args:
        C: The cost of the hinge loss. `auto` chooses it on folds, and `fit` stores the choice.
        kernel: rbf, poly, linear, or monotone, whose output never falls when an input rises.
        gamma: The kernel's scale, or `auto`. None is 1 / inputs, or 1 for the monotone kernel.
        balanced: Give the two classes equal total weight.
        max_centres: The most kernel centres to use; fewer are used when they suffice. With None,
            `fit` goes on to the exact kernel if 256 do not, or to 1,024 for many trials.
        tol: The fraction of the objective that each approximation may cost.
    """

    def __init__(
        self,
        C: float | str = 1.0,
        kernel: str = "rbf",
        gamma: float | str | None = None,
        degree: int = 3,
        coef0: float = 1.0,
        balanced: bool = False,
        max_centres: int | None = None,
        tol: float = 0.003,
    ) -> None:
        super().__init__()
        require_choice("svm", "kernel", kernel, ("monotone", "rbf", "poly", "polynomial", "linear"))
        given = {"C": C, "gamma": AUTO if gamma is None else gamma}
        require_positive("svm", tol=tol, **{name: v for name, v in given.items() if v != AUTO})
        require_count("svm", degree=degree, max_centres=1 if max_centres is None else max_centres)
        if not isinstance(coef0, int | float) or coef0 < 0:
            raise InputError(f"svm: coef0 must be zero or more, not {coef0!r}")
        self.C, self.kernel, self.gamma, self.degree, self.coef0 = C, kernel, gamma, degree, coef0
        self.balanced, self.max_centres, self.tol = balanced, max_centres, tol
        plain = {"monotone": Monotone, "rbf": Rbf, "linear": Basis}
        self.basis = plain[kernel]() if kernel in plain else Polynomial(degree, coef0)
        self.declare(parameters="weight bias")

    @property
    def monotone(self) -> bool:
        return self.basis.non_negative

    def caption(self) -> str:
        return f"{self.kernel} SVM\nC = {self.C:.2g}"

    @torch.no_grad()
    def fit(self, x: Tensor, labels: Any) -> Self:
        x, genuine = training_data(x, labels)
        if AUTO in (self.C, self.gamma):
            self.cross_fit(x, genuine, make_folds(Trials([], x[:, :0], genuine), 0))
            return self
        self.basis.learn_features(x, genuine)
        self.basis.place(x, genuine, self._first_gamma(x))
        problem, small = HingeProblem(self.basis, x, genuine, self.tol), len(x) <= MAX_TRIALS
        cost = float(self.C) * self._weights(genuine, torch.ones_like(genuine))
        w = problem.solve(cost, self.max_centres or (USUAL_CENTRES if small else 4 * USUAL_CENTRES))
        weight, bias = problem.weights(w), w[0]
        if problem.whitening and problem.wants_centres and small and not self.max_centres:
            kernel = problem.whitening.basis
            weight, bias = finish_exactly(kernel, x, genuine, cost, weight, bias, self.tol)
        self.learn(weight=weight, bias=bias)
        return self

    @torch.no_grad()
    def cross_fit(self, x: Tensor, genuine: Tensor, folds: Folds) -> list[Self]:
        x, genuine = training_data(x, genuine)
        centres = self.max_centres or USUAL_CENTRES
        search = Search(self.basis, x, genuine, folds, self._weights, self.tol, centres)
        C = None if self.C == AUTO else float(self.C)
        best = search.run(C, self._first_gamma(x), self.gamma == AUTO and self.kernel != "linear")
        self.C, self.gamma = best.C, best.gamma
        twins = [copy.deepcopy(self) for _ in folds.training]
        for svm, basis, w in zip(
            [self, *twins], search.bases_of(best), best.solutions, strict=True
        ):
            svm.basis = basis
            svm.learn(weight=w[1:], bias=w[0])
        return twins

    def _first_gamma(self, x: Tensor) -> float:
        return (
            self.gamma
            if isinstance(self.gamma, int | float)
            else self.basis.usual_gamma(x.shape[1])
        )

    def _weights(self, genuine: Tensor, rows: Tensor) -> Tensor:
        """Each trial's share of C: zero outside `rows`, and one on average over all the trials."""
        weights = rows.double()
        if self.balanced:
            weights[rows] = balancing_weights(genuine[rows])
        return weights / weights.mean()

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight.clamp(min=0) if self.monotone else self.weight
        return combine(self.basis, x.to(weight.dtype), weight, self.bias).to(x.dtype)
