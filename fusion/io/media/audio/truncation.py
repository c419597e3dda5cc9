"""WAV and Ogg files that end too early, which the decoders would take for shorter recordings."""

import os
from pathlib import Path
from typing import IO

from fusion.io.media.audio.header import falls_short

OGG_PAGE_START, OGG_HEADER_BYTES, MAX_OGG_PAGE_BYTES = b"OggS\0", 27, 65_307


def is_cut_short(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(12)
        if head.startswith(b"RIFF") and head.endswith(b"WAVE"):
            return falls_short(path, _end_of_wav_samples(file))
        return head.startswith(OGG_PAGE_START) and _ends_within_an_ogg_page(file)


def _end_of_wav_samples(file: IO[bytes]) -> int:
    while (chunk := file.read(8)).strip(b"\0"):
        size = int.from_bytes(chunk[4:], "little")
        if chunk.startswith(b"data"):
            return file.tell() + size
        file.seek(size + size % 2, os.SEEK_CUR)
    return 0


def _ends_within_an_ogg_page(file: IO[bytes]) -> bool:
    """Ogg states no length. A page's header ends with a count of segments; their sizes follow."""
    file.seek(max(0, file.seek(0, os.SEEK_END) - MAX_OGG_PAGE_BYTES))
    _, found, rest = file.read().rpartition(OGG_PAGE_START)
    if len(page := found + rest) < OGG_HEADER_BYTES:
        return True
    segments, body = page[OGG_HEADER_BYTES - 1], page[OGG_HEADER_BYTES:]
    return bool(found) and len(body) < segments + sum(body[:segments])
