"""Pitch by windowed autocorrelation and a best path through its peaks (Boersma's method)."""

import math
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import pad

from fusion.tensors import block_rows

SAMPLE_RATE = 8000
HOP = 80
FLOOR_HZ, CEILING_HZ = 75, 600
WINDOW = 3 * SAMPLE_RATE // FLOOR_HZ
FFT_SIZE = 512
CANDIDATES = 5
LAG_STEP = 0.5  # Samples. Whole-sample lags miss the narrow peaks of high voices.
SILENCE, VOICING = 0.03, 0.45
OCTAVE_COST, JUMP_COST, SWITCH_COST = 0.01, 0.35, 0.14
IMPOSSIBLE = -100.0


@lru_cache
def _analysis(device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """The window, the lags, and the matrix from a power spectrum to the autocorrelation there."""
    first, last = SAMPLE_RATE // CEILING_HZ, math.ceil(SAMPLE_RATE / FLOOR_HZ)
    lags = torch.arange(first - LAG_STEP, last + 2 * LAG_STEP, LAG_STEP, device=device)
    window = torch.hann_window(WINDOW + 2, periodic=False, device=device)[1:-1]
    bins = torch.arange(FFT_SIZE // 2 + 1, device=device)
    cosines = torch.cos(2 * math.pi / FFT_SIZE * bins[:, None] * pad(lags, (1, 0)))
    cosines[[0, -1]] /= 2
    of_window = torch.fft.rfft(window, FFT_SIZE).abs().square() @ cosines
    return window, lags, cosines / of_window


def candidates(frames: Tensor) -> tuple[Tensor, Tensor]:
    """The frequency and strength (frames, CANDIDATES) of the best autocorrelation peaks."""
    window, lags, to_correlation = _analysis(frames.device)
    spectrum = torch.fft.rfft((frames - frames.mean(1, keepdim=True)).mul_(window), FFT_SIZE)
    correlation = spectrum.real.square().addcmul_(spectrum.imag, spectrum.imag) @ to_correlation
    r = correlation[:, 1:] / correlation[:, :1].clamp(min=1e-30)
    # sign() makes a float mask of the local maxima, which is far cheaper than a boolean one.
    is_peak = (r[:, 1:-1] - torch.maximum(r[:, :-2], r[:, 2:])).sign_().add_(1).clamp_(max=1)
    bonus = OCTAVE_COST * torch.log2(lags[-1] / lags[1:-1])
    best, at = (r[:, 1:-1] + bonus).mul_(is_peak).topk(CANDIDATES, sorted=False)
    before, peak, after = (r.gather(1, at + shift) for shift in range(3))
    offset = ((after - before) / (4 * peak - 2 * (before + after)).clamp(min=1e-9)).clamp(-1, 1)
    frequency = SAMPLE_RATE / (lags[at + 1] + LAG_STEP * offset)
    height = peak + (after - before) * offset / 4
    strength = torch.minimum(height, 1 / height) - OCTAVE_COST * torch.log2(CEILING_HZ / frequency)
    valid = (best > VOICING / 2) & (frequency >= FLOOR_HZ - 1) & (frequency <= CEILING_HZ)
    return frequency, strength.masked_fill(~valid, IMPOSSIBLE)


def best_path(gain: Tensor) -> Tensor:
    """The states (steps + 1,) from state 0 back to state 0 with the most gain (from, to, steps).

    This is Viterbi's result without a loop over time: neighbouring steps are merged in pairs
    until one is left, and the states in between are then filled in from the top down.
    """
    states, _, steps = gain.shape
    if steps == 1:
        return torch.zeros(2, dtype=torch.long, device=gain.device)
    if steps % 2:
        stay = torch.eye(states, dtype=gain.dtype, device=gain.device).log()
        gain = torch.cat([gain, stay[:, :, None]], 2)
    first, second = gain[:, :, 0::2].contiguous(), gain[:, :, 1::2].contiguous()
    merged = first[:, 0, None] + second[0]
    for via in range(1, states):
        torch.maximum(merged, first[:, via, None] + second[via], out=merged)
    outer = best_path(merged.sub_(merged[0, 0].clone()))
    at = torch.arange(len(outer) - 1, device=gain.device)
    middle = (first[outer[:-1], :, at] + second[:, outer[1:], at].T).argmax(1)
    return pad(torch.stack([outer[:-1], middle], 1).flatten(), (0, 1))[: steps + 1]


def pitch_path(frames: Tensor, recording_peak: Tensor, inside: Tensor) -> Tensor:
    """F0 for frames (frames, WINDOW). Frames that are not `inside` a recording are unvoiced."""
    period = WINDOW // 3
    blocks = frames[:, period:-period].split(block_rows(period, frames))
    level = torch.cat([(b - b.mean(1, keepdim=True)).abs_().amax(1) for b in blocks])
    level = level / recording_peak.clamp(min=1e-10)
    unvoiced = VOICING + (2 - level / (SILENCE / (1 + VOICING))).relu()
    # Below this level no periodicity can outweigh silence, so the analysis is skipped.
    audible = (inside & (unvoiced < 1 + 2 * SWITCH_COST)).nonzero()[:, 0]
    if not len(audible):
        return torch.zeros_like(level)
    found = [candidates(frames[rows]) for rows in audible.split(block_rows(FFT_SIZE, frames))]
    frequency = pad(torch.cat([f for f, _ in found]), (1, 0), value=1.0)
    strength = torch.cat([unvoiced[audible, None], torch.cat([s for _, s in found])], 1)

    # One surely unvoiced frame stands for each skipped stretch, and for both ends.
    slot = (audible.diff(prepend=audible[:1] - 1).clamp(max=2)).cumsum(0)
    octaves = frames.new_zeros(CANDIDATES + 1, int(slot[-1]) + 2)
    gains = torch.full_like(octaves, IMPOSSIBLE)
    gains[0] = 0
    octaves[:, slot], gains[:, slot] = frequency.log2().T, strength.T
    cost = (octaves[:, None, :-1] - octaves[None, :, 1:]).abs_().mul_(JUMP_COST)
    cost[0, 1:] = cost[1:, 0] = SWITCH_COST
    state = best_path(gains[None, :, 1:] - cost)[slot]
    chosen = frequency.gather(1, state[:, None])[:, 0] * (state > 0)
    return torch.zeros_like(level).index_copy_(0, audible, chosen)
