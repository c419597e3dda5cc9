"""Solving the SVM's primal problem on the trials that matter, in as few features as it needs."""

import copy
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from fusion.model.fusers.svm.kernels import Basis, CentredKernel, Whitening
from fusion.solvers.newton import (
    dot,
    exceeds,
    in_any_problem,
    minimise_hinge,
    penalty,
    signed_rows,
    times,
)
from fusion.tensors import in_blocks, sample_per_class

#: A rough first fit has this many trials of each class and centres, and this relative gap.
FIRST_TRIALS, FIRST_CENTRES, FIRST_GAP = 1500, 32, 0.1
MAX_ROUNDS = 30
SLACK = 0.4  # Trials this far outside the margin stay in the working set, in case the margin moves.
SLACK_HALVINGS = 6
NEAREST = 100  # So do this many of each class, however far outside.
ANCHOR_STRIDE = 100  # And a thin sample of all, or the solution may drift where they lie.
ROUNDS_OF_LEAVING = 4  # If trials could leave the working set for ever, it might cycle.
CORNER = 0.75  # The rounded corner's first width, as a share of the slack that must contain it.
OUTSIDE_SHARE = 0.25  # Of the allowed gap, for the loss of trials outside the working set.
#: A doubling of the centres that gained FAST_GAIN allowances shows that the estimate of what they
#: miss is too low, so the next one need only promise one part in DISTRUST.
FAST_GAIN, DISTRUST = 6, 5
LIMIT_ALLOWANCES = 2  # Going past the limit costs far more than a doubling, so it must gain more.


class Solution(NamedTuple):
    """(bias, weights), and each trial's margin."""

    w: Tensor
    margins: Tensor


class HingeProblem:
    """min ½|w|² + Σ cost · max(0, 1 − margin), for one set of distinct trials and many costs.

    A trial outside the margin adds nothing, so each round solves on a working set and then checks
    the rest. A kernel's centres double until what they miss of the support vectors,
    ½ Σ α² · residual, is within the fraction `gap` of the objective; `lacks_centres` says that they
    could not. No trials × trials matrix is ever formed.
    """

    def __init__(self, basis: Basis, x: Tensor, genuine: Tensor, gap: float) -> None:
        self.basis, self.x, self.genuine, self.gap = basis, x, genuine, gap
        self.whitening = Whitening(basis) if isinstance(basis, CentredKernel) else None
        #: Every trial's signed row, as the columns that each fit learns and those that all share.
        self.kept: tuple[Tensor, Tensor] | None = None
        self.lacks_centres = False

    def solve(self, cost: Tensor, max_centres: int) -> Solution:
        """The solution from scratch, choosing the kernel's centres on the way."""
        sample = sample_per_class(self.genuine, FIRST_TRIALS, 0)
        if self.whitening:
            self.whitening.grow(self.x[sample], cost[sample], min(FIRST_CENTRES, max_centres))
        rows, side = self._rows(sample), self.genuine[sample].long()
        stands_for = torch.bincount(self.genuine.long()) / torch.bincount(side)
        sample_cost, w = cost[sample] * stands_for[side], torch.zeros_like(rows[0])
        w, _ = minimise_hinge(rows, sample_cost, w, 1.0, FIRST_GAP, self.basis.non_negative)
        return self.refine(cost, Solution(w, self.margins(w)), max_centres)

    def keep_features(self) -> None:
        """Hold every trial's features, for many calls of `refine`. No centre can be added then."""
        everything = torch.arange(len(self.x), device=self.x.device)
        rows = in_blocks(self._rows, everything, self._rows(everything[:1]).shape[1])
        own = 1 + self.basis.learned_features(self.x[:1]).shape[1]
        self.kept = rows[:, :own], rows[:, own:]

    def batch(self, learned: Tensor) -> "HingeProblem":
        """Several fits to refine together, with their `learned` features (fits, trials, size)."""
        assert self.kept
        batch = copy.copy(self)
        batch.kept = signed_rows(learned, self.genuine), self.kept[1]
        return batch

    def refine(self, cost: Tensor, start: Solution, max_centres: int = 0) -> Solution:
        """The solution from a warm start. Trials of zero cost take no part."""
        w, margins, counted = start.w.expand(*cost.shape[:-1], -1), start.margins, cost > 0
        working, before_growth = torch.zeros_like(counted), torch.inf
        for round_number in range(MAX_ROUNDS):
            near, slack = self._near_margin(margins.masked_fill(~counted, torch.inf))
            working = near if round_number < ROUNDS_OF_LEAVING else near | working
            index = in_any_problem(working & counted)
            rows, own_cost = self._rows(index), (cost * working)[..., index]
            w, width = pad(w, (0, rows.shape[-1] - w.shape[-1])), CORNER * slack
            w, dual = minimise_hinge(rows, own_cost, w, width, self.gap, self.basis.non_negative)
            margins = self.margins(w)
            losses = cost * (1 - margins).relu()
            objective = penalty(w) + dot(losses, working)
            allowed = self.gap * objective
            if max_centres and self.whitening:
                worthwhile = allowed * (1 if len(w) <= max_centres else LIMIT_ALLOWANCES)
                if before_growth - objective > FAST_GAIN * worthwhile:
                    worthwhile = worthwhile / DISTRUST
                if self._grow(self.whitening, index, rows, dual, worthwhile, max_centres):
                    before_growth = float(objective)
                    continue
            if not exceeds(dot(losses, ~working), OUTSIDE_SHARE * allowed):
                break
        return Solution(w, margins)

    def _near_margin(self, margins: Tensor) -> tuple[Tensor, float]:
        """The working set, and its slack: less where most trials lie just outside the margin."""
        slacks = SLACK * 0.5 ** torch.arange(SLACK_HALVINGS, device=margins.device)
        counts = (margins[..., None, :] < 1 + slacks[:, None]).sum(-1)
        too_many = counts > 2 * (margins < 1).sum(-1, keepdim=True) + FIRST_TRIALS
        slack = SLACK * 0.5 ** int(too_many.sum(-1).min())
        near = margins < 1 + slack
        for other_class in (self.genuine, ~self.genuine):
            closeness = -margins.masked_fill(other_class, torch.inf)
            near.scatter_(-1, closeness.topk(min(NEAREST, len(self.x)), sorted=False).indices, True)
        near[..., ::ANCHOR_STRIDE] = True
        return near, slack

    def _grow(
        self,
        whitening: Whitening,
        index: Tensor,
        rows: Tensor,
        dual: Tensor,
        allowed: Tensor,
        limit: int,
    ) -> bool:
        x, size = self.x[index], rows.shape[1] - 1
        explained = torch.linalg.vector_norm(rows[:, 1:], dim=1) ** 2
        missed = dual.square() * (whitening.basis.diagonal(x) - explained).relu() / 2
        self.lacks_centres = exceeds(missed.sum(), allowed)
        count = min(max(size, FIRST_CENTRES), limit - size, int((missed > 0).sum()))
        return self.lacks_centres and count > 0 and whitening.grow(x, missed, count)

    def _rows(self, index: Tensor) -> Tensor:
        if self.kept:
            own, shared = (columns.index_select(-2, index) for columns in self.kept)
            return torch.cat([own, shared.expand(*own.shape[:-1], -1)], -1)
        return signed_rows((self.whitening or self.basis)(self.x[index]), self.genuine[index])

    def margins(self, w: Tensor) -> Tensor:
        if self.kept:
            own, shared = self.kept
            return times(own, w[..., : own.shape[-1]]) + times(shared, w[..., own.shape[-1] :])
        w = self.unwhitened(w)
        return (self.basis.times(self.x, w[1:]) + w[0]) * (self.genuine * 2 - 1)

    def unwhitened(self, w: Tensor) -> Tensor:
        """The solution's bias, and the weights of the basis's own features."""
        if not self.whitening:
            return w
        return torch.cat([w[..., :1], self.whitening.weights(w[..., 1:])], -1)
