"""Decoding by FFmpeg, through PyAV."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import av
import numpy as np
from av.container import InputContainer

from fusion.errors import InputError
from fusion.io.media.audio.header import (
    BLOCK_FRAMES,
    CUT_SHORT,
    PLACEHOLDER_BYTES,
    Header,
    check_length,
    falls_short,
)

FORMATS = "wav,w64,aiff,au,caf,nistsphere,flac,mp3,aac,ogg,amr,asf,mov,matroska,avi,mpeg,mpegts"
#: No playlists and no protocols, so that a file cannot make FFmpeg open another, or an address.
ONE_FILE_ONLY = {"format_whitelist": FORMATS, "protocol_whitelist": "none"}
#: Or FFmpeg searches the start of every WAV file for a hidden codec, which is most of its time.
QUICK_START = {"max_probe_packets": "1"}
#: FFmpeg may guess their length from the bit rate of their first frames.
GUESSED_FORMATS = ("mp3", "aac", "amr")
#: Their header tells how large the whole file is. A guess never exceeds the size that it has.
SIZED_FORMATS = ("aiff", "au", "nistsphere", "mp3")
#: By this much a whole recording may fall short of its header: rounding, or a codec's padding.
SLACK_SECONDS = 0.1


@contextmanager
def open_container(file: IO[bytes]) -> Iterator[InputContainer]:
    """`file` is open already, since FFmpeg would take some names for addresses."""
    try:
        with av.open(file, "r", container_options=ONE_FILE_ONLY | QUICK_START) as container:
            yield container
    except av.FFmpegError:
        raise InputError("it is damaged or not a recording") from None


def read_header(path: Path) -> Header | None:
    """That of the first audio stream, if there is one."""
    with path.open("rb") as file, open_container(file) as container:
        if not container.streams.audio:
            return None
        track = container.streams.audio[0]
        if not (codec := track.codec_context) or not codec.sample_rate or not codec.channels:
            raise InputError("its sound is damaged, or of a kind that cannot be decoded")
        kind, seconds = container.format.name, _stated_seconds(container, track)
        stated_size = seconds * (codec.bit_rate or 0) / 8
        if kind in SIZED_FORMATS and falls_short(path, stated_size):
            raise InputError(CUT_SHORT)
        is_guess = kind in GUESSED_FORMATS or stated_size >= PLACEHOLDER_BYTES
        return Header(codec.sample_rate, codec.channels, None if is_guess else seconds or None)


def measure(path: Path) -> float:
    """The length in seconds, from the packets, which are not decoded."""
    with path.open("rb") as file, open_container(file) as container:
        track = container.streams.audio[0]
        ticks = sum(packet.duration or 0 for packet in container.demux(track))
        check_length(seconds := float(ticks * (track.time_base or 0)))
    return seconds


def decode(path: Path, header: Header) -> Iterator[np.ndarray]:
    with path.open("rb") as file:
        yield from decode_file(file, header)


def decode_file(file: IO[bytes], header: Header) -> Iterator[np.ndarray]:
    to_floats = av.AudioResampler("flt", frame_size=BLOCK_FRAMES)
    with open_container(file) as container:
        for frame in _frames(container, header):
            for block in to_floats.resample(frame):
                yield block.to_ndarray().reshape(-1, header.channels)


def _frames(container: InputContainer, header: Header) -> Iterator[av.AudioFrame | None]:
    """Every frame, and then None, which flushes a converter."""
    track, sound_end, video_end = container.streams.audio[0], 0.0, 0.0
    for packet in container.demux(track, *container.streams.video):
        if packet.stream is not track:
            ticks = (packet.pts or packet.dts or 0) + (packet.duration or 0)
            video_end = max(video_end, float(ticks * packet.time_base))
            continue
        for frame in _decoded(track, packet):
            if (frame.sample_rate, frame.layout.nb_channels) != (header.rate, header.channels):
                raise InputError("its rate or its channels change midway; save it again as WAV")
            # A browser leaves gaps in the times while its microphone is muted.
            sound_end = max(sound_end, frame.time or 0) + frame.samples / header.rate
            yield frame
    if max(sound_end, video_end) + SLACK_SECONDS < (header.seconds or 0):
        raise InputError(CUT_SHORT)
    yield None


def _decoded(track: av.AudioStream, packet: av.Packet) -> list[av.AudioFrame]:
    try:
        return track.decode(packet)
    except av.InvalidDataError:
        if track.container.format.name == "mp3":  # Tags may lie between and after its frames.
            return []
        raise InputError("the recording is damaged or cut short") from None


def _stated_seconds(container: InputContainer, track: av.AudioStream) -> float:
    """Zero if none is stated. WebM states only the length of its longest track."""
    if track.duration and track.time_base:
        return float(track.duration * track.time_base)
    return (container.duration or 0) / av.time_base
