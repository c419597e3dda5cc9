"""Other views of grey faces (n, height, width): moved a little, or as maps of their edges."""

import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad

EDGE_CELL = 4  # Pixels.
SHIFT, ZOOM, TURN = 0.04, 0.08, 7  # Of the image's size, and in degrees.
BORDER = 16  # Pixels that continue the edge, so that a moved copy has no black corners.


def edge_maps(faces: Tensor) -> Tensor:
    """How strongly each cell brightens to the right, left, bottom and top: (n, 4 × cells)."""
    x = pad(faces[:, None], (1, 1, 1, 1), mode="replicate")
    across, down = x[..., 1:-1, 2:] - x[..., 1:-1, :-2], x[..., 2:, 1:-1] - x[..., :-2, 1:-1]
    cells = [max(1, side // EDGE_CELL) for side in faces.shape[1:]]
    strengths = torch.cat([across, -across, down, -down], 1).relu()
    return interpolate(strengths, cells, mode="bilinear", antialias=True).sqrt().flatten(1)


def misaligned(faces: Tensor) -> list[Tensor]:
    """Copies that are shifted, zoomed and turned each way, as a careless crop would be."""
    from torchvision.transforms.v2.functional import InterpolationMode, affine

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
