"""Fitting an SVM on all the trials and on each fold, and choosing its C and gamma."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from fusion.model.fusers.svm.exact import MAX_TRIALS, finish_exactly
from fusion.model.fusers.svm.kernels import Basis, CentredKernel
from fusion.model.fusers.svm.primal import HingeProblem, Solution
from fusion.solvers.newton import balancing_weights
from fusion.solvers.repeats import distinct_trials
from fusion.solvers.selection import fold_losses, simplest_good
from fusion.splits import Folds
from fusion.tensors import block_rows, group_reduce, sorted_values
from fusion.workers import side_by_side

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
    """(bias, weights) and each distinct trial's margin, for the whole and then for each fold."""

    C: float
    gamma: float
    basis: Basis
    lacks_centres: bool
    solutions: Tensor
    margins: Tensor


class Search:
    """The fits of one gamma share their features, and each starts from a neighbour's solution.

    Only the `used` trials are fitted, each at the cost that it has among all of them. Repeats of a
    trial are fitted as one, at the sum of their costs.
    """

    def __init__(
        self, svm: "KernelSVM", x: Tensor, genuine: Tensor, folds: Folds, used: Tensor
    ) -> None:
        self.gap, self.trials = svm.tol, len(x)
        self.exact = svm.max_centres is None and len(x) <= MAX_TRIALS
        self.centres = svm.max_centres or (USUAL_CENTRES if self.exact else MOST_CENTRES)
        # A fold has the whole's total cost, so that its fit is on the same scale.
        training = folds.with_whole()
        shares = balancing_weights(genuine, training) if svm.balanced else training.double()
        shares = shares / shares.mean(1, keepdim=True)

        rows = used.nonzero()[:, 0]
        self.x, self.genuine, self.folds = x[rows], genuine[rows], folds.take(rows)
        self.bases = [copy.deepcopy(svm.basis) for _ in training]
        for basis, trained_on in zip(self.bases, training[:, rows], strict=True):
            basis.learn_features(self.x, self.genuine, trained_on)
        self.distinct, self.places = distinct_trials(self.x, self.genuine)
        self.shares = group_reduce(shares.T[rows], self.places, len(self.distinct)).T.contiguous()

    def best(self, C: float | None, gamma: float, vary_gamma: bool) -> Candidate:
        if self.bases[0].non_negative:  # Over the fusion suite, searching did worse than this.
            return self._by_rule(C, gamma)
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
            pairs = zip(chosen.basis.children(), learner.children(), strict=True)
            own_features = {id(of_whole): own for of_whole, own in pairs}
            basis = copy.deepcopy(chosen.basis, memo=own_features)
            if self.exact and chosen.lacks_centres and isinstance(basis, CentredKernel):
                rows, cost = self.distinct[share > 0], chosen.C * share[share > 0]
                w = finish_exactly(basis, self.x[rows], self.genuine[rows], cost, w, self.gap)
            yield basis, w

    def _by_rule(self, C: float | None, gamma: float) -> Candidate:
        """Few trials, many inputs and classes that overlap all call for a wider margin."""
        problem, share = self._problem(gamma), self.shares[0]
        if len(self.folds.training):
            problem.keep_features()
        if C:
            return self._with_folds(problem, C, gamma, problem.solve(C * share, 0))
        # Chimeric trials repeat their scores, which are no more evidence for that.
        rarer = min(_most_distinct(self.x[side]) for side in (self.genuine, ~self.genuine))
        scale = COST_FACTOR * rarer**0.5 / (self.x.shape[1] * self.trials)
        first = problem.solve(scale / TYPICAL_LOSS * share, 0)
        loss = float(share @ (1 - first.margins).relu()) / self.trials
        C = scale / (loss + LEAST_LOSS)
        return self._with_folds(problem, C, gamma, problem.refine(C * share, first))

    def _problem(self, gamma: float) -> HingeProblem:
        basis = copy.deepcopy(self.bases[0])
        basis.place(self.x, self.genuine, gamma)
        return HingeProblem(basis, self.x[self.distinct], self.genuine[self.distinct], self.gap)

    def _choose(self, candidates: Iterable[Candidate]) -> Candidate:
        def losses(candidate: Candidate) -> Tensor:
            scores = candidate.margins[:, self.places] * (2 * self.genuine - 1)
            return fold_losses(scores[1:], scores[0], self.genuine, self.folds)

        return simplest_good((candidate, losses(candidate)) for candidate in candidates)

    def _path(self, gamma: float, costs: Sequence[float]) -> Iterator[Candidate]:
        problem = self._problem(gamma)
        # The largest C needs the most centres, so it is the one that chooses them.
        solved_C = costs[-1 if problem.whitening else 0]
        whole = problem.solve(solved_C * self.shares[0], self.centres)
        if len(self.folds.training):
            problem.keep_features()
        for C in costs:
            if solved_C != C:
                whole, solved_C = problem.refine(C * self.shares[0], whole), C
            yield self._with_folds(problem, C, gamma, whole)
            if whole.margins.min() > SEPARATED:
                return

    def _with_folds(
        self, problem: HingeProblem, C: float, gamma: float, whole: Solution
    ) -> Candidate:
        """The folds start from the whole's solution, as many together as suit the device."""
        together = block_rows(len(problem.x) * len(whole.w), whole.w)

        def solved(first: int) -> Solution:
            fits = slice(first, first + together)
            shares = self.shares[fits]
            learned = [
                _features_where_trained(basis, share, problem.x)
                for basis, share in zip(self.bases[fits], shares, strict=True)
            ]
            batch, start = problem.batch(torch.stack(learned)), whole
            if learned[0].numel():  # The same weights give other margins on a fold's own features.
                start = Solution(whole.w, batch.margins(whole.w))
            return batch.refine(C * shares, start)

        solutions = [Solution(whole.w[None], whole.margins[None])]
        solutions += side_by_side(solved, range(1, len(self.bases), together), whole.w.device)
        w, margins = map(torch.cat, zip(*solutions, strict=True))
        weights = problem.unwhitened(w)
        return Candidate(C, gamma, problem.basis, problem.lacks_centres, weights, margins)


def _features_where_trained(basis: Basis, share: Tensor, x: Tensor) -> Tensor:
    """The learned features, or zero for the trials that the fit leaves out."""
    rows = share.nonzero()[:, 0]
    features = basis.learned_features(x[rows])
    return features.new_zeros(len(x), features.shape[1]).index_copy_(0, rows, features)


def _most_distinct(x: Tensor) -> int:
    """The number of different scores in the column that has the most."""
    return 1 + int((sorted_values(x.T.contiguous()).diff() != 0).sum(1).max())
