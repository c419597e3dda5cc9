"""Finishing an SVM with the exact kernel, where a few hundred centres cannot stand for it.

Newton's method on the smoothed hinge again, but in the span of the support vectors (Chapelle,
2007). A trial inside the margin has its full cost as its weight and one outside has none, so only
those on the margin enter a linear system.
"""

import torch
from torch import Tensor

from fusion.model.fusers.svm.kernels import Basis, CentredKernel
from fusion.solvers.newton import MAX_STEPS, exceeds, line_search, smooth_hinge, solve_definite

MAX_TRIALS = 50_000  # Each step costs trials × support vectors.
MAX_ON_MARGIN = 6000  # Their system takes 0.3 GB.
#: The corner's first width, which is about the centres' error in a margin, and how it narrows.
FIRST_WIDTH, SHARPENING = 0.1, 4
#: A first corner with more trials than this is narrowed, down to a limit, as it makes steps dear.
CROWD, CROWDED_WIDTH = 750, 0.04
MOST_ROUNDING = 0.01  # Of a margin, if every trial's rounding error went the same way.


def finish_exactly(
    kernel: CentredKernel, x: Tensor, genuine: Tensor, cost: Tensor, w: Tensor, gap: float
) -> Tensor:
    """A better (bias, weights) than `w`. The support vectors join the kernel's centres."""

    precision = _precision(kernel, x, cost)

    def expand(centres: Tensor, weights: Tensor) -> Tensor:
        used = weights.nonzero()[:, 0]
        return kernel.weighted_sum(x, centres[used], weights[used].to(precision)).to(x)

    bias, of_centres, of_trials = w[:1], w[1:], torch.zeros_like(cost)
    values = kernel.weighted_sum(x, kernel.centres, of_centres)
    norm = of_centres @ kernel(kernel.centres) @ of_centres
    inside, inside_values = torch.zeros_like(cost), torch.zeros_like(cost)
    sign = (2 * genuine - 1).to(x)
    width = band = _first_width(sign * (values + bias))
    for _ in range(MAX_STEPS):
        loss, margin = smooth_hinge(width), sign * (values + bias)
        on = ((margin - 1).abs() < band).nonzero()[:, 0]
        if not 0 < len(on) <= MAX_ON_MARGIN:
            break
        previous, inside = inside, cost * sign * (margin <= 1 - band)
        inside_values += expand(x, inside - previous)

        system = kernel.gram(x[on], x[on], precision)
        system.diagonal().add_(2 * width / cost[on])
        wanted = (1 + width) * sign[on] - inside_values[on]
        columns = torch.stack([wanted, torch.ones_like(wanted)], 1).to(precision)
        free, per_bias = solve_definite(system, columns).to(x).T
        new_bias = (free.sum() + inside.sum()) / per_bias.sum()
        free = free - new_bias * per_bias
        new, new_values = inside.index_copy(0, on, free), inside_values + expand(x[on], free)

        along, change = new @ values - norm, sign * (new_values + new_bias) - margin
        curve = new @ new_values - norm - 2 * along
        gain = (cost * loss.pull(margin)) @ change - along
        size = line_search(loss, cost, margin, change, along, curve)
        norm = norm + 2 * size * along + size**2 * curve
        of_centres, of_trials = of_centres * (1 - size), of_trials.lerp(new, size)
        values, bias = values.lerp(new_values, size), bias.lerp(new_bias, size)

        margin = margin + size * change
        hinge = cost @ (1 - margin).relu()
        allowed = gap * (norm / 2 + hinge)
        # The first step after the corner is sharpened keeps the trials that were on the margin.
        converged, band = not exceeds(gain, allowed) and band == width, width
        if converged:
            if not exceeds(hinge - (cost * loss.pull(margin)) @ (1 - margin), allowed):
                break
            width /= SHARPENING
    weights = torch.cat([of_centres, of_trials])
    kernel.centres = torch.cat([kernel.centres, x])[weights != 0]
    return torch.cat([bias, weights[weights != 0]])


def _first_width(margins: Tensor) -> float:
    crowded = (margins - 1).abs().kthvalue(min(CROWD, len(margins))).values
    return float(crowded.clamp(CROWDED_WIDTH, FIRST_WIDTH))


def _precision(kernel: CentredKernel, x: Tensor, cost: Tensor) -> torch.dtype:
    """Single precision is twice as fast, but large costs or far trials magnify its rounding."""
    magnitudes = kernel.diagonal(x) * (1 + Basis.forward(kernel, x).square().sum(1))
    rounding = torch.finfo(torch.float32).eps * (cost @ magnitudes)
    return torch.float32 if rounding < MOST_ROUNDING else x.dtype
