"""The loudness of 10 ms frames, measured so that no short sound decides it."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from fusion.frontends.pitch import HOP, SAMPLE_RATE

FRAME_RATE = SAMPLE_RATE // HOP
LEVEL_QUANTILE = 0.8  # Among the stressed vowels, yet a fifth of the frames may be anything.
PEAK_OVER_LEVEL = 5.0  # The loudest frame of read speech is typically 7 dB above that.
FLOOR_QUANTILE = 0.1  # Fluent speech spends about this share of its time in pauses and stops.
ABOVE_FLOOR = 4.0  # 6 dB, which the frames of a steady noise do not reach.
ABOVE_NOISE = 3.0  # 5 dB: the speech is then twice as strong as the noise.
SURELY_SPEECH = 0.05  # Of the peak. A recording without pauses has speech for its floor.
#: No voice holds its power to 0.1 dB a frame for a tenth of a second, and no noise does.
STEADY_CHANGE, STEADY_FRAMES = 0.023, 11


def frame_power(waveform: Tensor) -> Tensor:
    """The mean square of 8 kHz samples in a tapered 40 ms around each frame's centre."""
    frames = len(waveform) // HOP + 1
    blocks = pad(waveform, (2 * HOP, (frames + 1) * HOP - len(waveform))).view(-1, HOP)
    power = torch.linalg.vector_norm(blocks, dim=1).square() / HOP
    return (power[:-3] + 3 * (power[1:-2] + power[2:-1]) + power[3:]) / 8


def quantile_where(values: Tensor, chosen: Tensor, share: float) -> Tensor:
    """The nearest-rank quantile of the chosen values, or 0 if there are none."""
    values = values[chosen]
    if not len(values):
        return values.new_zeros(())
    return values.kthvalue(1 + round(share * (len(values) - 1))).values


def speech_level(power: Tensor, chosen: Tensor) -> Tensor:
    return quantile_where(power, chosen, LEVEL_QUANTILE)


def noise_floor(power: Tensor, chosen: Tensor) -> Tensor:
    return quantile_where(power, chosen, FLOOR_QUANTILE)


def above_noise(power: Tensor, floor: Tensor, peak: Tensor | float) -> Tensor:
    """Whether a frame says more of the speaker than of the background."""
    return (power > ABOVE_NOISE * floor) | (power > SURELY_SPEECH * peak)


def moving_sum(values: Tensor, reach: int) -> Tensor:
    """The sum over each frame and `reach` frames on either side."""
    total = pad(values, (reach + 1, reach)).cumsum(0, dtype=torch.float64)
    return total[2 * reach + 1 :] - total[: len(values)]


def widened(mask: Tensor, reach: int) -> Tensor:
    return moving_sum(mask, reach) > 0


def steady(power: Tensor) -> Tensor:
    """The frames of beeps and other tones of constant power, with their onsets and ends."""
    held = power.diff(prepend=power[:1]).abs() < STEADY_CHANGE * power
    reach = STEADY_FRAMES // 2
    return widened(moving_sum(held, reach) == STEADY_FRAMES, reach + 4)
