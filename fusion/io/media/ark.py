"""Kaldi's archives of vectors, binary or text."""

import re
from collections.abc import Iterator

import numpy as np

from fusion.errors import InputError

#: A vector, or a matrix of one row: its key, the floats' type, and their number.
BINARY = re.compile(rb"\s*(\S+) (\0B)([FD])(?:V |M \x04\x01\0\0\0)\x04(.{4})", re.DOTALL)
TEXT = re.compile(rb"\s*(\S+) ( *)\[\s*([^\]\n]*)\]")
END = re.compile(rb"\s*\Z")


def ark_entries(data: bytes) -> Iterator[tuple[str, int, np.ndarray]]:
    """Each key, the offset by which an scp file points to its vector, and the vector."""
    place = 0
    while not END.match(data, place):
        if entry := BINARY.match(data, place):
            dtype, count = "<f4" if entry[3] == b"F" else "<f8", int.from_bytes(entry[4], "little")
            if (place := entry.end() + count * int(dtype[-1])) > len(data):
                raise InputError(f"the vector of {entry[1].decode()} is cut short")
            vector = np.frombuffer(data, dtype, count, entry.end())
        elif entry := TEXT.match(data, place):
            vector, place = np.array(entry[3].split(), np.float32), entry.end()
        else:
            raise InputError(f"there is no vector at byte {place:,}; it may hold frames' features")
        yield entry[1].decode(), entry.start(2), vector
