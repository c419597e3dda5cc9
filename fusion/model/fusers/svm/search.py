"""Fitting an SVM on all the trials and on each fold, and choosing its C and gamma."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from fusion.model.fusers.svm.exact import MAX_TRIALS, finish_exactly
from fusion.model.fusers.svm.kernels import Basis, CentredKernel
from fusion.model.fusers.svm.primal import HingeProblem
from fusion.solvers.newton import balancing_weights
from fusion.solvers.selection import fold_losses, simplest_good
from fusion.splits import Folds
from fusion.tensors import sorted_values

if TYPE_CHECKING:
    from fusion.model.fusers.svm.fuser import KernelSVM

#: The values tried: C times the number of trials, and gamma over its usual value.
TOTAL_COSTS, GAMMA_FACTORS = (120, 2000, 30_000), (0.25, 4)
#: The monotone kernel's total cost is this × √(scores of the rarer class) / (inputs × hinge loss).
COST_FACTOR = 10
TYPICAL_LOSS, LEAST_LOSS = 0.03, 0.003  # Assumed for a first fit; added to the loss that it has.
SEPARATED = 0.9  # With every margin above this there is no loss left for a larger C to lower.
#: Beyond the first the exact kernel is quicker, unless the trials are too many for it.
USUAL_CENTRES, MOST_CENTRES = 256, 1024


class Candidate(NamedTuple):
    """(bias, weights) and every trial's margin, for the whole and then for each fold."""

    C: float
    gamma: float
    basis: Basis
    lacks_centres: bool
    solutions: list[Tensor]
    margins: list[Tensor]


class Search:
    """The fits of one gamma share their features, and each starts from a neighbour's solution.

    Only the `used` trials are fitted, each at the cost that it has among all of them.
    """

    def __init__(
        self, svm: "KernelSVM", x: Tensor, genuine: Tensor, folds: Folds, used: Tensor
    ) -> None:
        self.x, self.genuine, self.folds = x[used], genuine[used], folds.take(used)
        self.gap, self.trials = svm.tol, len(x)
        self.exact = svm.max_centres is None and len(x) <= MAX_TRIALS
        self.centres = svm.max_centres or (USUAL_CENTRES if self.exact else MOST_CENTRES)
        self.bases, self.shares = [], []
        for rows in (torch.ones_like(genuine), *folds.training):
            self.bases.append(copy.deepcopy(svm.basis))
            self.bases[-1].learn_features(x[rows & used], genuine[rows & used])
            share = rows.double()
            if svm.balanced:
                share[rows] = balancing_weights(genuine[rows])
            # A fold has the whole's total cost, so that its fit is on the same scale.
            self.shares.append((share / share.mean())[used])
        self.learned = [basis.learned_features(self.x) for basis in self.bases]

    def best(self, C: float | None, gamma: float, vary_gamma: bool) -> Candidate:
        if self.bases[0].non_negative:  # Over the fusion suite, searching did worse than this.
            return next(self._path(gamma, [C or self._cost_by_rule(gamma)]))
        costs = [C] if C else [total / self.trials for total in TOTAL_COSTS]
        best = next(self._path(gamma, costs)) if C else self._choose(self._path(gamma, costs))
        if vary_gamma:
            others = [next(self._path(gamma * factor, [best.C])) for factor in GAMMA_FACTORS]
            best = self._choose([best, *others])
            if best.gamma != gamma and not C:
                best = self._choose(self._path(best.gamma, costs))
        return best

    def finish(self, chosen: Candidate) -> Iterator[tuple[Basis, Tensor]]:
        """The basis and (bias, weights) of the whole and of each fold."""
        for learner, share, w in zip(self.bases, self.shares, chosen.solutions, strict=True):
            basis = copy.deepcopy(chosen.basis)
            for name, learned_features in learner.named_children():
                setattr(basis, name, learned_features)
            if self.exact and chosen.lacks_centres and isinstance(basis, CentredKernel):
                x, genuine, cost = (v[share > 0] for v in (self.x, self.genuine, chosen.C * share))
                w = finish_exactly(basis, x, genuine, cost, w, self.gap)
            yield basis, w

    def _cost_by_rule(self, gamma: float) -> float:
        """Few trials, many inputs and classes that overlap all call for a wider margin."""
        # Chimeric trials repeat their scores, which are no more evidence for that.
        sides = self.x[self.genuine].T, self.x[~self.genuine].T
        rarer = min(max(len(sorted_values(c).unique_consecutive()) for c in side) for side in sides)
        scale = COST_FACTOR * rarer**0.5 / (self.x.shape[1] * self.trials)
        problem = self._problem(gamma)
        margins = problem.margins(problem.solve(scale / TYPICAL_LOSS * self.shares[0], 0))
        loss = float(self.shares[0] @ (1 - margins).relu()) / self.trials
        return scale / (loss + LEAST_LOSS)

    def _problem(self, gamma: float) -> HingeProblem:
        basis = copy.deepcopy(self.bases[0])
        basis.place(self.x, self.genuine, gamma)
        return HingeProblem(basis, self.x, self.genuine, self.gap)

    def _choose(self, candidates: Iterable[Candidate]) -> Candidate:
        def losses(candidate: Candidate) -> Tensor:
            scores = torch.stack(candidate.margins) * (2 * self.genuine - 1)
            return fold_losses(scores[1:], scores[0], self.genuine, self.folds)

        return simplest_good((candidate, losses(candidate)) for candidate in candidates)

    def _path(self, gamma: float, costs: Sequence[float]) -> Iterator[Candidate]:
        problem = self._problem(gamma)
        basis = problem.basis
        # The largest C needs the most centres, so it is the one that chooses them.
        solved_C = costs[-1 if problem.whitening else 0]
        whole = problem.solve(solved_C * self.shares[0], self.centres)
        if not len(self.folds.training):
            solutions = [problem.unwhitened(whole)]
            yield Candidate(solved_C, gamma, basis, problem.lacks_centres, solutions, [])
            return
        for C in costs:
            solutions, margins = [], []
            for fit, (share, learned) in enumerate(zip(self.shares, self.learned, strict=True)):
                problem.keep_features(learned)
                w = whole if (fit, C) == (0, solved_C) else problem.refine(C * share, whole)
                whole, solved_C = (whole, solved_C) if fit else (w, C)
                solutions.append(problem.unwhitened(w))
                margins.append(problem.margins(w))
            yield Candidate(C, gamma, basis, problem.lacks_centres, solutions, margins)
            if margins[0].min() > SEPARATED:
                return
