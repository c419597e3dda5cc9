"""The plainest WAV files take a shorter way than FFmpeg, to the same samples."""

import os

import numpy as np
import pytest
import soundfile

from fusion.io.media.audio import ffmpeg, read_audio

#: The place of a field of the header, and what a careless writer leaves there.
QUIRKS = {
    "none": (0, b"RIFF"),
    "no total length": (4, bytes(4)),
    "the header's length as the total": (4, (36).to_bytes(4, "little")),
    "a placeholder as the total": (4, b"\xff" * 4),
    "no byte rate": (28, bytes(4)),
    "no length": (40, bytes(4)),
    "a placeholder as the length": (40, b"\xff" * 4),
    "too short a length": (40, (20_000).to_bytes(4, "little")),
}


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize("quirk", QUIRKS)
def test_the_samples_are_ffmpegs(quirk, channels, tmp_path):
    signal = np.random.default_rng(0).uniform(-1, 1, (70_000, channels))
    soundfile.write(path := tmp_path / "plain.wav", signal, 8000)
    place, value = QUIRKS[quirk]
    data = path.read_bytes()
    path.write_bytes(data[:place] + value + data[place + 4 :])
    expected = np.concatenate(list(ffmpeg.decode(path, ffmpeg.read_header(path))))
    samples, rate = read_audio(path)
    assert rate == 8000 and np.array_equal(samples.T, expected)


@pytest.mark.parametrize("name", [b"misnamed.raw", b"latin-\xe9.wav"])
def test_the_name_does_not_matter(name, tmp_path):
    soundfile.write(path := tmp_path / "plain.wav", np.ones(800) / 2, 8000)
    assert read_audio(path.rename(tmp_path / os.fsdecode(name)))[0].mean() == 0.5
