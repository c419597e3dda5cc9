"""Which frames of a channel are speech."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from fusion.frontends import levels
from fusion.frontends.levels import moving_sum, widened
from fusion.frontends.pitch import HOP, WINDOW, pitch_path
from fusion.frontends.recordings import Speech
from fusion.frontends.vad import speech_probability

INTRUSION = 30.0  # 15 dB above the speech's level, which its own frames hardly ever are.
INTRUSION_FRAMES = 4  # A knock's flanks.
SOUNDING = 10**-1.5  # Within 15 dB of the level: vowels and loud consonants.
#: A stretch is speech if the detector takes this share of the sound within a second for speech,
#: and half the share of the surest stretch, which parts clear speech from the music beside it.
SPEECH_SHARE, SPEECH_FRAMES = 0.25, 100
PAUSE_FRAMES = 25  # Consonants and pauses up to this far from speech belong to it.
HELD_FRAMES = 5
NOTE_CHANGE = 0.002  # A thirtieth of a semitone in 50 ms. A voice's jitter alone is more.
MONOTONE = 0.04  # Two thirds of a semitone.
MELODY_SHARE = 0.25  # Of the voiced frames within a second. Speech has next to none.
CREST = 6.0  # The highest sample of read speech over the root of its level.


class Analysis(NamedTuple):
    """An 8 kHz channel whose speech has unit level, and values for each of its frames."""

    waveform: Tensor
    power: Tensor
    probability: Tensor
    sounding: Tensor
    spoken: Tensor
    pitch: Tensor


def analyse(waveforms: Sequence[Tensor]) -> list[Analysis]:
    """The detector needs a level, and only speech gives the true one, so it is measured twice."""
    powers = [levels.frame_power(waveform) for waveform in waveforms]
    tones = [levels.steady(power) for power in powers]
    heard = list(map(_roughly_levelled, waveforms, powers, tones))
    found = list(map(_find_speech, waveforms, powers, tones, speech_probability(heard)))
    batch = Speech([analysis.waveform for analysis in found])
    spoken = batch.joined([analysis.spoken for analysis in found])
    pitch = pitch_path(batch.frames(WINDOW), batch.samples.new_tensor(CREST), spoken)
    return list(map(_without_melodies, found, batch.split(pitch)))


def held(pitch: Tensor, tolerance: float) -> Tensor:
    """Whether the F0 just before and after each frame is within this share of its own."""
    padded = pad(pitch, (HELD_FRAMES, HELD_FRAMES))
    before, after = padded[: len(pitch)], padded[2 * HELD_FRAMES :]
    return torch.maximum((before - pitch).abs(), (after - pitch).abs()) < tolerance * pitch


def notes(pitch: Tensor) -> Tensor:
    """The frames of an instrument's notes. A monotone voice's one pitch is not among them."""
    exact = held(pitch, NOTE_CHANGE)
    usual = levels.quantile_where(pitch, exact, 0.5)
    return exact & ((pitch - usual).abs() > MONOTONE * usual)


def _without_melodies(found: Analysis, pitch: Tensor) -> Analysis:
    """The detector is slow to notice that speech has given way to a tune."""
    played, voiced = (moving_sum(mask, SPEECH_FRAMES) for mask in (notes(pitch), pitch > 0))
    spoken = found.spoken & (played <= MELODY_SHARE * voiced)
    return found._replace(spoken=spoken, pitch=pitch * spoken)


def _roughly_levelled(waveform: Tensor, power: Tensor, tones: Tensor) -> Tensor:
    live = (power > 0) & ~tones
    events = live & (power > levels.ABOVE_FLOOR * levels.noise_floor(power, live))
    level = levels.speech_level(power, events if events.sum() > PAUSE_FRAMES else live)
    gain = ~(tones | _intrusions(power, level)) * (level + 1e-20).rsqrt()
    blocks = pad(waveform, (0, len(power) * HOP - len(waveform))).view(-1, HOP)
    return (blocks * gain[:, None]).flatten()[: len(waveform)]


def _intrusions(power: Tensor, level: Tensor) -> Tensor:
    return widened(power > INTRUSION * level, INTRUSION_FRAMES)


def _find_speech(waveform: Tensor, power: Tensor, tones: Tensor, probability: Tensor) -> Analysis:
    detected = (probability > 0.5) & ~tones
    level = levels.speech_level(power, detected if detected.any() else ~tones) + 1e-20
    usable = ~(tones | _intrusions(power, level))
    # A steady noise is no sound, unless there is nothing much louder.
    floor = levels.noise_floor(power, usable & (power > 0))
    sounding = usable & (power > SOUNDING * level) & (power > torch.minimum(2 * floor, level / 2))
    sound = moving_sum(sounding, SPEECH_FRAMES).clamp(min=1)
    share = moving_sum(probability * sounding, SPEECH_FRAMES) / sound * sounding
    core = (share > (share.max() / 2).clamp(min=SPEECH_SHARE)) & widened(detected, 2 * PAUSE_FRAMES)
    spoken = widened(core, PAUSE_FRAMES) & usable
    unvoiced = torch.zeros_like(power)
    return Analysis(waveform / level.sqrt(), power / level, probability, sounding, spoken, unvoiced)
