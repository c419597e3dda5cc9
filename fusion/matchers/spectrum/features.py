"""Frequency-filtered log mel energies with deltas and accelerations."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from fusion.frontends.levels import above_noise
from fusion.frontends.pitch import SAMPLE_RATE
from fusion.frontends.recordings import Speech, import_torchaudio
from fusion.matchers.base import split_by_owner
from fusion.tensors import block_rows, group_reduce

WINDOW = 240
FFT_SIZE = 256


def mel_energies(speech: Speech, bands: int) -> Tensor:
    """Power (frames, bands) in 30 ms Hamming windows."""
    melscale_fbanks = import_torchaudio().functional.melscale_fbanks

    frames = speech.frames(WINDOW)
    with torch.device(frames.device):
        filters = melscale_fbanks(FFT_SIZE // 2 + 1, 0, SAMPLE_RATE / 2, bands, SAMPLE_RATE)
        window = torch.hamming_window(WINDOW, periodic=False)
    both_parts = filters.repeat_interleave(2, 0)
    blocks = frames.split(block_rows(FFT_SIZE, frames))
    spectra = (torch.view_as_real(torch.fft.rfft(block * window, FFT_SIZE)) for block in blocks)
    return torch.cat([spectrum.flatten(1).square_() @ both_parts for spectrum in spectra])


def frequency_filter(log_energies: Tensor) -> Tensor:
    """F(k) = S(k + 1) − S(k − 1), with zeros beyond the ends."""
    padded = pad(log_energies, (1, 1))
    return padded[:, 2:] - padded[:, :-2]


def deltas(values: Tensor) -> Tensor:
    """The regression slope of (frames, values) over five frames."""
    padded = pad(values, (0, 0, 2, 2))
    return (padded[3:-1] - padded[1:-3]).add_(padded[4:] - padded[:-4], alpha=2).div_(10)


def with_deltas(static: Tensor, inside: Tensor | int = 1) -> Tensor:
    """Values, deltas and accelerations. Frames that are not `inside` are zero at every stage."""
    static = static * inside
    velocity = deltas(static).mul_(inside)
    return torch.cat([static, velocity, deltas(velocity)], 1)


def spectral_features(speech: Speech, bands: int, range_db: float) -> list[Tensor]:
    """Each recording's features (frames, 3 × bands), within `range_db` of its speech's peak."""
    energies = mel_energies(speech, bands)
    total = energies.sum(1)
    loudest = speech.peak(total).clamp(min=1e-30)
    clear = speech.spoken & above_noise(total, speech.floor(total), loudest)
    kept = (clear & (total > loudest * 10 ** (-range_db / 10))).nonzero()[:, 0]
    # Energies are relative to the recording's level, so that its gain changes nothing.
    level = group_reduce(total[kept].log(), speech.owner[kept], speech.count, "mean").exp()
    static = frequency_filter((energies / level[speech.owner, None] + 1e-8).log_())
    # Gaps between recordings are zero, as the ends of a lone recording would be.
    features = with_deltas(static, speech.inside[:, None]).index_select(0, kept)
    owner = speech.owner[kept]
    features -= group_reduce(features, owner, speech.count, "mean").index_select(0, owner)
    return split_by_owner(features, owner, speech.count)
