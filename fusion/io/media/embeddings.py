"""Vectors that another system computed, as .npy or .npz."""

import io
import math
import zlib
from functools import lru_cache
from pathlib import Path
from threading import Lock
from tokenize import TokenError
from typing import IO
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

import numpy as np
from numpy.lib import format as npy

from fusion.errors import InputError, blaming

SUFFIXES = (".npy", ".npz")
MAX_VALUES = 1_000_000
MAX_BYTES = 16 * MAX_VALUES + 2**16  # Of the widest numbers, and their header.
FAULTS = (ValueError, EOFError, BadZipFile, zlib.error, TokenError)
_reading = Lock()


@lru_cache(maxsize=4)
def _archive(path: Path, version: int) -> ZipFile:
    """Kept open, since opening costs time in proportion to the number of vectors."""
    archive = ZipFile(path)
    # The other methods unpack a whole block at once, however large it is.
    if any(member.compress_type not in (ZIP_STORED, ZIP_DEFLATED) for member in archive.filelist):
        raise InputError("NumPy did not pack it; save it with numpy.savez")
    return archive


def archive_keys(path: Path) -> list[str]:
    with blaming(path, *FAULTS):
        names = _archive(path, path.stat().st_ctime_ns).namelist()
    return [name.removesuffix(".npy") for name in names]


def read_embedding(path: Path, key: str = "") -> np.ndarray:
    """One vector: the only array of a file, or the array `key` of an archive."""
    with blaming(path, *FAULTS), _reading, _open(path, key) as file:
        array = io.BytesIO(file.read(MAX_BYTES))
        is_first_version = npy.read_magic(array) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, _, dtype = read_header(array)
        name, size = key or "it", math.prod(shape)
        if sum(length != 1 for length in shape) != 1 or dtype.kind not in "fiu":
            raise InputError(f"{name} has shape {shape}, not that of one vector")
        if size > MAX_VALUES:
            raise InputError(f"{name} has {size:,} values, past the limit of {MAX_VALUES:,}")
        values = array.read(size * dtype.itemsize)
        if len(values) != size * dtype.itemsize:
            raise InputError(f"{name} is cut short")
        return np.frombuffer(values, dtype).astype(np.float32)


def _open(path: Path, key: str) -> IO[bytes]:
    if path.suffix.lower() == ".npy":
        return path.open("rb")
    archive = _archive(path, path.stat().st_ctime_ns)
    if not key and len(archive.filelist) == 1:
        return archive.open(archive.filelist[0])
    try:
        return archive.open(f"{key}.npy")
    except KeyError:
        raise InputError(
            f"it has no array '{key}'; name one in the manifest's key column"
        ) from None
