"""Photographs, known by their content, and upright."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from fusion.errors import InputError, blaming

SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".pgm", ".ppm", ".bmp", ".tif", ".tiff", ".webp"),
    *(".jpe", ".mpo", ".pnm", ".gif", ".avif", ".jp2", ".j2k", ".heic", ".heif", ".hif"),
)
#: Not all that Pillow knows: for some, such as EPS, it would run another program.
FORMATS = ("JPEG", "PNG", "PPM", "BMP", "TIFF", "WEBP", "GIF", "AVIF", "JPEG2000")
HEIC_SIGNATURE = re.compile(rb".{4}ftyp(hei[cxms]|hev[cxms]|m[is]f1(?!.*avi[fs]))", re.DOTALL)
MAX_MEGAPIXELS = 120
TOO_LARGE = f"it is larger than the limit of {MAX_MEGAPIXELS} megapixels"
#: Larger images are reduced to about this shorter side, at which a face of a twentieth of it still
#: has the detail that the matchers use.
WORKING_SIDE = 720
WORKING_PIXELS = 4 * WORKING_SIDE**2  # About the most that are left.
FAULTS = (ValueError, SyntaxError, EOFError, RuntimeError)
#: By EXIF orientation. Pillow's own function also rewrites the other tags, and fails on odd ones.
TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def check_image(path: Path) -> int:
    """Refuse what can be seen to be wrong without decoding, and estimate its number of values."""
    with blaming(path, *FAULTS), _open(path) as image:
        image.verify()
        return len(image.getbands()) * min(image.width * image.height, WORKING_PIXELS)


def check_pixels(count: int) -> None:
    if count > MAX_MEGAPIXELS * 1e6:
        raise InputError(TOO_LARGE)


def read_image(path: Path) -> np.ndarray:
    """Levels (channels, height, width) from 0 to 1: RGB, or one channel if the file is grey."""
    with blaming(path, *FAULTS), _open(path) as file:
        file.draft(None, (WORKING_SIDE, WORKING_SIDE))
        return levels_of(file)


def levels_of(image: Image.Image) -> np.ndarray:
    check_pixels(image.width * image.height)
    image = _upright(image)
    white = 65535 if image.mode.startswith("I") else 1 if image.mode == "F" else 255
    if image.has_transparency_data and white == 255:
        backdrop = Image.new("RGBA", image.size, "gray")
        image = Image.alpha_composite(backdrop, image.convert("RGBA"))
    image = image.convert("F" if white != 255 or image.mode == "L" else "RGB")
    pixels = np.asarray(image.reduce(max(1, min(image.size) // WORKING_SIDE)))
    return np.atleast_3d(pixels).transpose(2, 0, 1) / np.float32(white)


def _upright(image: Image.Image) -> Image.Image:
    image.load()  # This turns a TIFF, and takes its orientation away.
    turn = TO_UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return image if turn is None else image.transpose(turn)


def _formats(head: bytes) -> tuple[str, ...]:
    if not HEIC_SIGNATURE.match(head):
        return FORMATS
    try:
        from pillow_heif import register_heif_opener
    except ImportError:
        raise InputError(
            "HEIC photographs need one more package: pip install pillow-heif"
        ) from None
    register_heif_opener()
    return ("HEIF",)


@contextmanager
def _open(path: Path) -> Iterator[Image.Image]:
    """Given a name instead of an open file, Pillow up to 13.0 scrambles a TIFF that is turned."""
    with path.open("rb") as file:
        try:
            image = Image.open(file, formats=_formats(file.read(64)))
        except Image.DecompressionBombError:
            raise InputError(TOO_LARGE) from None
        except UnidentifiedImageError:
            raise InputError("it is damaged or not an image") from None
        check_pixels(image.width * image.height)
        yield image
