"""Whether what was found in a channel is speech, and good enough to compare."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from fusion.frontends.activity import Analysis, held, notes
from fusion.frontends.base import Problem
from fusion.frontends.levels import FRAME_RATE, noise_floor
from fusion.frontends.pitch import HOP, SAMPLE_RATE

NO_SPEECH = Problem("no speech was found")
MUSIC = Problem("it sounds like music or tones, not speech")
UNDER_MUSIC = Problem("music is playing over the speech")
NOISY = Problem("the speech is drowned in noise")
CLIPPED = Problem("the speech is heavily clipped; record it at a lower level")
NARROW = Problem("the speech has a narrower band than a telephone's")

MIN_VOICED_FRAMES = 15  # One syllable.
#: The detector's mean probability. Music seldom reaches the first overall, or the second anywhere.
POSSIBLE, LIKELY, SURE = 0.35, 0.65, 0.75
#: Played notes waver by less than a tenth of a semitone, as a tenth of speech's frames do.
HELD_CHANGE, MAX_HELD_SHARE = 0.006, 0.3
HARMONICS, SPECTRA, SPECTRUM_WINDOW = 8, 100, 256
#: Vowels differ by about 4 dB, and 1.5 s of voicing is sure to have several.
MIN_TIMBRE_CHANGE, SEVERAL_VOWELS_FRAMES = 1.8, 150

# Beyond the limits below, two people with the same fault match in spite of the matcher's discount.
MIN_NOTE_FRAMES, MAX_NOTE_SHARE = 15, 0.025
#: The level over the pauses, 10 dB, is that of a signal-to-noise ratio of about 6 dB.
#: Short recordings may have no true pause, so they get 7 dB, and the shortest are not judged.
MAX_FLOOR_FROM_FRAMES = {250: 0.1, 150: 0.2}
MAX_CLIPPED_SHARE, NEAR_PEAK = 0.2, 0.02
MIN_BAND_HZ, BAND_DEPTH = 2000, 1e-4  # The width within 40 dB of the spectrum's top.


def problem_with_speech(found: Analysis, recorded: Tensor, rate: int) -> Problem | None:
    """`recorded` is the channel before any cleaning."""
    pitch = found.pitch * found.sounding
    if pitch.count_nonzero() < MIN_VOICED_FRAMES:
        return NO_SPEECH
    spectra, f0 = _voiced_spectra(found.waveform, pitch)
    if problem := _other_sound(found, pitch, timbre_change(spectra, f0)):
        return problem
    if int(notes(found.pitch).sum()) > max(MIN_NOTE_FRAMES, MAX_NOTE_SHARE * _count(found.pitch)):
        return UNDER_MUSIC
    floor = noise_floor(found.power, found.power > 0)
    if any(len(found.power) >= n and floor > most for n, most in MAX_FLOOR_FROM_FRAMES.items()):
        return NOISY
    if _samples_at_peak(recorded) > MAX_CLIPPED_SHARE * _count(found.sounding) * rate / FRAME_RATE:
        return CLIPPED
    return NARROW if _bandwidth(spectra) < MIN_BAND_HZ else None


def _other_sound(found: Analysis, pitch: Tensor, timbre: float) -> Problem | None:
    """The detector alone takes some sirens and synthesised tunes for speech."""
    overall = float(found.probability[found.sounding].mean())
    where_spoken = float(found.probability[found.sounding & found.spoken].mean())
    if overall < POSSIBLE and where_spoken < SURE:
        return NO_SPEECH
    voiced = _count(pitch)
    if where_spoken < LIKELY and _count(held(pitch, HELD_CHANGE)) > MAX_HELD_SHARE * voiced:
        return MUSIC
    return MUSIC if timbre < MIN_TIMBRE_CHANGE * min(1, voiced / SEVERAL_VOWELS_FRAMES) else None


def _count(values: Tensor) -> int:
    return int(values.count_nonzero())


def _voiced_spectra(waveform: Tensor, pitch: Tensor) -> tuple[Tensor, Tensor]:
    """The power spectra (frames, bins) and F0 of voiced frames from all over the recording."""
    at = pitch.nonzero()[:, 0]
    at = at[:: max(1, len(at) // SPECTRA)]
    starts = (at * HOP - SPECTRUM_WINDOW // 2).clamp(0, len(waveform) - SPECTRUM_WINDOW)
    window = torch.hann_window(SPECTRUM_WINDOW, device=waveform.device)
    spectra = torch.fft.rfft(waveform.unfold(0, SPECTRUM_WINDOW, 1)[starts] * window)
    return spectra.real.square() + spectra.imag.square(), pitch[at]


def _samples_at_peak(waveform: Tensor) -> int:
    low, high = waveform.aminmax()
    return _count((waveform - (high + low) / 2).abs_() > (1 - NEAR_PEAK) * (high - low) / 2)


def _bandwidth(spectra: Tensor) -> float:
    """In Hz. Each frame counts alike, since the weak ones have most of the high frequencies."""
    mean = (spectra / spectra.sum(1, keepdim=True)).mean(0)
    return _count(mean > BAND_DEPTH * mean.max()) * SAMPLE_RATE / SPECTRUM_WINDOW


def timbre_change(spectra: Tensor, f0: Tensor) -> float:
    """How far the harmonics' shares of a voiced frame typically are from their medians, in dB.

    Formants move across a voice's harmonics, whereas a siren or a synthesiser has the same mix at
    every pitch.
    """
    below = pad(spectra.double().cumsum(1), (1, 0))
    between = (torch.arange(HARMONICS + 1, device=f0.device) + 0.5) * f0[:, None]
    edges = (between * SPECTRUM_WINDOW / SAMPLE_RATE).round().long().clamp(max=spectra.shape[1])
    shares = below.gather(1, edges).diff(dim=1) / below[:, -1:]
    decibels = 10 * (shares + 1e-3).log10()  # Harmonics 30 dB down are lost in noise.
    return float((decibels - decibels.median(0).values).abs().mean(1).median())
