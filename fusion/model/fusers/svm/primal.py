"""Solving the SVM's primal problem on the trials that matter, in as few features as it needs."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from fusion.model.fusers.svm.kernels import Basis, CentredKernel, Whitening
from fusion.solvers.newton import minimise_hinge, signed_rows
from fusion.tensors import block_rows, equal_rows, group_reduce, sample_per_class

FIRST_TRIALS = 1500
FIRST_CENTRES = 32
MAX_ROUNDS = 30
# Trials this far outside the margin stay in the working set, in case the margin moves.
SLACK = 0.4
NEAREST = 100  # So do this many of each class, however far outside.
ANCHOR_STRIDE = 100  # And a thin sample of all, or the solution may drift where they lie.


def combine(basis: Basis, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """basis(x) @ weight + bias, a block of trials at a time."""
    return torch.cat([basis(b) @ weight for b in x.split(block_rows(len(weight), x))]) + bias


def _slack(margins: Tensor) -> float:
    """Less than usual where a saturating kernel leaves most trials just outside the margin."""
    slacks = SLACK * 0.5 ** torch.arange(7, device=margins.device)
    counts = (margins < 1 + slacks[:, None]).sum(1)
    crowded = counts > 2 * (margins < 1).sum() + FIRST_TRIALS
    return SLACK * 0.5 ** int(crowded.sum().clamp(max=len(slacks) - 1))


class HingeProblem:
    """min ½|w|² + Σ cost · max(0, 1 − margin), for one set of trials and any number of costs.

    A trial outside the margin adds nothing, so each round solves on a working set and then checks
    the rest. A kernel's centres double until both the last doubling's gain and what they still
    miss of the support vectors, ½ Σ α² · residual, are within a few times the fraction `gap` of
    the objective. No trials × trials matrix is ever formed.
    """

    def __init__(self, basis: Basis, x: Tensor, genuine: Tensor, gap: float) -> None:
        self.basis, self.x, self.genuine, self.gap = basis, x, genuine, gap
        self.whitening = Whitening(basis) if isinstance(basis, CentredKernel) else None
        self.all_rows: Tensor | None = None
        self.wants_centres = False

    def solve(self, cost: Tensor, max_centres: int) -> Tensor:
        """The solution from scratch, choosing the kernel's centres on the way."""
        sample = sample_per_class(self.genuine, FIRST_TRIALS, 0)
        if self.whitening:
            self.whitening.grow(self.x[sample], cost[sample], min(FIRST_CENTRES, max_centres))
        rows, side = self._rows(sample), self.genuine[sample]
        stands_for = torch.where(
            side, self.genuine.sum() / side.sum(), (~self.genuine).sum() / (~side).sum()
        )
        start, _ = minimise_hinge(
            rows,
            cost[sample] * stands_for,
            torch.zeros_like(rows[0]),
            1.0,
            0.1,
            self.basis.non_negative,
        )
        return self.refine(cost, start, max_centres)

    def keep_features(self) -> None:
        """Compute every trial's features once, for many calls of `refine` with these centres."""
        self.all_rows = self._rows(torch.arange(len(self.x), device=self.x.device))

    def replace_first(self, features: Tensor) -> None:
        """Put these in the place of the first kept features."""
        assert self.all_rows is not None
        self.all_rows[:, : 1 + features.shape[1]] = signed_rows(features, self.genuine)

    def refine(self, cost: Tensor, w: Tensor, max_centres: int = 0) -> Tensor:
        """The solution from a warm start. Trials of zero cost take no part."""
        counted, margins = cost > 0, self.margins(w)
        working, before_growth = torch.zeros_like(counted), torch.inf
        for attempt in range(MAX_ROUNDS):
            slack = _slack(margins[counted])
            # Letting trials leave the working set for ever could cycle.
            working = (working & (attempt > 3)) | (counted & (margins < 1 + slack))
            for side in (self.genuine, ~self.genuine):
                own = margins.masked_fill(~(side & counted), torch.inf)
                working[own.topk(min(NEAREST, len(own)), largest=False, sorted=False).indices] = (
                    True
                )
            working[::ANCHOR_STRIDE] = True
            index = (working & counted).nonzero()[:, 0]
            rows = self._rows(index)
            w = pad(w, (0, rows.shape[1] - len(w)))
            w, dual = minimise_hinge(
                rows, cost[index], w, 0.75 * slack, self.gap, self.basis.non_negative
            )
            margins = self.margins(w)
            losses = cost * (1 - margins).relu()
            objective = float(w[1:] @ w[1:] / 2 + losses[index].sum())
            allowed = self.gap * objective
            settled = not losses.masked_fill(working, 0).sum() > allowed / 4
            # Going past the limit costs far more than a doubling, so it must promise more.
            worthwhile = allowed * (1 if len(w) <= max_centres else 2)
            worthwhile /= 5 if before_growth - objective > 6 * worthwhile else 1
            if max_centres and self._grow(index, rows, dual, worthwhile, max_centres):
                before_growth = objective
            elif settled:
                break
        return w

    def _grow(self, index: Tensor, rows: Tensor, dual: Tensor, allowed: float, limit: int) -> bool:
        if not self.whitening:
            return False
        x, size = self.x[index], rows.shape[1] - 1
        explained = torch.linalg.vector_norm(rows[:, 1:], dim=1) ** 2
        # Repeats of a trial pull together, so they count as one with the sum of their duals.
        groups = equal_rows(x, self.genuine[index])
        pull = group_reduce(dual, groups, len(x))[groups]
        missed = dual * pull * (self.whitening.basis.diagonal(x) - explained).relu() / 2
        wanted = bool(missed.sum() > allowed)
        self.wants_centres = wanted and size >= limit
        count = min(max(size, FIRST_CENTRES), limit - size, int((missed > 0).sum()))
        return wanted and count > 0 and self.whitening.grow(x, missed, count)

    def _rows(self, index: Tensor) -> Tensor:
        if self.all_rows is not None:
            return self.all_rows.index_select(0, index)
        return signed_rows((self.whitening or self.basis)(self.x[index]), self.genuine[index])

    def margins(self, w: Tensor) -> Tensor:
        if self.all_rows is not None:
            return self.all_rows @ w
        return combine(self.basis, self.x, self.weights(w), w[0]) * (self.genuine * 2 - 1)

    def weights(self, w: Tensor) -> Tensor:
        """The weights of the basis's own features in the solution `w`."""
        return self.whitening.weights(w[1:]) if self.whitening else w[1:]
