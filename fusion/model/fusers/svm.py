import copy
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from fusion.errors import InputError
from fusion.model.checks import training_data
from fusion.model.exact import MAX_TRIALS, finish_exactly
from fusion.model.folds import Folds, make_folds
from fusion.model.fusers.base import Fuser
from fusion.model.hinge import HingeProblem, combine
from fusion.model.kernels import Basis, Polynomial, Rbf
from fusion.model.monotone import Monotone
from fusion.model.newton import balancing_weights
from fusion.model.selection import fold_losses, simplest_good
from fusion.parts import require_choice, require_count, require_positive
from fusion.trials import Trials

AUTO = "auto"
USUAL_CENTRES = 256
#: What `auto` tries: C times the number of trials, and gamma over its usual value.
TOTAL_COSTS = (120, 2000, 30_000)
GAMMA_FACTORS = (0.25, 4)
#: Tried first with the monotone kernel, which then keeps to its prior.
PRIOR_COSTS = (0.5, 8)


class _Fit(NamedTuple):
    C: float
    gamma: float
    problem: HingeProblem
    whole: Tensor
    by_fold: list[Tensor]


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
        problem = self._problem(x, genuine, self._first_gamma(x))
        cost, self.basis = float(self.C) * self._weights(genuine), problem.basis
        small = len(x) <= MAX_TRIALS
        limit = self.max_centres or (USUAL_CENTRES if small else 4 * USUAL_CENTRES)
        self._adopt(problem, problem.solve(cost, limit))
        if problem.whitening and problem.wants_centres and small and not self.max_centres:
            start = self.weight.data, self.bias.data
            weight, bias = finish_exactly(problem.whitening.basis, x, genuine, cost, *start, self.tol)
            self.learn(weight=weight, bias=bias)
        return self

    @torch.no_grad()
    def cross_fit(self, x: Tensor, genuine: Tensor, folds: Folds) -> list[Self]:
        x, genuine = training_data(x, genuine)
        usual = self._first_gamma(x)
        best = self._best_cost(x, genuine, folds, usual)
        if self.gamma == AUTO and self.kernel != "linear":
            others = [
                next(self._path(x, genuine, folds, usual * f, [best.C])) for f in GAMMA_FACTORS
            ]
            best = self._best(iter([best, *others]), folds)
            if best.gamma != usual and self.C == AUTO:
                best = self._best_cost(x, genuine, folds, best.gamma)
        self.C, self.gamma, self.basis = best.C, best.gamma, best.problem.basis
        self._adopt(best.problem, best.whole)
        return [copy.deepcopy(self)._adopt(best.problem, w) for w in best.by_fold]

    def _first_gamma(self, x: Tensor) -> float:
        given = isinstance(self.gamma, int | float)
        return float(self.gamma or 0) if given else self.basis.usual_gamma(x.shape[1])

    def _problem(self, x: Tensor, genuine: Tensor, gamma: float) -> HingeProblem:
        basis = copy.deepcopy(self.basis)
        basis.place(x, genuine, gamma)
        return HingeProblem(basis, x, genuine, self.tol)

    def _path(
        self, x: Tensor, genuine: Tensor, folds: Folds, gamma: float, costs: Sequence[float]
    ) -> Iterator[_Fit]:
        """Fits for rising C. They share their features, and each starts from a neighbour."""
        problem, weights = self._problem(x, genuine, gamma), self._weights(genuine)
        # The largest C needs the most centres, so it is the one that chooses them.
        whole = problem.solve(
            (costs[-1] if problem.whitening else costs[0]) * weights, self.max_centres or USUAL_CENTRES
        )
        problem.keep_features()
        by_fold = [self._weights(genuine, rows) for rows in folds.training]
        for C in costs:
            whole = problem.refine(C * weights, whole) if len(costs) > 1 else whole
            yield _Fit(
                C, gamma, problem, whole, [problem.refine(C * own, whole) for own in by_fold]
            )

    def _best_cost(self, x: Tensor, genuine: Tensor, folds: Folds, gamma: float) -> _Fit:
        if self.C != AUTO:
            return next(self._path(x, genuine, folds, gamma, [float(self.C)]))
        totals = PRIOR_COSTS * self.monotone + TOTAL_COSTS
        return self._best(self._path(x, genuine, folds, gamma, [c / len(x) for c in totals]), folds)

    def _best(self, fits: Iterator[_Fit], folds: Folds) -> _Fit:
        def losses(fit: _Fit) -> Tensor:
            genuine, solutions = fit.problem.genuine, torch.stack([fit.whole, *fit.by_fold], 1)
            scores = fit.problem.margins(solutions).T * (2 * genuine - 1)
            return fold_losses(scores[1:], scores[0], genuine, folds)

        return simplest_good((fit, losses(fit)) for fit in fits)

    def _weights(self, genuine: Tensor, rows: Tensor | None = None) -> Tensor:
        """Each trial's share of C: zero outside `rows`, and one on average over all the trials."""
        rows = torch.ones_like(genuine) if rows is None else rows
        weights = rows.double()
        if self.balanced:
            weights[rows] = balancing_weights(genuine[rows])
        return weights / weights.mean()

    def _adopt(self, problem: HingeProblem, w: Tensor) -> Self:
        self.learn(weight=problem.weights(w), bias=w[0])
        return self

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight.clamp(min=0) if self.monotone else self.weight
        return combine(self.basis, x.to(weight.dtype), weight, self.bias).to(x.dtype)
