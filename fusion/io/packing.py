"""A table's bytes, out of any compression or archive, and the limits on their size."""

import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import fsspec

from fusion.errors import InputError

MAX_ROWS, MAX_CELLS, MAX_BYTES = 100_000_000, 1_500_000_000, 8 * 2**30
CHUNK_BYTES = 2**22
SURE_BYTES = 2**28  # From this much of a file, the size of the rest can be foreseen.
FAULTS = (EOFError, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, zlib.error)
ENCRYPTED = 1  # Among the flags of a zip's member.
TAR = re.compile(r".*\.(tar(\.\w+)?|tgz|tbz2|txz)")
NO_TABLE = re.compile(r"(?i)(.*/)?(\..*|(readme|licen[cs]e)[^/]*|.*\.(md|pdf|png|html))")


class Unpacked(NamedTuple):
    """`name` has the suffix of the content. `raw` is the file on disk."""

    name: str
    content: IO[bytes]
    raw: IO[bytes]
    other_members: int


@contextmanager
def unpacked(path: Path) -> Iterator[Unpacked]:
    with ExitStack() as stack:
        raw: IO[bytes] = stack.enter_context(path.open("rb"))
        content = raw
        name, members = path.name, [path.name]
        if name.lower().endswith(".zip"):
            archive = stack.enter_context(zipfile.ZipFile(raw))
            members = [member.filename for member in archive.infolist() if not member.is_dir()]
            name = _only_table(members)
            content = _open_member(archive, name)
        elif TAR.fullmatch(name.lower()):
            tar = stack.enter_context(tarfile.open(fileobj=raw))
            members = []
            for member in tar:
                check_size(0, 0, member.offset_data + member.size)
                if member.isfile():
                    members.append(member.name)
            name = _only_table(members)
            content = tar.extractfile(name) or raw
        if compression := fsspec.utils.infer_compression(name.lower()):
            content = fsspec.compression.compr[compression](content, mode="rb")
            name = name.rpartition(".")[0]
        yield Unpacked(name.lower(), content, raw, len(members) - 1)


def _open_member(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    if archive.getinfo(name).flag_bits & ENCRYPTED:
        raise InputError("it is encrypted; unpack it first")
    try:
        return archive.open(name)
    except NotImplementedError:  # Such as Deflate64, which Windows uses for large files.
        raise InputError("its kind of compression is not supported; unpack it first") from None


def _only_table(members: list[str]) -> str:
    tables = [name for name in members if not NO_TABLE.fullmatch(name)]
    if len(tables) != 1:
        listed = f" ({', '.join(tables[:5])}{', …' * (len(tables) > 5)})" if tables else ""
        raise InputError(f"it holds {len(tables)} tables{listed}; unpack it and give their paths")
    return tables[0]


def check_size(rows: float, width: int, size: float = 0) -> None:
    for found, limit, unit in (
        (rows, MAX_ROWS, "rows"),
        (rows * width, MAX_CELLS, "cells"),
        (size, MAX_BYTES, "bytes of text"),
    ):
        if found > limit:
            raise InputError(f"it is past the limit of {limit:,} {unit}")


def foresee_size(path: Path, width: int) -> None:
    """Count lines, which is far cheaper than parsing them, until the size is beyond doubt."""
    with unpacked(path) as file:
        rows = size = 0
        while chunk := file.content.read(CHUNK_BYTES):
            rows, size = rows + chunk.count(b"\n"), size + len(chunk)
            check_size(rows, width, size)
            whole = path.stat().st_size / file.raw.tell()
            if size >= SURE_BYTES:  # Reading ahead can only make the whole seem smaller.
                check_size(rows * whole / 1.25, width, size * whole / 1.25)
            share = max(rows / MAX_ROWS, rows * width / MAX_CELLS, size / MAX_BYTES)
            if file.raw.tell() >= CHUNK_BYTES and whole * share < 0.5:
                return
