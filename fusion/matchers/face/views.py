"""Other views of grey faces (n, height, width): moved, degraded, or as maps of their edges."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, pad

from fusion.errors import InputError
from fusion.frontends.vision import resized

EDGE_CELL = 4  # Pixels.
DIRECTIONS = 8
TUNING = 0.5  # The cosine of the angle at which a gradient ceases to count for a direction.
PLAIN = 0.2  # Of the face's mean gradient. Plainer places are not amplified, as they hold noise.
SHIFT, ZOOM, TURN = 0.04, 0.08, 7  # Of the image's size, and in degrees.
BLUR, NOISE = 4, 0.06  # Pixels that merge, and the deviation of grain: both plain to see.
HIGHLIGHTS, SHADOWS = 0.5, 0.4  # Levels that clip half and a quarter of a levelled face.
BORDER = 16  # Pixels that continue the edge, so that a moved copy has no black corners.


def edge_maps(faces: Tensor) -> Tensor:
    """How strongly each cell brightens to the right, left, bottom and top: (n, 4 × cells)."""
    across, down = _gradients(faces)
    return _in_cells(torch.cat([across, -across, down, -down], 1).relu()).sqrt().flatten(1)


def gradient_histograms(faces: Tensor) -> Tensor:
    """Each cell's gradients by direction, relative to its neighbours': (n, DIRECTIONS × cells).

    The face's right half is folded onto its left, which cancels much of a turn or a side light.
    """
    across, down = _gradients(_smoothed(faces))
    turns = torch.arange(DIRECTIONS, device=faces.device)
    angles = 2 * math.pi / DIRECTIONS * turns[:, None, None]
    along = (-TUNING * across.hypot(down)).addcmul(across, angles.cos()).addcmul(down, angles.sin())
    cells = _in_cells(along.relu())
    nearby = avg_pool2d(cells.mean(1, keepdim=True), 3, 1, 1, count_include_pad=False)
    contrast = nearby + PLAIN * nearby.mean((2, 3), keepdim=True)
    cells = (cells / contrast.clamp(min=1e-9)).clamp(min=1e-9).sqrt()
    mirrored = cells[:, (DIRECTIONS // 2 - turns) % DIRECTIONS].flip(3)
    return (cells + mirrored)[..., : (cells.shape[3] + 1) // 2].flatten(1)


def _smoothed(faces: Tensor) -> Tensor:
    """By a 3 × 3 binomial filter. Grain fills all histograms alike, so that grainy faces match."""
    x = pad(faces[:, None], (1, 1, 1, 1), mode="replicate")[:, 0]
    x = x[:, :, 2:] + 2 * x[:, :, 1:-1] + x[:, :, :-2]
    return (x[:, 2:] + 2 * x[:, 1:-1] + x[:, :-2]) / 16


def _gradients(faces: Tensor) -> tuple[Tensor, Tensor]:
    x = pad(faces[:, None], (1, 1, 1, 1), mode="replicate")
    return x[..., 1:-1, 2:] - x[..., 1:-1, :-2], x[..., 2:, 1:-1] - x[..., :-2, 1:-1]


def _in_cells(maps: Tensor) -> Tensor:
    cells = [max(1, side // EDGE_CELL) for side in maps.shape[2:]]
    return interpolate(maps, cells, mode="bilinear", antialias=True)


def misaligned(faces: Tensor) -> list[Tensor]:
    """Copies that are shifted, zoomed and turned each way, as a careless crop would be."""
    try:
        from torchvision.transforms.v2.functional import InterpolationMode, affine
    except (ImportError, OSError, RuntimeError):
        raise InputError(
            f"the face matcher needs the torchvision that was built for torch {torch.__version__}; "
            "install both together: pip install --force-reinstall torch torchvision"
        ) from None

    height, width = faces.shape[1:]
    padded, copies = pad(faces, (BORDER,) * 4, mode="replicate"), []
    for way in (1, -1):
        for angle, shift, zoom in (
            (0, [way * SHIFT * width, 0], 1),
            (0, [0, way * SHIFT * height], 1),
            (0, [0, 0], 1 + way * ZOOM),
            (way * TURN, [0, 0], 1),
        ):
            moved = affine(padded, angle, shift, zoom, [0, 0], InterpolationMode.BILINEAR)
            copies.append(moved[:, BORDER:-BORDER, BORDER:-BORDER])
    return copies


def degraded(faces: Tensor) -> list[Tensor]:
    """Copies as a poor camera gives them, so that a fault that two photographs share is damped."""
    height, width = faces.shape[1:]
    coarse = resized(faces, max(1, height // BLUR), max(1, width // BLUR))
    grain = faces.new_tensor(np.random.default_rng(0).normal(0, NOISE, faces.shape))
    clipped = faces.clamp(max=HIGHLIGHTS), faces.clamp(min=SHADOWS)
    return [resized(coarse, height, width), (faces + grain).relu(), *clipped]
