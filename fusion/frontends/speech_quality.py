"""Whether what was found in a channel is speech, and good enough to compare."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from fusion.frontends.activity import Analysis
from fusion.frontends.base import Problem
from fusion.frontends.levels import FRAME_RATE
from fusion.frontends.pitch import HOP, SAMPLE_RATE

NO_SPEECH = Problem("no speech was found")
MUSIC = Problem("it sounds like music or tones, not speech")

MIN_VOICED_FRAMES = 15  # One syllable.
#: The detector's mean probability. Music scores up to LIKELY in places, and seldom POSSIBLE overall.
POSSIBLE, LIKELY, SURE = 0.3, 0.6, 0.75
#: A note keeps its pitch to an eighth of a semitone for 80 ms. Speech does so in a tenth of its frames.
HELD_CHANGE, HELD_FRAMES, MAX_HELD_SHARE = 0.008, 8, 0.35
HARMONICS, TIMBRE_FRAMES, TIMBRE_WINDOW = 8, 100, 256
#: In dB. Vowels differ by about 4, and a recording needs 1.5 s of voicing to be sure to have several.
MIN_TIMBRE_CHANGE, SEVERAL_VOWELS_FRAMES = 1.8, 150


def problem_with_speech(found: Analysis, recorded: Tensor) -> Problem | None:
    voiced = (found.pitch > 0) & found.sounding
    count = int(voiced.sum())
    if count < MIN_VOICED_FRAMES:
        return NO_SPEECH
    overall = float(found.probability[found.sounding].mean())
    where_spoken = float(found.probability[found.sounding & found.spoken].mean())
    if overall < POSSIBLE and where_spoken < SURE:
        return NO_SPEECH
    if where_spoken < LIKELY and held_frames(found.pitch * voiced) > MAX_HELD_SHARE * count:
        return MUSIC
    expected = MIN_TIMBRE_CHANGE * min(1, count / SEVERAL_VOWELS_FRAMES)
    if timbre_change(found.waveform, found.pitch * voiced) < expected:
        return MUSIC
    return None


def held_frames(pitch: Tensor) -> int:
    earlier, later = pitch[:-HELD_FRAMES], pitch[HELD_FRAMES:]
    return int(((later - earlier).abs() < HELD_CHANGE * earlier).sum())


def timbre_change(waveform: Tensor, pitch: Tensor) -> float:
    """How far the harmonics' shares of a voiced frame typically are from their medians, in dB.

    Formants move across a voice's harmonics, whereas a siren or a synthesiser has the same mix at
    every pitch.
    """
    at = pitch.nonzero()[:, 0]
    at = at[:: max(1, len(at) // TIMBRE_FRAMES)]
    starts = (at * HOP - TIMBRE_WINDOW // 2).clamp(0, len(waveform) - TIMBRE_WINDOW)
    window = torch.hann_window(TIMBRE_WINDOW, device=waveform.device)
    spectra = torch.fft.rfft(waveform.unfold(0, TIMBRE_WINDOW, 1)[starts] * window)
    below = pad((spectra.real.square() + spectra.imag.square()).double().cumsum(1), (1, 0))
    between = (torch.arange(HARMONICS + 1, device=at.device) + 0.5) * pitch[at, None]
    edges = (between * TIMBRE_WINDOW / SAMPLE_RATE).round().long().clamp(max=spectra.shape[1])
    shares = below.gather(1, edges).diff(dim=1) / below[:, -1:]
    decibels = 10 * (shares + 1e-3).log10()  # Harmonics 30 dB down are lost in noise.
    return float((decibels - decibels.median(0).values).abs().mean(1).median())
