"""The error trade-off of a set of scores. A trial is accepted at or above the threshold."""

import math
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from fusion.errors import InputError
from fusion.tensors import as_tensor, sorted_values

#: A FAR is supported by the trials if it allows at least this many false accepts.
MIN_FALSE_ACCEPTS = 10
TAIL_SCORES = 50  # Their mean excess is then known to a seventh.
LEAST_FAR = 1e-12


def as_genuine(labels: Any, like: Tensor) -> Tensor:
    """Labels as a mask on the device of `like`; True or 1 is genuine. Both classes must occur."""
    genuine = as_tensor(labels).to(like.device) == 1
    if genuine.shape != like.shape[:1]:
        raise InputError(f"{len(like)} trials have labels of shape {tuple(genuine.shape)}")
    require_both_classes(count := int(genuine.count_nonzero()), len(genuine) - count)
    return genuine


def training_data(x: Any, labels: Any) -> tuple[Tensor, Tensor]:
    """Checked float64 scores (trials, inputs) and the mask of genuine trials."""
    x = as_tensor(x).detach().double()
    if x.dim() != 2:
        raise InputError(f"scores must have shape (trials, inputs), not {tuple(x.shape)}")
    if not x.isfinite().all():
        raise InputError("training scores must be finite; FusionModel handles missing ones")
    return x, as_genuine(labels, x)


def require_both_classes(genuine: int, impostor: int) -> None:
    absent = [name for name, n in (("genuine", genuine), ("impostor", impostor)) if n == 0]
    if absent:
        raise InputError(f"there are no {' and no '.join(absent)} trials; both kinds are needed")


class Roc:
    """Sorted genuine and impostor scores, and the measures that depend only on their order.

    NaN is a missing score and is left out. Equal scores form one operating point.
    """

    def __init__(self, scores: Any, labels: Any) -> None:
        scores = as_tensor(scores)
        if scores.dim() != 1:
            raise InputError(f"scores must be a vector, not of shape {tuple(scores.shape)}")
        scores = scores.detach().double()
        genuine, present = as_genuine(labels, scores), ~scores.isnan()
        self.genuine = sorted_values(scores, genuine & present)
        self.impostor = sorted_values(scores, ~genuine & present)
        require_both_classes(len(self.genuine), len(self.impostor))

    def rates(self, thresholds: Tensor) -> tuple[Tensor, Tensor]:
        """FAR and FRR at each threshold."""
        accepted = len(self.impostor) - torch.searchsorted(self.impostor, thresholds)
        rejected = torch.searchsorted(self.genuine, thresholds)
        return accepted.double() / len(self.impostor), rejected.double() / len(self.genuine)

    @cached_property
    def corners(self) -> tuple[Tensor, Tensor]:
        """False accepts and false rejects at every corner, from accepting all to rejecting all.

        The curve turns only at genuine scores, so it has two points for each distinct one.
        """
        values, ties = self.genuine.unique_consecutive(return_counts=True)
        below = [torch.searchsorted(self.impostor, values, right=side) for side in (False, True)]
        accepts = len(self.impostor) - torch.stack(below, 1).flatten()
        through = ties.cumsum(0)
        rejects = torch.stack([through - ties, through], 1).flatten()
        ends = ties.new_tensor([len(self.impostor), 0, len(self.genuine)])
        return torch.cat([ends[:1], accepts, ends[1:2]]), torch.cat([ends[1:2], rejects, ends[2:]])

    @cached_property
    def curve(self) -> tuple[Tensor, Tensor]:
        """FAR and FRR at every corner."""
        return self._as_rates(*self.corners)

    @cached_property
    def hull(self) -> tuple[Tensor, Tensor]:
        """FAR and FRR at the vertices of the curve's convex hull."""
        accepts, rejects = self.corners
        moved = (accepts.diff() != 0) | (rejects.diff() != 0)
        end = moved.new_ones(1)
        keep = torch.cat([end, moved])
        while True:
            accepts, rejects = accepts[keep], rejects[keep]
            across, up = accepts.diff(), rejects.diff()
            convex = across[:-1] * up[1:] < up[:-1] * across[1:]
            if convex.all():
                return self._as_rates(accepts, rejects)
            keep = torch.cat([end, convex, end])

    def _as_rates(self, accepts: Tensor, rejects: Tensor) -> tuple[Tensor, Tensor]:
        return accepts.double() / len(self.impostor), rejects.double() / len(self.genuine)

    def eer(self) -> float:
        return float(crossing(*self.curve))

    def hull_eer(self) -> float:
        return float(crossing(*self.hull))

    def auc(self) -> float:
        far, frr = self.curve
        return float(torch.trapezoid(frr - 1, far))

    def chance_auc_error(self) -> float:
        """The AUC's standard error, if the scores say nothing of the class."""
        return math.sqrt((1 / len(self.genuine) + 1 / len(self.impostor)) / 12)

    def frr_at(self, far: float) -> float:
        """The lowest FRR of any threshold whose FAR is at most `far`."""
        return float(lowest_frr(*self.curve, far))

    def min_cllr(self) -> float:
        """Cllr after the best monotone calibration, which is constant along each hull edge."""
        far, frr = self.hull
        shares = torch.stack([-far.diff(), frr.diff()])
        return float(torch.xlogy(shares, shares / shares.sum(0)).sum().abs() / (2 * math.log(2)))

    def eer_threshold(self) -> float:
        """Midway between the two neighbouring scores at which FRR overtakes FAR."""
        pooled = sorted_values(torch.cat([self.genuine, self.impostor]))
        far, frr = self.rates(pooled)
        last = int((frr < far).sum()) - 1
        low, high = pooled[last].item(), pooled[min(last + 1, len(pooled) - 1)].item()
        middle = (low + high) / 2
        return max(middle if math.isfinite(middle) else low, math.nextafter(low, math.inf))


def resolves(far: float, impostors: int) -> bool:
    """Whether that many impostor trials can show a FAR, rather than only suggest it."""
    return far * impostors >= MIN_FALSE_ACCEPTS


def far_threshold(impostor: Tensor, far: float) -> float:
    """The lowest threshold at which a new impostor's chance is at most `far`, from sorted scores.

    A new impostor beats the k-th highest of n with probability k / (n + 1). Where too few scores
    lie above that, the threshold is also no lower than their tail, continued on the safe side.
    """
    rank = min(max(math.floor(far * (len(impostor) + 1)), 1), len(impostor))
    threshold = math.nextafter(impostor[-rank].item(), math.inf)
    if resolves(far, len(impostor)):
        return threshold
    start, share, scale = _exponential_tail(impostor)
    return max(threshold, start + scale * math.log(share / far))


def far_at(impostor: Tensor, threshold: float) -> float:
    """The share of sorted scores that pass or, if none does, what their tail suggests."""
    if passing := int((impostor >= threshold).sum()):
        return passing / len(impostor)
    start, share, scale = _exponential_tail(impostor)
    suggested = share * math.exp((start - threshold) / scale) if scale else 0
    return min(max(suggested, LEAST_FAR), 1 / len(impostor))


def _exponential_tail(impostor: Tensor) -> tuple[float, float, float]:
    """Where the top scores start, their share, and their mean excess plus its standard error.

    An exponential tail is heavier than a Gaussian one, which errs on the safe side.
    """
    count = max(1, min(TAIL_SCORES, len(impostor) // 2))
    top = impostor[-count - 1 :]
    if not len(top := top[top.isfinite()]):
        return -math.inf, 1, 0
    excess = float((top - top[0]).sum()) / max(len(top) - 1, 1)
    return top[0].item(), count / len(impostor), excess * (1 + count**-0.5)


def crossing(far: Tensor, frr: Tensor) -> Tensor:
    """Where curves (..., points) that run from FAR = 1 to FAR = 0 cross FAR = FRR."""
    after = (frr < far).sum(-1, keepdim=True).clamp(1, far.shape[-1] - 1)
    around = torch.cat([after - 1, after], -1)
    far, frr = far.gather(-1, around), frr.gather(-1, around)
    gap = far - frr
    return torch.lerp(far[..., 0], far[..., 1], gap[..., 0] / (gap[..., 0] - gap[..., 1]))


def lowest_frr(far: Tensor, frr: Tensor, limit: float) -> Tensor:
    return frr.masked_fill(far > limit, 1).amin(-1)


def eer(scores: Any, labels: Any) -> float:
    """The equal error rate as a fraction. Labels are True or 1 for genuine trials."""
    return Roc(scores, labels).eer()
