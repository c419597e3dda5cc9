"""Training recordings as they would be in noise, in a room, on a telephone or over music.

Two recordings with the same fault resemble each other whoever speaks, and only a cohort with such
faults can tell how much of a score is due to that. The faults are applied to band energies, which
are recovered from the features, so nothing is decoded again.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn.functional import pad

from fusion.frontends.levels import FLOOR_QUANTILE
from fusion.frontends.pitch import SAMPLE_RATE
from fusion.matchers.spectrum.features import frequency_filter, with_deltas

#: The features have lost their mean, so a typical one is put back: 17 dB from the lowest band to
#: the highest, give or take. Like all levels here that are not in dB, it is a natural logarithm.
TILT, TILT_VARIETY = 4.0, 0.5
NOISE_DB, MELODY_DB = (8, 22), (3, 15)  # Signal-to-noise ratios.
DECAY_FRAMES, TAIL_FRAMES = (2, 8), 40  # Reverberation times of about 0.3 to 1.1 s.
NOTE_FRAMES, LOWEST_NOTE_HZ, HARMONICS = (15, 50), (100, 400), (2, 10)
LEAKAGE = 1e-4  # Of a tone into every band, through the Hamming window's side lobes.

Fault = Callable[[Tensor, Generator], Tensor]


def degraded(features: Tensor, number: int) -> Tensor:
    """Features (frames, 3 × bands) with a fault whose kind and strength `number` chooses."""
    random, bands = np.random.default_rng(number), features.shape[1] // 3
    static = features[:, :bands]
    filtering = frequency_filter(torch.eye(bands, dtype=static.dtype, device=static.device))
    mean = _curve(static, random, -TILT, TILT_VARIETY)
    energies = (static @ torch.linalg.pinv(filtering) + mean).exp()
    energies = FAULTS[number % len(FAULTS)](energies / energies.sum(1).mean(), random)
    total = energies.sum(1)
    # As in real recordings, the frames that hold little but the background are left out.
    kept = total >= total.quantile(FLOOR_QUANTILE)
    features = with_deltas(frequency_filter((energies + 1e-8).log()))[kept]
    return features - features.mean(0)


def _noise(energies: Tensor, random: Generator) -> Tensor:
    """Steady, and of any colour from brown to white."""
    colour = _curve(energies, random, random.uniform(-3, 2), 0.4).exp()
    return _mixed(energies, colour * _flutter(energies, random), random.uniform(*NOISE_DB))


def _babble(energies: Tensor, random: Generator) -> Tensor:
    """The recording backwards, and flattened as a sum of several voices is."""
    colour = _normal(energies, random, energies.shape[1]).mul(0.7).exp()
    voices = energies.flip(0) ** random.uniform(0.2, 0.8) * colour
    return _mixed(energies, voices, random.uniform(*NOISE_DB))


def _melody(energies: Tensor, random: Generator) -> Tensor:
    """Notes within an octave, of one timbre, that each swell and fade."""
    (frames, bands), length = energies.shape, int(random.integers(*NOTE_FRAMES))
    pitches = random.uniform(*LOWEST_NOTE_HZ) * 2 ** random.random(frames // length + 1)
    harmonics = np.arange(1, random.integers(*HARMONICS))
    centres = _mel(pitches[:, None] * harmonics) / _mel(SAMPLE_RATE / 2) * (bands + 1) - 1
    filtered = (1 - np.abs(centres[..., None] - np.arange(bands))).clip(LEAKAGE)
    notes = harmonics ** -random.uniform(1, 4) @ filtered
    envelope = np.hanning(length + 2)[1:-1, None] ** random.uniform(0, 2)
    melody = torch.from_numpy((notes[:, None] * envelope).reshape(-1, bands)[:frames])
    return _mixed(energies, melody.to(energies), random.uniform(*MELODY_DB))


def _mel(hertz: np.ndarray | float) -> np.ndarray:
    return np.log1p(np.asarray(hertz) / 700)


def _room(energies: Tensor, random: Generator) -> Tensor:
    age = torch.arange(TAIL_FRAMES, 0, -1, dtype=energies.dtype, device=energies.device)
    decay = (-age / random.uniform(*DECAY_FRAMES)).softmax(0)
    tail = pad(energies, (0, 0, TAIL_FRAMES, 0)).unfold(0, TAIL_FRAMES, 1)[:-1] @ decay
    return energies + random.uniform(0.3, 2) * tail * _flutter(energies, random)


def _narrow_band(energies: Tensor, random: Generator) -> Tensor:
    """Beyond a cut-off, a band holds what leaks from the last one passed and from all the rest."""
    bands = energies.shape[1]
    lowest = int(bands * random.uniform(0.1, 0.25))  # 150 to 400 Hz.
    highest = min(int(bands * random.uniform(0.6, 1.15)), bands - 1)  # From 1.6 kHz.
    band = torch.arange(bands, device=energies.device)
    nearest = band.clamp(lowest, highest)
    beyond = ((band - nearest).abs() / 2).clamp(max=1).to(energies)
    logs, total = energies.log(), energies.sum(1, keepdim=True).log()
    leaked = logs[:, nearest].lerp(total, 0.6 * beyond) + _flutter(energies, random).log() / 2
    return logs.lerp(leaked, beyond).exp()


def _clipping(energies: Tensor, random: Generator) -> Tensor:
    """Loud frames are held down, and some of what they lose is spread over the spectrum."""
    total = energies.sum(1, keepdim=True)
    passed = (total.quantile(random.uniform(0.3, 0.8)) / total).clamp(max=1)
    spread = _curve(energies, random, -TILT / 2, 0).softmax(0) * _flutter(energies, random)
    return passed * (energies + random.uniform(0.03, 0.2) * (1 - passed) * total * spread)


FAULTS: tuple[Fault, ...] = (_noise, _room, _narrow_band, _clipping, _babble, _melody)


def _mixed(energies: Tensor, other: Tensor, decibels: float) -> Tensor:
    return energies + other / other.sum(1).mean() * 10 ** (-decibels / 10)


def _normal(like: Tensor, random: Generator, *shape: int) -> Tensor:
    return torch.from_numpy(random.normal(size=shape)).to(like)


def _curve(like: Tensor, random: Generator, rise: float, variety: float) -> Tensor:
    """A smooth random log spectrum (bands,)."""
    knots = np.linspace(0, 1, 5)
    heights = rise * knots + variety * random.normal(size=len(knots))
    return torch.from_numpy(np.interp(np.linspace(0, 1, like.shape[1]), knots, heights)).to(like)


def _flutter(energies: Tensor, random: Generator) -> Tensor:
    """How a noise's energy varies: alike in overlapping frames and bands, less in wide bands."""
    (frames, bands), in_time, in_frequency = energies.shape, 0.55, 0.35
    z = _normal(energies, random, frames + 2, bands + 1)
    z = z[1:-1] + in_time * (z[2:] + z[:-2])
    z = z[:, 1:] + in_frequency * z[:, :-1]
    deviation = math.sqrt((1 + 2 * in_time**2) * (1 + in_frequency**2))
    return (z / deviation * (0.8 + _curve(energies, random, -0.4, 0))).exp()
