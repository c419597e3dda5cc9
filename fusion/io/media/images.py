"""Photographs, upright."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from fusion.errors import InputError, blaming

SUFFIXES = (".jpg", ".jpeg", ".png", ".pgm", ".ppm", ".bmp", ".tif", ".tiff", ".webp")
MAX_MEGAPIXELS = 120
#: Larger images are reduced to about this shorter side, at which a face of a twentieth of it still
#: has the detail that the matchers use.
WORKING_SIDE = 720
FAULTS = (ValueError, SyntaxError)

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def check_image(path: Path) -> None:
    """Refuse what can be seen to be wrong without decoding."""
    with blaming(path, *FAULTS), _open(path) as image:
        image.verify()


def read_image(path: Path) -> np.ndarray:
    """Levels (channels, height, width) from 0 to 1: RGB, or one channel if the file is grey."""
    with blaming(path, *FAULTS), _open(path) as file:
        file.draft(None, (WORKING_SIDE, WORKING_SIDE))
        image = ImageOps.exif_transpose(file)
        white = 65535 if image.mode.startswith("I") else 1 if image.mode == "F" else 255
        if image.has_transparency_data and white == 255:
            backdrop = Image.new("RGBA", image.size, "gray")
            image = Image.alpha_composite(backdrop, image.convert("RGBA"))
        image = image.convert("F" if white != 255 or image.mode == "L" else "RGB")
        pixels = np.asarray(image.reduce(max(1, min(image.size) // WORKING_SIDE)))
        return np.atleast_3d(pixels).transpose(2, 0, 1) / np.float32(white)


def _open(path: Path) -> Image.Image:
    too_large = InputError(f"it is larger than the limit of {MAX_MEGAPIXELS} megapixels")
    try:
        image = Image.open(path, formats=("JPEG", "PNG", "PPM", "BMP", "TIFF", "WEBP"))
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        raise InputError("it is damaged or not an image") from None
    if image.width * image.height > MAX_MEGAPIXELS * 1e6:
        image.close()
        raise too_large
    return image
