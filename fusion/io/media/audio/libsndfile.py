"""Decoding by libsndfile, where FFmpeg would give other samples than stored models were made from.

FFmpeg decodes Opus only at 48 kHz, and resampling does not give back what Opus itself decodes at
the recording's rate. It also orders Vorbis's channels differently, and makes noise of G.721.
The plainest WAV files come here too, since the samples are the same in a third of the time.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import soundfile

from fusion.errors import InputError
from fusion.io.media.audio.header import BLOCK_FRAMES, CUT_SHORT, Header

SIGNATURE = re.compile(
    rb"""OggS .{24} (OpusHead | \x01vorbis)
    | RIFF .{4} WAVEfmt\x20 .{4} [\x38\x40] \x00  # NMS and G.721 ADPCM
    | RIFF .{4} WAVEfmt\x20 \x10\x00{3} \x01\x00 .{12} \x10\x00  # 16-bit PCM,
      data (?!\x00{4}) .{3} [\x00-\x7d]  # whose length is neither 0 nor a placeholder
    | \.snd .{11} [\x17\x19\x1a]  # G.721 and G.723 in AU
    | FORM \x00{4} AIF  # AIFF from a pipe, which FFmpeg refuses
    """,
    re.DOTALL | re.VERBOSE,
)


def read_header(path: Path) -> Header:
    with _open(path) as file:
        return Header(file.samplerate, file.channels, file.frames / file.samplerate)


def decode(path: Path, header: Header) -> Iterator[np.ndarray]:
    frames = 0
    with _open(path) as file:
        while len(block := file.read(BLOCK_FRAMES, "float32", always_2d=True)):
            frames += len(block)
            yield block
        if frames < 0.9 * file.frames:  # Ogg's length is the time of its last page.
            raise InputError(CUT_SHORT)


@contextmanager
def _open(path: Path) -> Iterator[soundfile.SoundFile]:
    try:
        # By its descriptor, since soundfile would go by the name's suffix and refuse some names.
        with path.open("rb") as raw, soundfile.SoundFile(os.dup(raw.fileno())) as file:
            yield file
    except soundfile.LibsndfileError as error:
        raise InputError(f"it is damaged or not a recording ({error.error_string})") from None
