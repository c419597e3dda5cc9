"""A recording, and the batch of them that the voice matchers get."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from importlib import import_module
from itertools import accumulate
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from fusion.errors import InputError
from fusion.frontends.base import Wants
from fusion.frontends.levels import FRAME_RATE, PEAK_OVER_LEVEL, noise_floor, speech_level
from fusion.frontends.pitch import HOP, SAMPLE_RATE, WINDOW, pitch_path
from fusion.tensors import as_tensor, group_reduce, owners_of

GAP_FRAMES = 4
MIN_VOICED_FRAMES, MIN_VOICED_SHARE = 10, 0.01


class Activity(NamedTuple):
    """For each frame, whether it is speech, and its F0 in Hz (0 where unvoiced or not speech).

    `noise` is the power of the pauses over that of the speech.
    """

    spoken: Tensor
    pitch: Tensor
    noise: Tensor


class Recording(NamedTuple):
    """`waveform` is (channels, samples), `words` (words, 2) in seconds, and `seconds` crops it.

    `activity` is what the front end found, so that no matcher has to find it again.
    """

    waveform: Tensor
    rate: int
    words: Tensor | None = None
    seconds: float | None = None
    activity: Activity | None = None


def as_speech(samples: Sequence[Recording], wants: Wants) -> "Speech":
    waveforms = [resample(s.waveform[0], s.rate, wants.sample_rate) for s in samples]
    activity = [sample.activity for sample in samples if sample.activity is not None]
    return Speech(waveforms, [sample.words for sample in samples], wants.sample_rate, activity)


def import_torchaudio() -> ModuleType:
    """It is imported on use, so that score files never need it."""
    try:
        return import_module("torchaudio")
    except (ImportError, OSError, RuntimeError):
        raise InputError(
            f"torchaudio is missing or was not built for torch {torch.__version__}; "
            "install both from one index: pip install --force-reinstall torch torchaudio"
        ) from None


@lru_cache(maxsize=8)
def _resampler(rate: int, wanted: int, device: torch.device, dtype: torch.dtype) -> nn.Module:
    resampler = import_torchaudio().transforms.Resample(rate, wanted, lowpass_filter_width=16)
    return resampler.to(device, dtype)


def resample(waveform: Tensor, rate: int, wanted: int) -> Tensor:
    # The resampler's filter grows with the rates over their common divisor.
    waveform, rate = waveform.float(), 25 * round(rate / 25)
    if rate == wanted:
        return waveform
    # CUDA would convolve float32 in TF32, which keeps three digits.
    dtype = torch.float64 if waveform.is_cuda else torch.float32
    with torch.device("cpu"):  # The resampler computes its lengths in tensors.
        return _resampler(rate, wanted, waveform.device, dtype)(waveform.to(dtype)).float()


class Speech:
    """Recordings laid end to end with silence between them, so that one operation serves them all.

    Frame i of a recording is centred on i × 10 ms. `words` holds each recording's word times, or
    None where they are unknown. Without the front end's `activity`, as for models of format 1, all
    of a recording that has some voicing counts as speech.
    """

    def __init__(
        self,
        waveforms: Sequence[Tensor],
        words: Sequence[Tensor | None] | None = None,
        rate: int = SAMPLE_RATE,
        activity: Sequence[Activity] = (),
    ) -> None:
        if rate % FRAME_RATE:
            raise InputError(f"a matcher's sample rate must be a multiple of 100 Hz, not {rate}")
        self.waveforms, self.rate, self.hop = waveforms, rate, rate // FRAME_RATE
        self.count, self.words = len(waveforms), words or [None] * len(waveforms)
        self.activity = activity
        self.lengths = [len(waveform) // self.hop + 1 for waveform in waveforms]
        slots = [length + GAP_FRAMES for length in self.lengths]
        self.starts = [0, *accumulate(slots)][:-1]
        self.samples = torch.cat([
            pad(waveform - waveform.mean(), (0, slot * self.hop - len(waveform)))
            for waveform, slot in zip(waveforms, slots, strict=True)
        ])  # fmt: skip
        device = self.samples.device
        self.owner = owners_of(slots, device)
        ends = torch.tensor([self.starts, self.lengths], device=device).sum(0)
        self.inside = torch.arange(len(self.owner), device=device) < ends[self.owner]

    def frames(self, width: int) -> Tensor:
        """A view (frames, width) of the samples around each frame's centre."""
        return _frames(self.samples, width, self.hop)

    def per_recording(self, values: Tensor, how: str) -> Tensor:
        """For each frame, the reduction of `values` over the frame's recording."""
        return group_reduce(values, self.owner, self.count, how)[self.owner]

    def split(self, values: Tensor) -> list[Tensor]:
        """Each recording's part of the frames' values."""
        return [values[at : at + n] for at, n in zip(self.starts, self.lengths, strict=True)]

    def joined(self, parts: Sequence[Tensor]) -> Tensor:
        # Resampling may have changed a length by one frame.
        pairs = zip(parts, self.lengths, strict=True)
        return torch.cat([pad(part[:n], (0, n + GAP_FRAMES - len(part[:n]))) for part, n in pairs])

    def peak(self, power: Tensor) -> Tensor:
        """For each frame, the power of its recording's loudest speech, which no one frame sets."""
        if not self.activity:
            return self.per_recording(power, "amax")
        pairs = zip(self.split(power), self.split(self.pitch > 0), strict=True)
        levels = torch.stack([speech_level(part, voiced) for part, voiced in pairs])
        return PEAK_OVER_LEVEL * levels[self.owner]

    def floor(self, power: Tensor) -> Tensor:
        """For each frame, the power of its recording's pauses, or 0 if they were not found."""
        if not self.activity:
            return torch.zeros_like(power)
        pairs = zip(self.split(power), self.split(self.spoken), strict=True)
        return torch.stack([noise_floor(part, spoken) for part, spoken in pairs])[self.owner]

    @cached_property
    def pitch(self) -> Tensor:
        """F0 in Hz for each frame, 0 where unvoiced."""
        if self.activity:
            return self.joined([found.pitch for found in self.activity])
        samples = resample(self.samples, self.rate, SAMPLE_RATE)
        peak = self.per_recording(samples.view(-1, HOP).abs().amax(1), "amax")
        return pitch_path(_frames(samples, WINDOW, HOP), peak, self.inside)

    @cached_property
    def spoken(self) -> Tensor:
        """Whether each frame belongs to speech, short pauses included."""
        if self.activity:
            return self.joined([found.spoken for found in self.activity])
        voiced = self.per_recording((self.pitch > 0).long(), "sum")
        least = MIN_VOICED_SHARE * self.per_recording(self.inside.long(), "sum")
        return self.inside & (voiced >= least.clamp(min=MIN_VOICED_FRAMES))


def _frames(samples: Tensor, width: int, hop: int) -> Tensor:
    return pad(samples, (width // 2, width // 2)).unfold(0, width, hop)[: len(samples) // hop]


def track_pitch(waveform: Any, sample_rate: int) -> Tensor:
    """F0 in Hz of waveforms (..., samples): frame i is at i × 10 ms, and 0 means unvoiced."""
    waveform = as_tensor(waveform).detach()
    if not waveform.numel() or not waveform.isfinite().all():
        raise InputError("the waveform must have samples, all of them finite")
    rows = resample(waveform.reshape(-1, waveform.shape[-1]), sample_rate, SAMPLE_RATE)
    pitch = Speech(rows.unbind()).pitch.view(len(rows), -1)[:, :-GAP_FRAMES]
    return pitch.reshape(*waveform.shape[:-1], -1)
