"""Operations on images (channels, height, width). A point is the complex number x + iy."""

import math

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, grid_sample, interpolate

LUMA = (0.299, 0.587, 0.114)  # ITU-R BT.601, as in JPEG.
HALF_LEVEL = 0.5 / 255
LIGHT_CELLS = 6  # What varies more slowly than this across a face is light, not features.
SHADOW = 0.05  # Of the mean level. Darker places are not brightened, since they hold only noise.


def grey(image: Tensor) -> Tensor:
    return image[0] if len(image) == 1 else image.movedim(0, -1) @ image.new_tensor(LUMA)


def resized(image: Tensor, height: int, width: int) -> Tensor:
    return interpolate(image[None], (height, width), mode="bilinear", antialias=True)[0]


def evenly_lit(image: Tensor, side: int) -> Tensor:
    """A grey square (1, side, side), divided by the light that seems to fall on each place."""
    levels = resized(grey(image)[None], side, side)
    levels = levels - levels.min()
    levels = levels + SHADOW * levels.mean() + 1e-6
    return levels / resized(resized(levels, LIGHT_CELLS, LIGHT_CELLS), side, side)


def similarity(source: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """The factor (a turn and a zoom) and shift for which factor × source + shift ≈ target."""
    centred = source - source.mean()
    factor = (centred.conj() * target).sum() / centred.abs().square().sum()
    return factor, target.mean() - factor * source.mean()


def aligned(image: Tensor, points: Tensor, places: Tensor, height: int, width: int) -> Tensor:
    """A view (channels, height, width) in which the image's `points` lie nearest to `places`.

    Beyond its edges the image is continued by its outermost pixels.
    """
    factor, shift = similarity(places, points)
    fine = math.ceil(factor.abs())  # Samples to a pixel's side, enough to miss none of the image.
    x, y = ((torch.arange(n * fine, device=image.device) + 0.5) / fine for n in (width, height))
    grid = torch.view_as_real(factor * x + (factor * 1j * y + shift)[:, None])
    grid = grid * image.new_tensor([2 / image.shape[2], 2 / image.shape[1]]) - 1
    view = grid_sample(image[None], grid[None], padding_mode="border", align_corners=False)
    return avg_pool2d(view, fine)[0]


def without_padding(image: Tensor) -> Tensor:
    """Less its outer rows and columns that are plain or repeat the next one."""
    for _ in range(2):
        ends = image[:, :2], image[:, -2:].flip(1)
        if any(_top_padding(end) for end in ends):  # Most photographs need no closer look.
            image = image[:, _top_padding(image) :]
            image = image[:, : image.shape[1] - _top_padding(image.flip(1))]
        image = image.mT
    return image


def _top_padding(image: Tensor) -> int:
    plain = (image.amax(2) - image.amin(2)).amax(0) < HALF_LEVEL
    repeated = image.diff(dim=1).abs().amax((0, 2)) < HALF_LEVEL
    return int((plain[:-1] | repeated).cumprod(0).sum())
