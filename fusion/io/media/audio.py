"""Recordings: WAV, FLAC, MP3, Ogg and NIST SPHERE, shorten included."""

import io
import re
from pathlib import Path

import desphere
import numpy as np
import soundfile

from fusion.errors import InputError, blaming

SUFFIXES = (".wav", ".flac", ".mp3", ".opus", ".ogg", ".sph", ".nist", ".aif", ".aiff", ".au")
MAX_HOURS = 4
RATES = (4000, 384_000)
BLOCK_FRAMES = 2**20
FAULTS = (soundfile.SoundFileError, desphere.DesphereError)
# A writer that cannot seek back leaves a huge placeholder for the length.
PLACEHOLDER_BYTES = 0x7F000000


def check_audio(path: Path, channel: int | None) -> int:
    """Refuse what the header alone shows to be wrong, and return the number of values."""
    with blaming(path, *FAULTS):
        if header := _shortened(path, channel):
            return header.sample_count * header.channel_count
        with _open(path, channel) as file:
            return file.frames * file.channels


def read_audio(path: Path, channel: int | None = None) -> tuple[np.ndarray, int]:
    """The samples (channels, samples) of one channel, numbered from 0, or of all; their rate."""
    with blaming(path, *FAULTS):
        shortened = _shortened(path, channel)
        source = io.BytesIO(desphere.transcode_bytes(path.read_bytes())) if shortened else path
        with _open(source, channel) as file:
            chosen = range(file.channels) if channel is None else [channel]
            blocks = [np.zeros((len(chosen), 0), np.float32)]
            while len(block := file.read(BLOCK_FRAMES, "float32", always_2d=True)):
                blocks.append(block.T[chosen])
            samples = np.concatenate(blocks, 1)
            # The length of an MP3 file may be an estimate.
            if samples.shape[1] < 0.9 * file.frames:
                raise InputError("the recording is cut short")
        if not np.isfinite(samples.sum()):
            raise InputError("the recording has samples that are not finite")
        return samples, file.samplerate


def _shortened(path: Path, channel: int | None) -> desphere.SphereHeader | None:
    """The header, if this is a shorten-compressed SPHERE file."""
    with path.open("rb") as file:
        head = file.read(2**14)
    if not head.startswith(b"NIST_1A"):
        return None
    header = desphere.SphereHeader.parse(head)
    _check_format(header.sample_count, header.sample_rate, header.channel_count, channel)
    if "shorten" in header.sample_coding:
        return header
    expected = header.sample_count * header.channel_count * header.sample_n_bytes
    if path.stat().st_size < header.header_size + expected:
        raise InputError("the recording is cut short")
    return None


def _open(source: Path | io.BytesIO, channel: int | None) -> soundfile.SoundFile:
    try:
        file = soundfile.SoundFile(source)
    except soundfile.LibsndfileError as error:
        raise InputError(f"it is damaged or not a recording ({error.error_string})") from None
    _check_format(file.frames, file.samplerate, file.channels, channel)
    log = file.extra_info
    sizes = re.search(r"^ *(?:data|SSND) : (\d+) \(should be (\d+)\)", log, re.MULTILINE)
    short = sizes and int(sizes[2]) + 1 < int(sizes[1]) < PLACEHOLDER_BYTES
    if short or ("lacks an end-of-stream" in log and "Junk after" in log):
        raise InputError("the recording is cut short")
    return file


def _check_format(frames: int, rate: int, channels: int, channel: int | None) -> None:
    if not RATES[0] <= rate <= RATES[1]:
        raise InputError(f"its rate of {rate} Hz is outside {RATES[0]} to {RATES[1]} Hz")
    if frames > MAX_HOURS * 3600 * rate:
        raise InputError(f"it is longer than the limit of {MAX_HOURS} hours; cut it into parts")
    if channel is not None and channel >= channels:
        raise InputError(f"channel {channel + 1} was asked for, but it has {channels}")
