"""Newton's method for a linear classifier, shared by the SVM, logistic fusion and calibration.

Problems on the same trials, such as those of the folds, can be solved together: leading dimensions
of the costs and the weights are a batch. The rows may have them too, or be shared.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

from fusion.errors import InputError
from fusion.tensors import constants

MAX_STEPS = 60  # A well-posed fit needs about ten.
HALVINGS = tuple(0.5**power for power in range(14, -1, -1))  # The shares of a step that are tried.
BIAS_DAMPING = 1e-3  # Of the mean cost: the bias has no penalty, and maybe no curved row either.
LONGEST_BIAS_STEP = 100  # With no curved row, a longer one would defeat the line search.
#: Shares of its diagonal added in turn to a matrix that rounding may have made indefinite.
JITTERS = (1e-11, 1e-9, 1e-6)
SHARPENING, NARROWEST_CORNER = 3, 1e-3  # Sharpening faster leaves too few rows in the corner.
AT_BOUND = 1e-9  # Rounding leaves a weight that has reached zero this close to it.


class Loss(NamedTuple):
    """A convex loss of the margin: its value, its negated slope and its curvature."""

    value: Callable[[Tensor], Tensor]
    pull: Callable[[Tensor], Tensor]
    curvature: Callable[[Tensor], Tensor]
    #: Ascending from 0 to 1. The line search interpolates between them.
    step_sizes: tuple[float, ...] = (0, *HALVINGS)


LOGISTIC = Loss(
    lambda margin: softplus(-margin),
    lambda margin: torch.sigmoid(-margin),
    lambda margin: torch.sigmoid(margin) * torch.sigmoid(-margin),
    (0, 1 / 256, 1 / 16, 1 / 4, 1),  # With no corner to find, a few will do.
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


def balancing_weights(genuine: Tensor, among: Tensor | None = None) -> Tensor:
    """Trial weights that give each class half of the total, with a mean of one.

    With masks (fits, trials), each fit's weights are zero for the trials that it is not `among`.
    """
    among = torch.ones_like(genuine) if among is None else among
    own_class = torch.where(
        genuine, (among & genuine).sum(-1, keepdim=True), (among & ~genuine).sum(-1, keepdim=True)
    )
    return among.double() * (len(genuine) / 2) / own_class.clamp(min=1)


def minimise(
    rows: Tensor,
    cost: Tensor,
    loss: Loss,
    start: Tensor | None = None,
    non_negative: int = 0,
    tolerance: float = 1e-5,
) -> Tensor:
    """The w = (bias, weights) that minimises ½|weights|² + Σ cost · loss(rows @ w).

    The last `non_negative` weights stay at zero or above. The fit ends with the step that promises
    less than the fraction `tolerance` of the objective.
    """
    size = rows.shape[-1]
    w = rows.new_zeros(*cost.shape[:-1], size) if start is None else start
    margin, ridge = times(rows, w), pad(rows.new_ones(size - 1), (1, 0))
    lowest = pad(rows.new_zeros(non_negative), (size - non_negative, 0), value=-torch.inf)
    at_bound = lowest + AT_BOUND
    damping = BIAS_DAMPING * cost.sum(-1) / (cost > 0).sum(-1)
    for _ in range(MAX_STEPS):
        penalised = ridge * w
        gradient = penalised - times(rows.mT, cost * loss.pull(margin))
        # Weights at their bound that the gradient pushes down stay there.
        free = (w > at_bound) | (gradient < 0)
        index = in_any_problem(free) if non_negative else slice(None)
        hessian = _gram(rows, index, cost * loss.curvature(margin))
        hessian.diagonal(0, -2, -1).add_(ridge[index])
        hessian[..., 0, 0].add_(damping + gradient[..., 0].abs() / LONGEST_BIAS_STEP)
        if non_negative:
            step = torch.zeros_like(w)
            parts = (vector[..., index] for vector in (gradient, lowest - w, free))
            step[..., index] = _bounded_step(hessian, *parts)
        else:
            step = _solve(hessian, -gradient[..., None], JITTERS[0])[..., 0]
        objective = dot(penalised, w) / 2 + dot(cost, loss.value(margin))
        change = times(rows, step)
        along, curve = dot(penalised, step), dot(ridge * step, step)
        length = line_search(loss, cost, margin, change, along, curve)
        w, margin = w.addcmul(length, step), margin.addcmul(length, change)
        if not exceeds(-dot(gradient, step), tolerance * objective):
            break
    return w


def times(matrices: Tensor, vectors: Tensor) -> Tensor:
    """matrix @ vector for each problem of a batch."""
    return (vectors[..., None, :] @ matrices.mT)[..., 0, :]


def dot(first: Tensor, second: Tensor) -> Tensor:
    """Along the last dimension, which is kept so that the result broadcasts."""
    return (first * second).sum(-1, keepdim=True)


def in_any_problem(mask: Tensor) -> Tensor:
    """The positions along the last dimension that hold in some problem of the batch."""
    return mask.view(-1, mask.shape[-1]).any(0).nonzero()[:, 0]


def _gram(rows: Tensor, columns: Tensor | slice, weights: Tensor) -> Tensor:
    """Σ weight · row rowᵀ, of these columns. Most of a hinge's weights are zero."""
    used = in_any_problem(weights > 0)
    roots = weights.index_select(-1, used).sqrt_()
    scaled = rows.index_select(-2, used)[..., columns] * roots[..., None]
    return scaled.mT @ scaled


def exceeds(value: Tensor, limit: Tensor | float) -> bool:
    """value > limit anywhere, for tests of convergence, which an overflow must never pass."""
    if not math.isfinite(excess := float((value - limit).max())):
        raise InputError("the fit overflowed; normalise the scores, or lower C, gamma or degree")
    return excess > 0


def solve_definite(matrix: Tensor, columns: Tensor) -> Tensor:
    for jitter in JITTERS:
        if not (solution := _solve(matrix, columns, jitter)).isnan().any():
            return solution
    raise InputError("the fit is singular; normalise the scores, or lower C, gamma or degree")


def _solve(matrix: Tensor, columns: Tensor, jitter: float) -> Tensor:
    """NaN where the factorisation fails, so that the host need not wait to hear of it."""
    matrix.diagonal(0, -2, -1).mul_(1 + jitter)
    factor, failed = torch.linalg.cholesky_ex(matrix)
    half = torch.linalg.solve_triangular(factor, columns, upper=False)
    solution = torch.linalg.solve_triangular(factor.mT, half, upper=True)
    return solution.masked_fill_(failed[..., None, None] != 0, torch.nan)


def line_search(
    loss: Loss, cost: Tensor, margin: Tensor, change: Tensor, along: Tensor, curve: Tensor
) -> Tensor:
    """The step size, at most 1, at which the objective's slope reaches zero.

    The slope of its penalty is `along` + size × `curve`. All the sizes are tried at once.
    """
    sizes = constants(loss.step_sizes, cost.dtype, cost.device)
    tried = torch.addcmul(margin[..., None, :], sizes[:, None], change[..., None, :])
    slopes = along + sizes * curve - times(loss.pull(tried), cost * change)
    after = (slopes < 0).sum(-1, keepdim=True).clamp(1, len(sizes) - 1)
    before = after - 1
    falling, rising = slopes.gather(-1, before), slopes.gather(-1, after)
    share = falling / (falling - rising)
    return torch.lerp(sizes[before], sizes[after], share.nan_to_num().clamp(0, 1))


def _bounded_step(hessian: Tensor, gradient: Tensor, lowest: Tensor, free: Tensor) -> Tensor:
    """The Newton step of the `free` weights that is nowhere below `lowest`.

    They move towards their optimum, along a path that bends at the bounds. Those that reach theirs
    are pinned, and the optimum of the others is found again.
    """
    step, halvings = torch.zeros_like(gradient), constants(HALVINGS, lowest.dtype, lowest.device)
    while True:
        curvature = hessian.where(free[..., None] & free[..., None, :], 0)
        curvature.diagonal(0, -2, -1).add_(~free)
        slope = (gradient + times(hessian, step)) * free
        move = _solve(curvature, -slope[..., None], JITTERS[0])[..., 0]
        room = torch.where(move < 0, (lowest - step) / move, torch.inf)
        nearest = room.amin(-1, keepdim=True).clamp(0, 1)
        if not nearest.min() < 1:
            return step + move
        sizes = halvings.maximum(nearest)
        steps = step[..., None, :].addcmul(sizes[..., None], move[..., None, :])
        steps = steps.maximum(lowest[..., None, :])
        objectives = dot(steps, gradient[..., None, :].add(steps @ hessian, alpha=0.5))[..., 0]
        size = sizes.gather(-1, objectives.argmin(-1, keepdim=True))
        step, free = step.addcmul(size, move).maximum(lowest), free & (room > size + AT_BOUND)


def minimise_hinge(
    rows: Tensor, cost: Tensor, w: Tensor, width: float, gap: float, non_negative: bool
) -> tuple[Tensor, Tensor]:
    """The SVM's (bias, weights) and its dual variables, starting from `w`.

    The hinge's corner is sharpened from `width` until rounding it costs less than the fraction
    `gap` of the objective. Newton's method ends with a step that promises half of that allowance.
    """
    while True:
        loss = smooth_hinge(width)
        w = minimise(rows, cost, loss, w, non_negative * (w.shape[-1] - 1), tolerance=gap / 2)
        margin = times(rows, w)
        dual, hinge = cost * loss.pull(margin), dot(cost, (1 - margin).relu())
        allowed = gap * (penalty(w) + hinge)
        if not exceeds(hinge - dot(dual, 1 - margin), allowed) or width < NARROWEST_CORNER:
            return w, dual
        width /= SHARPENING


def penalty(w: Tensor) -> Tensor:
    return dot(w[..., 1:], w[..., 1:]) / 2
