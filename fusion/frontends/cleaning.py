"""Taking from one channel what was added to the sound: padding, an offset, hum and whistles."""

import torch
from torch import Tensor
from torch.nn.functional import interpolate, max_pool1d, pad

#: The offset is the median of the means of nine such blocks. It follows a step and ignores a knock.
OFFSET_SECONDS, OFFSET_BLOCKS = 0.05, 9
#: Windows of a quarter of a second resolve the harmonics of mains hum, and fit into pauses.
LINE_SECONDS, LINE_WINDOWS, LEAST_WINDOWS = 0.256, 12, 3
LINE_REACH = 10  # A bin's neighbours on either side, about 40 Hz.
LINE_PROMINENCE = 20.0  # Over the neighbours' median. Noise does not reach 13 dB.
LINE_STEADINESS = 2.0  # A voice's harmonics come and go by much more than these 3 dB.
#: One line and all together, over the typical window's power. Fainter ones disturb nothing.
FAINT_LINE, FAINT_HUM = 1e-4, 3e-3
RINGING_SECONDS = 0.06  # Of the notches, at both ends.


def without_padding(waveform: Tensor) -> tuple[Tensor, int]:
    """The samples between the constant runs at both ends, and where they start."""
    if len(waveform) < 2:
        return waveform, 0
    start, trailing = _constant_run(waveform, False), _constant_run(waveform, True)
    return waveform[start : max(start, len(waveform) - trailing)], start


def _constant_run(waveform: Tensor, from_end: bool) -> int:
    size = 1024
    while True:
        part = waveform[-size:].flip(0) if from_end else waveform[:size]
        differs = part != part[0]
        if differs.any():
            run = int(differs.byte().argmax())
            # One sample of zero is indistinguishable from padding, and any other is sound.
            return run if run > 1 or part[0] == 0 else 0
        if size >= len(waveform):
            return len(waveform)
        size *= 16


def without_offset(waveform: Tensor, rate: int) -> Tensor:
    size, reach = round(OFFSET_SECONDS * rate), OFFSET_BLOCKS // 2
    count = len(waveform) // size
    if count <= reach:
        return waveform - waveform.mean()
    blocks = waveform[: count * size].view(count, size)
    means = pad(blocks.mean(1)[None], (reach, reach), "reflect")[0]
    offsets = means.unfold(0, OFFSET_BLOCKS, 1).median(1).values
    rest = waveform[count * size :] - offsets[-1]
    return torch.cat([(blocks - offsets[:, None]).flatten(), rest])


def spectral_lines(waveform: Tensor, rate: int) -> Tensor:
    """For equal steps from 0 Hz to half the rate, whether a tone sounds there throughout."""
    size = 2 * round(LINE_SECONDS * rate / 2)
    if len(waveform) < LEAST_WINDOWS * size:
        return waveform.new_zeros(1, dtype=torch.bool)
    windows = waveform.unfold(0, size, (len(waveform) - size) // (LINE_WINDOWS - 1))
    spectra = torch.fft.rfft(windows * torch.hann_window(size, device=waveform.device))
    power = spectra.real.square() + spectra.imag.square()
    total = power.sum(1).median()
    # Few bins are loud in all windows but one, which may lie in a dropout.
    at = ((power > FAINT_LINE * total).sum(0) >= LINE_WINDOWS - 1).nonzero()[:, 0]
    ranked = power[:, at].sort(0).values
    lasting, typical = ranked[1], ranked[LINE_WINDOWS * 2 // 3]
    at, lasting = (values[typical < LINE_STEADINESS * lasting] for values in (at, lasting))
    offsets = torch.arange(-LINE_REACH, LINE_REACH + 1, device=at.device)
    around = power[:, (at[:, None] + offsets).abs().clamp(max=size // 2)].kthvalue(2, 0).values
    prominent = lasting > LINE_PROMINENCE * around.median(1).values
    lines = torch.zeros_like(power[0], dtype=torch.bool)
    lines[at] = prominent & (lasting[prominent].sum() > FAINT_HUM * total)
    return lines


def without_lines(waveform: Tensor, rate: int) -> Tensor:
    """Notch out hum and other tones that last through the recording."""
    lines = spectral_lines(waveform, rate)
    if not lines.any():
        return waveform
    passed = 1 - max_pool1d(lines.float()[None], 3, 1, 1)
    size = 1 << (len(waveform) - 1).bit_length()
    gain = interpolate(passed[None], size // 2 + 1, mode="linear", align_corners=True)[0, 0]
    # The filter takes a tone that fades in and out for a tone, but an abrupt end for a click.
    length = round(RINGING_SECONDS * rate)
    fade = torch.hann_window(2 * length, device=waveform.device)
    faded = waveform.clone()
    faded[:length] *= fade[:length]
    faded[-length:] *= fade[length:]
    filtered = torch.fft.irfft(torch.fft.rfft(faded, size) * gain, size)[: len(waveform)]
    filtered[:length] = filtered[-length:] = 0
    return filtered
