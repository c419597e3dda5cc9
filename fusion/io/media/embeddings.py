"""Vectors that another system computed, as .npy or .npz."""

import zipfile
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np

from fusion.errors import InputError, blaming

SUFFIXES = (".npy", ".npz")
FAULTS = (ValueError, EOFError, zipfile.BadZipFile)
_reading = Lock()


@lru_cache(maxsize=4)
def _archive(path: Path, version: int) -> Any:
    """Kept open, since opening costs time in proportion to the number of vectors."""
    return np.load(path)


def archive_keys(path: Path) -> list[str]:
    with blaming(path, *FAULTS):
        return list(_archive(path, path.stat().st_ctime_ns))


def read_embedding(path: Path, key: str = "") -> np.ndarray:
    """One vector: the only array of a file, or the array `key` of an archive."""
    with blaming(path, *FAULTS), _reading:
        if path.suffix.lower() == ".npy":
            vector = np.load(path, mmap_mode="r")
        else:
            archive = _archive(path, path.stat().st_ctime_ns)
            if key not in archive and (key or len(archive) != 1):
                raise InputError(f"it has no array '{key}'; name one in the manifest's key column")
            vector = archive[key or next(iter(archive))]
        if vector.squeeze().ndim != 1 or vector.dtype.kind not in "fiu":
            raise InputError(f"{key or 'it'} has shape {vector.shape}, not that of one vector")
        return np.array(vector, np.float32).ravel()
