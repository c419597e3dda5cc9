"""What the usual networks take, made from the front ends' speech and faces."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from fusion.frontends.face import FIVE_POINT_SIDE
from fusion.frontends.levels import FRAME_RATE
from fusion.frontends.recordings import Speech, import_torchaudio

#: A network's input, with the batch first and None for a size that may vary.
Shape = tuple[int | None, ...]

SAMPLE_RATE, MEL_BINS = 16_000, 80
SPEECH_LEVEL = 0.05  # The root mean square: 26 dB under full scale, as is usual for speech.
LONGEST_SECONDS = 60  # Taken at once, which bounds a network's memory.


class Input(NamedTuple):
    """`shape` is one sample's. Any time in it comes first, with `rate` steps a second."""

    make: Callable[[Tensor], Tensor]
    shape: Shape
    rate: int = 0

    def fits(self, shape: Shape) -> bool:
        sizes = zip(self.shape, shape[1:], strict=False)
        agree = all(None in (ours, theirs) or ours == theirs for ours, theirs in sizes)
        return agree and len(shape) == len(self.shape) + 1


def speech_alone(speech: Speech) -> list[Tensor]:
    """Each recording at one level, and without the stretches that the front end silenced: digital
    silence would dominate the mean of a logarithmic spectrum."""
    kept = []
    for waveform, spoken in zip(speech.waveforms, speech.split(speech.spoken), strict=True):
        samples = waveform[spoken.repeat_interleave(speech.hop)[: len(waveform)]]
        kept.append(samples * (SPEECH_LEVEL / samples.square().mean().sqrt()))
    return kept


def wespeaker_filter_bank(waveform: Tensor) -> Tensor:
    """Kaldi's log energies (frames, 80) of 16-bit samples, less their mean over time."""
    with torch.device("cpu"):  # It makes its filters on the default device, and then moves them.
        fbank = import_torchaudio().compliance.kaldi.fbank
        energies = fbank(32768 * waveform[None], num_mel_bins=MEL_BINS, window_type="hamming")
    return energies - energies.mean(0)


def windows(sample: Tensor, length: int | None, rate: int) -> Tensor:
    """Stretches (windows, length, ...) that cover a recording.

    Those of a network's fixed `length` overlap by about half, and a short recording is repeated to
    fill one. Otherwise they are as few as `LONGEST_SECONDS` allows.
    """
    if length is None:
        count = math.ceil(len(sample) / (LONGEST_SECONDS * rate))
        return sample[: len(sample) // count * count].unflatten(0, (count, -1))
    spare = max(0, len(sample) - length)
    count = 1 + math.ceil(2 * spare / length)
    starts = torch.linspace(0, spare, count, dtype=torch.float64, device=sample.device).long()
    return sample[(starts[:, None] + torch.arange(length, device=sample.device)) % len(sample)]


VOICE_INPUTS = {
    "waveform": Input(lambda waveform: waveform, (None,), SAMPLE_RATE),
    "wespeaker": Input(wespeaker_filter_bank, (None, MEL_BINS), FRAME_RATE),
}
#: Both take red, green and blue in that order: their own code swaps OpenCV's channels.
FACE_INPUTS = {
    "arcface": Input(lambda face: 2 * face - 1, (3, FIVE_POINT_SIDE, FIVE_POINT_SIDE)),
    "sface": Input(lambda face: 255 * face, (3, FIVE_POINT_SIDE, FIVE_POINT_SIDE)),
}
