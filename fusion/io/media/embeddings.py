"""Vectors that another system computed, as .npy, .npz or Kaldi's .ark."""

import io
import math
import os
import struct
import zlib
from functools import lru_cache
from pathlib import Path
from threading import Lock
from tokenize import TokenError
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

import numpy as np
from numpy.lib import format as npy

from fusion.errors import InputError, blaming
from fusion.io.media.ark import ark_entries

SUFFIXES = (".npy", ".npz")
MAX_VALUES = 1_000_000
MAX_BYTES = 16 * MAX_VALUES + 2**16  # Of the widest numbers, and their header.
MAX_ARCHIVE_BYTES = 2**34
FAULTS = (ValueError, EOFError, BadZipFile, zlib.error, struct.error, TokenError)
OFFSET = "@"  # A key that begins with this is a place in an ark.
NAME_LENGTHS_AT = 26  # In a zip member's header, which the name, extras and content follow.
_reading = Lock()


class Archive:
    """The vectors of one file, each of which is read once."""

    def __init__(self, path: Path) -> None:
        self.vectors: dict[str, np.ndarray] = {}
        self.zip = ZipFile(path) if path.suffix.lower() == ".npz" else None
        members = self.zip.filelist if self.zip else []
        if max(path.stat().st_size, sum(m.file_size for m in members)) > MAX_ARCHIVE_BYTES:
            raise InputError(f"it is past the limit of {MAX_ARCHIVE_BYTES >> 30} GiB")
        # The other methods unpack a whole block at once, however large it is.
        if any(member.compress_type not in (ZIP_STORED, ZIP_DEFLATED) for member in members):
            raise InputError("NumPy did not pack it; save it with numpy.savez")
        self.keys = [member.filename.removesuffix(".npy") for member in members]
        if not self.zip:
            for key, offset, vector in ark_entries(path.read_bytes()):
                self.keys.append(key)
                self.vectors[key] = self.vectors[f"{OFFSET}{offset}"] = vector

    def read(self, key: str) -> np.ndarray:
        key = key or (self.keys[0] if len(self.keys) == 1 else "")
        if key not in self.vectors:
            if not self.zip:
                raise InputError(f"it has no vector at '{key}'")
            if f"{key}.npy" not in self.zip.NameToInfo:
                raise InputError(f"it has no array '{key}'; name one in the manifest's key column")
            self.vectors[key] = _parse(self._content(self.zip.getinfo(f"{key}.npy")), key)
        return self.vectors[key].astype(np.float32)

    def _content(self, member: ZipInfo) -> bytes:
        """Opening a member takes ten times as long as finding its bytes, if they are not packed."""
        assert self.zip and self.zip.fp
        with _reading:
            self.zip.fp.seek(member.header_offset + NAME_LENGTHS_AT)
            self.zip.fp.seek(sum(struct.unpack("<2H", self.zip.fp.read(4))), os.SEEK_CUR)
            data = self.zip.fp.read(min(member.compress_size, MAX_BYTES))
            if member.compress_type == ZIP_STORED and zlib.crc32(data) == member.CRC:
                return data
            with self.zip.open(member) as file:
                return file.read(MAX_BYTES)


def _archive(path: Path) -> Archive:
    return _opened(path, path.stat().st_ctime_ns)


@lru_cache(maxsize=4)
def _opened(path: Path, version: int) -> Archive:
    return Archive(path)


def archive_keys(path: Path) -> list[str]:
    with blaming(path, *FAULTS):
        return _archive(path).keys


def read_embeddings(path: Path, keys: list[str]) -> list[np.ndarray]:
    """For each key, that array of an archive or, for an empty one, the file's only array."""
    with blaming(path, *FAULTS):
        if path.suffix.lower() != ".npy":
            return list(map(_archive(path).read, keys))
        with path.open("rb") as file:
            return [_parse(file.read(MAX_BYTES), "it").astype(np.float32)] * len(keys)


def read_embedding(path: Path, key: str = "") -> np.ndarray:
    return read_embeddings(path, [key])[0]


def _parse(data: bytes, name: str) -> np.ndarray:
    start = data.find(b"\n", 10) + 1
    shape, dtype = _header(data[:start])
    size = math.prod(shape)
    if sum(length != 1 for length in shape) != 1 or dtype.kind not in "fiu":
        raise InputError(f"{name} has shape {shape}, not that of one vector")
    if size > MAX_VALUES:
        raise InputError(f"{name} has {size:,} values, past the limit of {MAX_VALUES:,}")
    if len(data) < start + size * dtype.itemsize:
        raise InputError(f"{name} is cut short")
    return np.frombuffer(data, dtype, size, start)


@lru_cache(maxsize=16)
def _header(data: bytes) -> tuple[tuple[int, ...], np.dtype]:
    """Most of the time of reading a vector, and the same for all of a system's."""
    is_first_version = npy.read_magic(file := io.BytesIO(data)) == (1, 0)
    read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, _, dtype = read(file)
    return shape, dtype
