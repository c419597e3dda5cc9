"""The front end of the voice matchers, and the batch of recordings that it gives them."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from fusion.errors import InputError
from fusion.frontends.base import FrontEnd, Wants
from fusion.frontends.pitch import HOP, SAMPLE_RATE, WINDOW, pitch_path
from fusion.tensors import as_tensor, group_reduce, owners_of

FRAME_RATE = 100
GAP_FRAMES = 4
MIN_VOICED_FRAMES, MIN_VOICED_SHARE = 10, 0.01
ONSET = 0.1  # A cropped probe begins where the signal first reaches this share of its peak.


class Recording(NamedTuple):
    """`waveform` is (channels, samples), `words` (words, 2) in seconds, and `seconds` crops it."""

    waveform: Tensor
    rate: int
    words: Tensor | None = None
    seconds: float | None = None


class SpeechFrontEnd(FrontEnd, name="speech_front_end"):
    def forward(self, samples: Sequence[Recording]) -> list[Any]:
        return [cropped(s._replace(waveform=s.waveform.mean(0, keepdim=True))) for s in samples]

    def batch(self, samples: Sequence[Recording], wants: Wants) -> "Speech":
        return as_speech(samples, wants)


def as_speech(samples: Sequence[Recording], wants: Wants) -> "Speech":
    waveforms = [resample(s.waveform[0], s.rate, wants.sample_rate) for s in samples]
    return Speech(waveforms, [sample.words for sample in samples], wants.sample_rate)


def cropped(sample: Recording) -> Recording:
    """Of one channel, the `seconds` from the first sound."""
    waveform, rate, words, seconds = sample
    waveform = waveform[0] if waveform.numel() else waveform.new_zeros(rate // FRAME_RATE)
    if seconds is not None:
        start = int((waveform.abs() >= ONSET * waveform.abs().max()).byte().argmax())
        waveform = waveform[start : start + max(1, round(seconds * rate))]
        words = None if words is None else words - start / rate
    return Recording(waveform[None], rate, words)


@lru_cache(maxsize=8)
def _resampler(rate: int, wanted: int, device: torch.device, dtype: torch.dtype) -> nn.Module:
    from torchaudio.transforms import Resample

    return Resample(rate, wanted, lowpass_filter_width=16).to(device, dtype)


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
    None where they are unknown.
    """

    def __init__(
        self,
        waveforms: Sequence[Tensor],
        words: Sequence[Tensor | None] | None = None,
        rate: int = SAMPLE_RATE,
    ) -> None:
        if rate % FRAME_RATE:
            raise InputError(f"a matcher's sample rate must be a multiple of 100 Hz, not {rate}")
        self.waveforms, self.rate, self.hop = waveforms, rate, rate // FRAME_RATE
        self.count, self.words = len(waveforms), words or [None] * len(waveforms)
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

    @cached_property
    def pitch(self) -> Tensor:
        """F0 in Hz for each frame, 0 where unvoiced."""
        samples = resample(self.samples, self.rate, SAMPLE_RATE)
        peak = self.per_recording(samples.view(-1, HOP).abs().amax(1), "amax")
        return pitch_path(_frames(samples, WINDOW, HOP), peak, self.inside)

    @cached_property
    def spoken(self) -> Tensor:
        """Whether each frame belongs to a recording that is voiced enough to be speech."""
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
