"""Measures of a framed face (channels, height, width) that say whether it is worth comparing."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fusion.frontends.vision import evenly_lit, grey, resized

LEAST_DEVIATION = 1.5 / 255  # Below this, an 8-bit face is drawn with a handful of levels.
WHITE, MOST_WHITE = 0.98, 0.6  # A level that is clipped, and the share of a face that may be.
DETAIL_SIDE = 48  # About the finest that the usual matcher sees.
LAYOUT_SIDE = 26  # Coarse enough that different people's features fall in the same places.
FAINT = 0.3  # Of the mean gradient. Weaker ones count for less, as their direction is noise.


def middle(face: Tensor) -> Tensor:
    """The grey levels from brows to chin, without the background."""
    height, width = face.shape[1:]
    return grey(face)[height // 4 : height - height // 8, width // 5 : width - width // 5]


def exposure_fault(face: Tensor) -> str | None:
    levels = middle(face)
    if (levels >= WHITE).float().mean() > MOST_WHITE:
        return "overexposed"
    return "too dark or faint" if levels.std(correction=0) < LEAST_DEVIATION else None


def detail(face: Tensor) -> float:
    """Curvature over slope of the levels, which is low for a face that is blurred either way."""
    levels = middle(evenly_lit(face, DETAIL_SIDE))
    slope, curvature = (
        torch.stack([levels.diff(order, dim).abs().mean() for dim in (0, 1)]) for order in (1, 2)
    )
    return float((curvature / slope.clamp(min=1e-9)).min())


def grain(face: Tensor) -> float:
    """The noise in the smooth places, such as the cheeks, over the deviation of the levels."""
    levels = middle(resized(face, DETAIL_SIDE, DETAIL_SIDE))
    return float(levels.diff(2, 0).diff(2, 1).abs().median() / levels.std().clamp(min=1e-9))


def layout(face: Tensor) -> Tensor:
    """A unit vector of the edges' directions, with and without their sign."""
    levels = resized(evenly_lit(face, 2 * LAYOUT_SIDE), LAYOUT_SIDE, LAYOUT_SIDE)[0]
    down, across = torch.gradient(levels)
    edges = torch.complex(across, down)
    edges = edges / (edges.abs() + FAINT * edges.abs().mean() + 1e-9)
    both = torch.stack([edges, edges.square()])
    return normalize(torch.view_as_real(both - both.mean((1, 2), keepdim=True)).flatten(), dim=0)
