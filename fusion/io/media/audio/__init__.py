"""Recordings, known by their content. FFmpeg decodes all that libsndfile does no better."""

import math
from pathlib import Path
from types import ModuleType

import numpy as np

from fusion.errors import InputError, blaming
from fusion.io.media.audio import ffmpeg, libsndfile, ulaw_shorten
from fusion.io.media.audio.header import CUT_SHORT, Header, check_length
from fusion.io.media.audio.truncation import is_cut_short

SUFFIXES = (
    *(".wav", ".flac", ".mp3", ".opus", ".ogg", ".oga", ".sph", ".nist", ".aif", ".aiff", ".au"),
    *(".m4a", ".aac", ".mp4", ".3gp", ".amr", ".webm", ".weba", ".caf", ".wma", ".mka"),
)


def has_sound(path: Path) -> bool:
    with blaming(path):
        return _decoder(path).read_header(path) is not None


def check_audio(path: Path, channel: int | None, most_seconds: float = math.inf) -> int:
    """Refuse what can be seen to be wrong without decoding, and estimate its number of values."""
    header = _checked_header(path, channel)
    with blaming(path):
        seconds = ffmpeg.measure(path) if header.seconds is None else header.seconds
        return round(min(seconds, most_seconds) * header.rate) * header.channels


def read_audio(
    path: Path, channel: int | None = None, most_seconds: float = math.inf
) -> tuple[np.ndarray, int]:
    """The samples (channels, samples) of one channel, numbered from 0, or of all; their rate."""
    header = _checked_header(path, channel)
    with blaming(path):
        chosen = range(header.channels) if channel is None else [channel]
        blocks, frames = [np.zeros((len(chosen), 0), np.float32)], 0
        for block in _decoder(path).decode(path, header):
            frames += len(block)
            check_length(frames / header.rate)
            blocks.append(block.T[chosen])
            if frames >= most_seconds * header.rate:
                break
        samples = np.concatenate(blocks, 1)
        if not np.isfinite(samples.sum()):
            raise InputError("the recording has samples that are not finite")
        return samples, header.rate


def _checked_header(path: Path, channel: int | None) -> Header:
    with blaming(path):
        if is_cut_short(path):
            raise InputError(CUT_SHORT)
        if header := _decoder(path).read_header(path):
            header.check(channel)
            return header
    raise InputError(f"{path}: it has no audio stream")


def _decoder(path: Path) -> ModuleType:
    """A module with `read_header`, and `decode`, which yields blocks (frames, channels)."""
    with path.open("rb") as file:
        head = file.read(2**12)
    special = (module for module in (libsndfile, ulaw_shorten) if module.SIGNATURE.match(head))
    return next(special, ffmpeg)
