"""Finishing an SVM with the exact kernel, where a few hundred centres cannot stand for it.

Newton's method on the smoothed hinge again, but in the span of the support vectors (Chapelle,
2007). A trial inside the margin has its full cost as its weight and one outside has none, so only
those on the margin enter a linear system.
"""

import torch
from torch import Tensor

from fusion.model.fusers.svm.kernels import CentredKernel
from fusion.solvers.newton import MAX_STEPS, line_search, smooth_hinge, solve_definite
from fusion.tensors import block_rows

MAX_TRIALS = 50_000
MAX_ON_MARGIN = 6000


def finish_exactly(
    basis: CentredKernel,
    x: Tensor,
    genuine: Tensor,
    cost: Tensor,
    weight: Tensor,
    bias: Tensor,
    gap: float,
) -> tuple[Tensor, Tensor]:
    """Better weights and bias, for the basis's centres and the support vectors that join them."""

    def expand(points: Tensor, centres: Tensor, weights: Tensor) -> Tensor:
        used = weights.nonzero()[:, 0]
        centres, weights = centres[used], weights[used]
        blocks = points.split(block_rows(len(used), points))
        return torch.cat([basis.gram(block, centres) @ weights for block in blocks])

    sign, own = (2 * genuine - 1).to(x), torch.zeros_like(cost)
    values, norm = expand(x, basis.centres, weight), weight @ basis(basis.centres) @ weight
    inside, of_inside, width = torch.zeros_like(own), torch.zeros_like(own), 0.1
    band = width
    for _ in range(MAX_STEPS):
        loss, margin = smooth_hinge(width), sign * (values + bias)
        on = ((margin - 1).abs() < band).nonzero()[:, 0]
        if not 0 < len(on) <= MAX_ON_MARGIN:
            break
        previous, inside = inside, cost * sign * (margin <= 1 - band)
        of_inside += expand(x, x, inside - previous)

        system = basis.gram(x[on], x[on])
        system.diagonal().add_(2 * width / cost[on])
        wanted = (1 + width) * sign[on] - of_inside[on]
        free, per_bias = solve_definite(system, torch.stack([wanted, torch.ones_like(wanted)], 1)).T
        new_bias = (free.sum() + inside.sum()) / per_bias.sum()
        free = free - new_bias * per_bias
        new, new_values = inside.index_copy(0, on, free), of_inside + expand(x, x[on], free)

        along, change = new @ values - norm, sign * (new_values + new_bias) - margin
        curve = new @ new_values - norm - 2 * along
        gain = (cost * loss.pull(margin)) @ change - along
        size = line_search(loss, cost, margin, change, along, curve)
        norm = norm + 2 * size * along + size**2 * curve
        own, values, weight = (
            own.lerp(new, size),
            values.lerp(new_values, size),
            weight * (1 - size),
        )
        bias, margin = bias + size[0] * (new_bias - bias), margin + size * change

        hinge = cost @ (1 - margin).relu()
        allowed = gap * (norm / 2 + hinge)
        # The first step after the corner is sharpened keeps the trials that were on the margin.
        converged, band = band == width and not gain > allowed, width
        if converged:
            if not hinge - (cost * loss.pull(margin)) @ (1 - margin) > allowed:
                break
            width /= 4
    weight = torch.cat([weight, own])
    basis.learn(centres=torch.cat([basis.centres, x])[weight != 0])
    return weight[weight != 0], bias
