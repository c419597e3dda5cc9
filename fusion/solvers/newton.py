"""Newton's method for a linear classifier, shared by the SVM, logistic fusion and calibration."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

MAX_STEPS = 60
STEP_HALVINGS = 14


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
    start: Tensor,
    non_negative: bool = False,
    tolerance: float = 1e-8,
) -> Tensor:
    """The w = (bias, weights) that minimises ½|weights|² + Σ cost · loss(rows @ w)."""
    w, margin = start, rows @ start
    ridge = pad(torch.ones_like(w[1:]), (1, 0))
    for _ in range(MAX_STEPS):
        gradient = ridge * w - (cost * loss.pull(margin)) @ rows
        curvature = cost * loss.curvature(margin)
        curved = curvature.nonzero()[:, 0]
        scaled = rows.index_select(0, curved).mul_(curvature[curved, None].sqrt())
        hessian = scaled.T @ scaled
        # Damping keeps the step finite when no row is curved or the features are enormous.
        hessian.diagonal().mul_(1 + 1e-12).add_(ridge)
        hessian[0, 0] += cost.mean() * 1e-3
        step = _bounded_step(hessian, gradient, w) if non_negative else _solve(hessian, -gradient)
        objective = (ridge * w) @ w / 2 + cost @ loss.value(margin)
        if not -(gradient @ step) > tolerance * objective:
            break
        change = rows @ step
        size = line_search(loss, cost, margin, change, (ridge * w) @ step, (ridge * step) @ step)
        w, margin = w + size * step, margin + size * change
    return w


def solve_definite(matrix: Tensor, columns: Tensor) -> Tensor:
    factor = torch.linalg.cholesky_ex(matrix).L
    half = torch.linalg.solve_triangular(factor, columns, upper=False)
    return torch.linalg.solve_triangular(factor.T, half, upper=True)


def _solve(matrix: Tensor, vector: Tensor) -> Tensor:
    return solve_definite(matrix, vector[:, None])[:, 0]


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


def _bounded_step(hessian: Tensor, gradient: Tensor, w: Tensor) -> Tensor:
    """The Newton step that keeps the weights non-negative.

    Weights at zero that the gradient pushes down stay there. The rest move towards the free
    optimum, along a path that bends at zero; those that reach it are pinned, and the optimum of
    the others is found again.
    """
    lowest = pad(-w[1:], (1, 0), value=-torch.inf)
    pinned, step = (lowest >= -1e-10) & (gradient >= 0), torch.zeros_like(w)
    halvings = 0.5 ** torch.arange(STEP_HALVINGS, device=w.device, dtype=w.dtype)
    while True:
        free = (~pinned).nonzero()[:, 0]
        slope, curvature = (
            (gradient + hessian @ step)[free],
            hessian.index_select(0, free).index_select(1, free),
        )
        move = torch.zeros_like(w).index_copy_(0, free, _solve(curvature, -slope))
        room = torch.where(move < 0, (step - lowest).relu() / -move, torch.inf)
        if not (nearest := room.min()) < 1:
            return step + move
        sizes = halvings.maximum(nearest)
        steps = torch.addr(step, sizes, move).maximum(lowest)
        best = (steps * torch.addmm(gradient, steps, hessian, alpha=0.5)).sum(1).argmin()
        step, pinned = steps[best], pinned | (room <= sizes[best] + 1e-9)


def minimise_hinge(
    rows: Tensor, cost: Tensor, start: Tensor, width: float, gap: float, non_negative: bool
) -> tuple[Tensor, Tensor]:
    """The SVM's (bias, weights) and its dual variables.

    The hinge's corner is sharpened from `width` until rounding it costs less than the fraction
    `gap` of the objective.
    """
    w = start
    while True:
        loss = smooth_hinge(width)
        w = minimise(rows, cost, loss, w, non_negative, tolerance=gap / 4)
        margin = rows @ w
        dual, hinge = cost * loss.pull(margin), cost @ (1 - margin).relu()
        if width < 1e-3 or not hinge - dual @ (1 - margin) > gap * (w[1:] @ w[1:] / 2 + hinge):
            return w, dual
        width /= 3
