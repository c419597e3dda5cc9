"""A batch of recordings laid end to end, so that one operation serves them all."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from fusion.errors import InputError
from fusion.frontends.pitch import HOP, SAMPLE_RATE, WINDOW, pitch_path
from fusion.tensors import group_reduce, owners_of

GAP_FRAMES = 4
MIN_VOICED_FRAMES = 10
MIN_VOICED_SHARE = 0.01


@lru_cache(maxsize=8)
def _resampler(rate: int, device: torch.device, dtype: torch.dtype) -> nn.Module:
    from torchaudio.transforms import Resample

    return Resample(rate, SAMPLE_RATE, lowpass_filter_width=16).to(device, dtype)


def at_working_rate(waveform: Tensor, rate: int) -> Tensor:
    # The resampler's filter grows with the rate over its common divisor with ours.
    waveform, rate = waveform.float(), 25 * round(rate / 25)
    if rate == SAMPLE_RATE or not waveform.shape[-1]:
        return waveform
    # CUDA would convolve float32 in TF32, which keeps three digits.
    dtype = torch.float64 if waveform.is_cuda else torch.float32
    with torch.device("cpu"):  # The resampler computes its lengths in tensors.
        return _resampler(rate, waveform.device, dtype)(waveform.to(dtype)).float()


class Speech:
    """8 kHz recordings with silence between them. Frame i of a recording is centred on i × 10 ms.

    `words` holds each recording's word times (words, 2) in seconds, or None where unknown.
    """

    def __init__(
        self, waveforms: Sequence[Tensor], words: Sequence[Tensor | None] | None = None
    ) -> None:
        self.count, self.words = len(waveforms), words or [None] * len(waveforms)
        self.lengths = [len(waveform) // HOP + 1 for waveform in waveforms]
        slots = [length + GAP_FRAMES for length in self.lengths]
        self.starts = [0, *accumulate(slots)][:-1]
        self.samples = torch.cat([
            pad(waveform - waveform.mean(), (0, slot * HOP - len(waveform)))
            for waveform, slot in zip(waveforms, slots, strict=True)
        ])  # fmt: skip
        device = self.samples.device
        self.owner = owners_of(slots, device)
        ends = torch.tensor([self.starts, self.lengths], device=device).sum(0)
        self.inside = torch.arange(len(self.owner), device=device) < ends[self.owner]

    def frames(self, width: int) -> Tensor:
        """A view (frames, width) of the samples around each frame's centre."""
        return pad(self.samples, (width // 2, width // 2)).unfold(0, width, HOP)[: len(self.owner)]

    def per_recording(self, values: Tensor, how: str) -> Tensor:
        """For each frame, the reduction of `values` over the frame's recording."""
        return group_reduce(values, self.owner, self.count, how)[self.owner]

    @cached_property
    def pitch(self) -> Tensor:
        """F0 in Hz for each frame, 0 where unvoiced."""
        peaks = self.samples.view(-1, HOP).abs().amax(1)
        return pitch_path(self.frames(WINDOW), self.per_recording(peaks, "amax"), self.inside)

    @cached_property
    def spoken(self) -> Tensor:
        """Whether each frame belongs to a recording that is voiced enough to be speech."""
        voiced = self.per_recording((self.pitch > 0).long(), "sum")
        least = MIN_VOICED_SHARE * self.per_recording(self.inside.long(), "sum")
        return self.inside & (voiced >= least.clamp(min=MIN_VOICED_FRAMES))


def track_pitch(waveform: Any, sample_rate: int) -> Tensor:
    """F0 in Hz of waveforms (..., samples): frame i is at i × 10 ms, and 0 means unvoiced."""
    if not isinstance(waveform, Tensor):
        waveform = torch.as_tensor(waveform, device="cpu")
    if not waveform.numel() or not waveform.isfinite().all():
        raise InputError("the waveform must have samples, all of them finite")
    rows = at_working_rate(waveform.detach().reshape(-1, waveform.shape[-1]), sample_rate)
    pitch = Speech(rows.unbind()).pitch.view(len(rows), -1)[:, :-GAP_FRAMES]
    return pitch.reshape(*waveform.shape[:-1], -1)
