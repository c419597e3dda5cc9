"""Solving the SVM's primal problem on the trials that matter, in as few features as it needs."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from fusion.model.fusers.svm.kernels import Basis, CentredKernel, Whitening
from fusion.solvers.newton import exceeds, minimise_hinge, signed_rows
from fusion.tensors import equal_rows, group_reduce, in_blocks, sample_per_class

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


def decision_values(basis: nn.Module, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return in_blocks(lambda block: basis(block) @ weight, x, len(weight)) + bias


class HingeProblem:
    """min ½|w|² + Σ cost · max(0, 1 − margin), for one set of trials and any number of costs.

    A trial outside the margin adds nothing, so each round solves on a working set and then checks
    the rest. A kernel's centres double until what they miss of the support vectors,
    ½ Σ α² · residual, is within the fraction `gap` of the objective; `lacks_centres` says that they
    could not. No trials × trials matrix is ever formed.
    """

    def __init__(self, basis: Basis, x: Tensor, genuine: Tensor, gap: float) -> None:
        self.basis, self.x, self.genuine, self.gap = basis, x, genuine, gap
        self.whitening = Whitening(basis) if isinstance(basis, CentredKernel) else None
        self.kept_rows: Tensor | None = None
        self.lacks_centres = False

    def solve(self, cost: Tensor, max_centres: int) -> Tensor:
        """The solution from scratch, choosing the kernel's centres on the way."""
        sample = sample_per_class(self.genuine, FIRST_TRIALS, 0)
        if self.whitening:
            self.whitening.grow(self.x[sample], cost[sample], min(FIRST_CENTRES, max_centres))
        rows, side = self._rows(sample), self.genuine[sample].long()
        stands_for = torch.bincount(self.genuine.long()) / torch.bincount(side)
        sample_cost, w = cost[sample] * stands_for[side], torch.zeros_like(rows[0])
        w, _ = minimise_hinge(rows, sample_cost, w, 1.0, FIRST_GAP, self.basis.non_negative)
        return self.refine(cost, w, max_centres)

    def keep_features(self, learned: Tensor) -> None:
        """Hold every trial's features for many calls of `refine`, with `learned` as the first."""
        if self.kept_rows is None:
            self.kept_rows = self._rows(torch.arange(len(self.x), device=self.x.device))
        self.kept_rows[:, : 1 + learned.shape[1]] = signed_rows(learned, self.genuine)

    def refine(self, cost: Tensor, w: Tensor, max_centres: int = 0) -> Tensor:
        """The solution from a warm start. Trials of zero cost take no part."""
        counted, margins = cost > 0, self.margins(w)
        working, before_growth = torch.zeros_like(counted), torch.inf
        for round_number in range(MAX_ROUNDS):
            near, slack = self._near_margin(margins.masked_fill(~counted, torch.inf))
            working = near if round_number < ROUNDS_OF_LEAVING else near | working
            index = (working & counted).nonzero()[:, 0]
            rows = self._rows(index)
            w, width = pad(w, (0, rows.shape[1] - len(w))), CORNER * slack
            w, dual = minimise_hinge(rows, cost[index], w, width, self.gap, self.basis.non_negative)
            margins = self.margins(w)
            losses = cost * (1 - margins).relu()
            objective = float(w[1:] @ w[1:] / 2 + losses[index].sum())
            allowed = self.gap * objective
            worthwhile = allowed * (1 if len(w) <= max_centres else LIMIT_ALLOWANCES)
            if before_growth - objective > FAST_GAIN * worthwhile:
                worthwhile /= DISTRUST
            if max_centres and self._grow(index, rows, dual, worthwhile, max_centres):
                before_growth = objective
            elif not exceeds(losses.masked_fill(working, 0).sum(), OUTSIDE_SHARE * allowed):
                break
        return w

    def _near_margin(self, margins: Tensor) -> tuple[Tensor, float]:
        """The working set, and its slack: less where most trials lie just outside the margin."""
        slacks = SLACK * 0.5 ** torch.arange(SLACK_HALVINGS, device=margins.device)
        counts = (margins < 1 + slacks[:, None]).sum(1)
        slack = SLACK * 0.5 ** int((counts > 2 * (margins < 1).sum() + FIRST_TRIALS).sum())
        near = margins < 1 + slack
        for other_class in (self.genuine, ~self.genuine):
            closeness = -margins.masked_fill(other_class, torch.inf)
            near[closeness.topk(min(NEAREST, len(near)), sorted=False).indices] = True
        near[::ANCHOR_STRIDE] = True
        return near, slack

    def _grow(self, index: Tensor, rows: Tensor, dual: Tensor, allowed: float, limit: int) -> bool:
        if not self.whitening:
            return False
        x, size = self.x[index], rows.shape[1] - 1
        explained = torch.linalg.vector_norm(rows[:, 1:], dim=1) ** 2
        # Repeats of a trial pull together, so they count as one with the sum of their duals.
        groups = equal_rows(x, self.genuine[index])
        pull = group_reduce(dual, groups, len(x))[groups]
        missed = dual * pull * (self.whitening.basis.diagonal(x) - explained).relu() / 2
        self.lacks_centres = exceeds(missed.sum(), allowed)
        count = min(max(size, FIRST_CENTRES), limit - size, int((missed > 0).sum()))
        return self.lacks_centres and count > 0 and self.whitening.grow(x, missed, count)

    def _rows(self, index: Tensor) -> Tensor:
        if self.kept_rows is not None:
            return self.kept_rows.index_select(0, index)
        return signed_rows((self.whitening or self.basis)(self.x[index]), self.genuine[index])

    def margins(self, w: Tensor) -> Tensor:
        if self.kept_rows is not None:
            return self.kept_rows @ w
        w = self.unwhitened(w)
        return decision_values(self.basis, self.x, w[1:], w[0]) * (self.genuine * 2 - 1)

    def unwhitened(self, w: Tensor) -> Tensor:
        """The solution's bias, and the weights of the basis's own features."""
        return torch.cat([w[:1], self.whitening.weights(w[1:])]) if self.whitening else w
