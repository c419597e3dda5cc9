"""SPHERE files of shorten-compressed µ-law, as Switchboard's are. Only desphere decodes them."""

import io
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fusion.errors import blaming
from fusion.io.media.audio import ffmpeg
from fusion.io.media.audio.header import Header

SIGNATURE = re.compile(rb"NIST_1A.*\nsample_coding -s\d+ (mu-|u)law,embedded-shorten", re.DOTALL)
MAX_HEADER_BYTES = 2**14


def read_header(path: Path) -> Header:
    import desphere

    with blaming(path, desphere.DesphereError), path.open("rb") as file:
        stated = desphere.SphereHeader.parse(_without_comments(file.read(MAX_HEADER_BYTES)))
    seconds = stated.sample_count / stated.sample_rate
    return Header(stated.sample_rate, stated.channel_count, seconds)


def decode(path: Path, header: Header) -> Iterator[np.ndarray]:
    import desphere

    with blaming(path, desphere.DesphereError):
        wav = desphere.transcode_bytes(_without_comments(path.read_bytes()))
    return ffmpeg.decode_file(io.BytesIO(wav), header)


def _without_comments(sphere: bytes) -> bytes:
    """desphere refuses them. They become spaces, so that the samples stay in their place."""
    fields, end, rest = sphere.partition(b"\nend_head")
    return re.sub(rb"(?m)^;.*", lambda comment: b" " * len(comment[0]), fields) + end + rest
