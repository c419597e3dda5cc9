"""Fitting an SVM on all the trials and on each fold, and choosing its C and gamma."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fusion.model.fusers.svm.kernels import Basis
from fusion.model.fusers.svm.primal import HingeProblem
from fusion.solvers.selection import fold_losses, simplest_good
from fusion.splits import Folds

#: The values tried: C times the number of trials, and gamma over its usual value.
TOTAL_COSTS = (120, 2000, 30_000)
GAMMA_FACTORS = (0.25, 4)
#: Tried first with the monotone kernel, which then keeps to its guesses.
GUESSING_COSTS = (0.5, 8)


class Fits(NamedTuple):
    """(bias, weights) and every trial's score, for the whole and then for each fold."""

    C: float
    gamma: float
    basis: Basis
    solutions: list[Tensor]
    scores: Tensor


class Search:
    """The fits of one gamma share their features, and each starts from a neighbour's solution."""

    def __init__(
        self,
        basis: Basis,
        x: Tensor,
        genuine: Tensor,
        folds: Folds,
        weights: Callable[[Tensor, Tensor], Tensor],
        gap: float,
        centres: int,
    ) -> None:
        self.x, self.genuine, self.folds, self.gap, self.centres = x, genuine, folds, gap, centres
        masks = [torch.ones_like(genuine), *folds.training]
        self.weights = [weights(genuine, rows) for rows in masks]
        self.bases = [copy.deepcopy(basis) for _ in masks]
        for own, rows in zip(self.bases, masks, strict=True):
            own.learn_features(x[rows], genuine[rows])
        self.learned = [own.learned_features(x) for own in self.bases]

    def run(self, C: float | None, gamma: float, vary_gamma: bool) -> Fits:
        totals = GUESSING_COSTS * self.bases[0].non_negative + TOTAL_COSTS
        costs = [C] if C else [total / len(self.x) for total in totals]
        best = next(self._path(gamma, costs)) if C else self._choose(self._path(gamma, costs))
        if vary_gamma:
            others = [next(self._path(gamma * factor, [best.C])) for factor in GAMMA_FACTORS]
            best = self._choose([best, *others])
            if best.gamma != gamma and not C:
                best = self._choose(self._path(best.gamma, costs))
        return best

    def bases_of(self, fits: Fits) -> list[Basis]:
        """The placed basis, with the learned features (its children) of the whole and each fold."""
        swaps = [
            zip(map(id, fits.basis.children()), own.children(), strict=True) for own in self.bases
        ]
        return [copy.deepcopy(fits.basis, dict(swap)) for swap in swaps]

    def _choose(self, candidates: Iterable[Fits]) -> Fits:
        return simplest_good(
            (fits, fold_losses(fits.scores[1:], fits.scores[0], self.genuine, self.folds))
            for fits in candidates
        )

    def _path(self, gamma: float, costs: Sequence[float]) -> Iterator[Fits]:
        basis = copy.deepcopy(self.bases[0])
        basis.place(self.x, self.genuine, gamma)
        problem = HingeProblem(basis, self.x, self.genuine, self.gap)
        # The largest C needs the most centres, so it is the one that chooses them.
        start = problem.solve(costs[-1 if problem.whitening else 0] * self.weights[0], self.centres)
        problem.keep_features()
        for C in costs:
            solutions: list[Tensor] = []
            margins = []
            for weights, learned in zip(self.weights, self.learned, strict=True):
                problem.replace_first(learned)
                w = problem.refine(C * weights, start)
                start = start if solutions else w
                solutions.append(torch.cat([w[:1], problem.weights(w)]))
                margins.append(problem.margins(w))
            yield Fits(C, gamma, basis, solutions, torch.stack(margins) * (2 * self.genuine - 1))
            if margins[0].min() > 0.9:  # With no loss left, a larger C changes nothing.
                return
