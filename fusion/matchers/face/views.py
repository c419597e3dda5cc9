"""Other views of grey faces (n, height, width): moved a little, or as maps of their edges."""

import math

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, interpolate, pad

EDGE_CELL = 4  # Pixels.
SHIFT, ZOOM, TURN = 0.08, 0.08, 0.12  # Of half the image, of its size, and in radians.


def edge_maps(faces: Tensor) -> Tensor:
    """How strongly each cell brightens to the right, left, bottom and top: (n, 4 × cells)."""
    x = pad(faces[:, None], (1, 1, 1, 1), mode="replicate")
    across, down = x[..., 1:-1, 2:] - x[..., 1:-1, :-2], x[..., 2:, 1:-1] - x[..., :-2, 1:-1]
    cells = [max(1, side // EDGE_CELL) for side in faces.shape[1:]]
    strengths = torch.cat([across, -across, down, -down], 1).relu()
    return interpolate(strengths, cells, mode="bilinear", antialias=True).sqrt().flatten(1)


def misaligned(faces: Tensor) -> list[Tensor]:
    """Copies that are shifted, zoomed and turned each way, as a careless crop would be."""
    aspect, copies = faces.shape[1] / faces.shape[2], []
    for way in (1, -1):
        cos, sin = math.cos(TURN), way * math.sin(TURN)
        for move in (
            [[1, 0, way * SHIFT], [0, 1, 0]],
            [[1, 0, 0], [0, 1, way * SHIFT]],
            [[1 + way * ZOOM, 0, 0], [0, 1 + way * ZOOM, 0]],
            [[cos, -sin * aspect, 0], [sin / aspect, cos, 0]],
        ):
            grid = affine_grid(faces.new_tensor([move]), [1, *faces.shape], align_corners=False)
            copies.append(
                grid_sample(faces[None], grid, padding_mode="border", align_corners=False)[0]
            )
    return copies
