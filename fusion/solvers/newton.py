"""Newton's method for a linear classifier, shared by the SVM, logistic fusion and calibration."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

from fusion.errors import InputError

MAX_STEPS = 60  # A well-posed fit needs about ten.
STEP_HALVINGS = 14  # The line search looks down to this many halvings of Newton's step.
BIAS_DAMPING = 1e-3  # Of the mean cost: the bias has no penalty, and maybe no curved row either.
LONGEST_BIAS_STEP = 100  # With no curved row, a longer one would defeat the line search.
#: Shares of its diagonal added in turn to a matrix that rounding may have made indefinite.
JITTERS = (1e-12, 1e-9, 1e-6)
SHARPENING, NARROWEST_CORNER = 3, 1e-3  # Sharpening faster leaves too few rows in the corner.
AT_BOUND = 1e-9  # Rounding leaves a weight that has reached zero this close to it.


class Loss(NamedTuple):
    """A convex loss of the margin: its value, its negated slope and its curvature."""

    value: Callable[[Tensor], Tensor]
    pull: Callable[[Tensor], Tensor]
    curvature: Callable[[Tensor], Tensor]


LOGISTIC = Loss(
    lambda margin: softplus(-margin),
    lambda margin: torch.sigmoid(-margin),
    lambda margin: torch.sigmoid(margin) * torch.sigmoid(-margin),
)


def smooth_hinge(width: float) -> Loss:
    """The hinge with its corner rounded by a parabola over margins of 1 ± width."""

    def pull(margin: Tensor) -> Tensor:
        return (1 + width - margin).div_(2 * width).clamp_(0, 1)

    return Loss(
        lambda margin: width * pull(margin) ** 2 + (1 - width - margin).relu(),
        pull,
        lambda margin: ((margin - 1).abs() < width).to(margin.dtype) / (2 * width),
    )


def signed_rows(features: Tensor, genuine: Tensor) -> Tensor:
    """Rows y·(1, features), whose product with (bias, weights) is the margin."""
    return pad(features, (1, 0), value=1.0).mul_(genuine[:, None] * 2 - 1)


def balancing_weights(genuine: Tensor) -> Tensor:
    """Trial weights that give each class half of the total, with a mean of one."""
    share = genuine.double().mean()
    return 0.5 / torch.where(genuine, share, 1 - share)


def minimise(
    rows: Tensor,
    cost: Tensor,
    loss: Loss,
    start: Tensor | None = None,
    non_negative: int = 0,
    tolerance: float = 1e-8,
) -> Tensor:
    """The w = (bias, weights) that minimises ½|weights|² + Σ cost · loss(rows @ w).

    The last `non_negative` weights stay at zero or above. The fit ends when a step promises less
    than the fraction `tolerance` of the objective.
    """
    w = torch.zeros_like(rows[0]) if start is None else start
    margin, ridge = rows @ w, pad(torch.ones_like(w[1:]), (1, 0))
    lowest = pad(w.new_zeros(non_negative), (len(w) - non_negative, 0), value=-torch.inf)
    for _ in range(MAX_STEPS):
        gradient = ridge * w - (cost * loss.pull(margin)) @ rows
        curvature = cost * loss.curvature(margin)
        curved = curvature.nonzero()[:, 0]
        scaled = rows.index_select(0, curved).mul_(curvature[curved, None].sqrt())
        hessian = scaled.T @ scaled
        hessian.diagonal().add_(ridge)
        hessian[0, 0] += BIAS_DAMPING * cost.mean() + gradient[0].abs() / LONGEST_BIAS_STEP
        if non_negative:
            step = _bounded_step(hessian, gradient, lowest - w)
        else:
            step = solve_definite(hessian, -gradient[:, None])[:, 0]
        objective = (ridge * w) @ w / 2 + cost @ loss.value(margin)
        if not exceeds(-(gradient @ step), tolerance * objective):
            break
        change = rows @ step
        size = line_search(loss, cost, margin, change, (ridge * w) @ step, (ridge * step) @ step)
        w, margin = w + size * step, margin + size * change
    return w


def exceeds(value: Tensor, limit: Tensor | float) -> bool:
    """value > limit, for tests of convergence, which an overflow or a NaN must never pass."""
    if not math.isfinite(excess := float(value - limit)):
        raise InputError("the fit overflowed; normalise the scores, or lower C, gamma or degree")
    return excess > 0


def solve_definite(matrix: Tensor, columns: Tensor) -> Tensor:
    for jitter in JITTERS:
        matrix.diagonal().mul_(1 + jitter)
        factor, failed = torch.linalg.cholesky_ex(matrix)
        if not failed:
            half = torch.linalg.solve_triangular(factor, columns, upper=False)
            return torch.linalg.solve_triangular(factor.T, half, upper=True)
    raise InputError("the fit is singular; normalise the scores, or lower C, gamma or degree")


def line_search(
    loss: Loss, cost: Tensor, margin: Tensor, change: Tensor, along: Tensor, curve: Tensor
) -> Tensor:
    """The step size, at most 1, at which the objective's slope reaches zero.

    The slope of its penalty is `along` + size × `curve`. All the sizes are tried at once.
    """
    halvings = torch.arange(STEP_HALVINGS, -1, -1, device=cost.device, dtype=cost.dtype)
    sizes = pad(0.5**halvings, (1, 0))
    slopes = along + sizes * curve - loss.pull(torch.addr(margin, sizes, change)) @ (cost * change)
    after = (slopes < 0).sum(0, keepdim=True).clamp(1, len(sizes) - 1)
    share = slopes[after - 1] / (slopes[after - 1] - slopes[after])
    return torch.lerp(sizes[after - 1], sizes[after], share.nan_to_num().clamp(0, 1))


def _bounded_step(hessian: Tensor, gradient: Tensor, lowest: Tensor) -> Tensor:
    """The Newton step that is nowhere below `lowest`.

    Weights at their bound that the gradient pushes down stay there. The rest move towards the free
    optimum, along a path that bends at the bounds; those that reach theirs are pinned, and the
    optimum of the others is found again.
    """
    pinned, step = (lowest >= -AT_BOUND) & (gradient >= 0), torch.zeros_like(gradient)
    halvings = 0.5 ** torch.arange(STEP_HALVINGS, device=step.device, dtype=step.dtype)
    while True:
        free = (~pinned).nonzero()[:, 0]
        slope = (gradient + hessian @ step)[free, None]
        curvature = hessian.index_select(0, free).index_select(1, free)
        move = torch.zeros_like(step).index_copy_(0, free, solve_definite(curvature, -slope)[:, 0])
        room = torch.where(move < 0, (step - lowest).relu() / -move, torch.inf)
        if (nearest := room.min()) >= 1:
            return step + move
        sizes = halvings.maximum(nearest)
        steps = torch.addr(step, sizes, move).maximum(lowest)
        best = (steps * torch.addmm(gradient, steps, hessian, alpha=0.5)).sum(1).argmin()
        step, pinned = steps[best], pinned | ~(room > sizes[best] + AT_BOUND)


def minimise_hinge(
    rows: Tensor, cost: Tensor, w: Tensor, width: float, gap: float, non_negative: bool
) -> tuple[Tensor, Tensor]:
    """The SVM's (bias, weights) and its dual variables, starting from `w`.

    The hinge's corner is sharpened from `width` until rounding it costs less than the fraction
    `gap` of the objective. Newton's method may use a quarter of that allowance.
    """
    while True:
        loss = smooth_hinge(width)
        w = minimise(rows, cost, loss, w, non_negative * (len(w) - 1), tolerance=gap / 4)
        shortfall = 1 - rows @ w
        dual, hinge = cost * loss.pull(1 - shortfall), cost @ shortfall.relu()
        allowed = gap * (w[1:] @ w[1:] / 2 + hinge)
        if not exceeds(hinge - dual @ shortfall, allowed) or width < NARROWEST_CORNER:
            return w, dual
        width /= SHARPENING
