"""The front end of the voice matchers: it finds the speech in a recording, or says why not."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor
from torch.nn.functional import interpolate

from fusion.frontends.activity import Analysis, analyse
from fusion.frontends.base import FrontEnd, Measures, Problem, Wants
from fusion.frontends.cleaning import without_lines, without_offset, without_padding
from fusion.frontends.levels import (
    FRAME_RATE,
    PEAK_OVER_LEVEL,
    above_noise,
    moving_sum,
    noise_floor,
)
from fusion.frontends.pitch import SAMPLE_RATE
from fusion.frontends.recordings import (
    Activity,
    Recording,
    Speech,
    as_speech,
    resample,
)
from fusion.frontends.speech_quality import NO_SPEECH, problem_with_speech

#: An excerpt begins this long before the first vowel, and so after any breath.
CONSONANT_FRAMES = 10
LOG_SECONDS, SNR_DB = "log_seconds", "snr_db"
HARMLESS_NOISE = 1e-4  # The ratio levels off at 40 dB, beyond which no matcher gains.


class Channel(NamedTuple):
    """A channel that has speech: its cleaned samples, which begin at sample `start` of the file."""

    waveform: Tensor
    start: int
    analysis: Analysis


class SpeechFrontEnd(FrontEnd, name="speech_front_end"):
    """It learns nothing, so what it refuses does not depend on what a model was trained on."""

    measures = LOG_SECONDS, SNR_DB
    prefers_host = True

    def forward(self, samples: Sequence[Recording]) -> list[Any]:
        found = best_channels(samples)
        # An excerpt is judged on its own, as a recording of that length would be.
        excerpts = {
            i: _excerpt(sample, channel, sample.seconds)
            for i, (sample, channel) in enumerate(zip(samples, found, strict=True))
            if sample.seconds is not None and isinstance(channel, Channel)
        }
        again = dict(zip(excerpts, best_channels(list(excerpts.values())), strict=True))
        results = []
        for i, sample in enumerate(samples):
            sample, channel = excerpts.get(i, sample), again.get(i, found[i])
            results.append(channel if isinstance(channel, Problem) else _speech(sample, channel))
        return results

    def measure(self, sample: Recording) -> Measures:
        assert sample.activity is not None
        seconds = int(sample.activity.spoken.sum()) / FRAME_RATE
        noise = float(sample.activity.noise) + HARMLESS_NOISE
        return {LOG_SECONDS: math.log(seconds), SNR_DB: -10 * math.log10(noise)}

    def batch(self, samples: Sequence[Recording], wants: Wants) -> Speech:
        return as_speech(samples, wants)


def best_channels(samples: Sequence[Recording]) -> list[Channel | Problem]:
    """Each recording's channel with the most speech. A mix could cancel, or add a bad channel."""
    sources, cleaned, narrow = [], [], []
    for i, sample in enumerate(samples):
        for channel in sample.waveform:
            raw, start = without_padding(channel.float())
            if len(raw) >= sample.rate // FRAME_RATE:
                waveform = without_lines(without_offset(raw, sample.rate), sample.rate)
                sources.append((i, raw, start))
                cleaned.append(waveform)
                narrow.append(resample(waveform, sample.rate, SAMPLE_RATE))
    best: list[Channel | Problem] = [NO_SPEECH] * len(samples)
    analyses = analyse(narrow) if narrow else []
    for (i, raw, start), waveform, analysis in zip(sources, cleaned, analyses, strict=True):
        problem = problem_with_speech(analysis, raw, samples[i].rate)
        best[i] = max(best[i], problem or Channel(waveform, start, analysis), key=_merit)
    return best


def _merit(found: Channel | Problem) -> float:
    """Any speech beats a problem, and a problem with speech says more than its absence."""
    if isinstance(found, Problem):
        return -2 if found == NO_SPEECH else -1
    return int(found.analysis.pitch.count_nonzero())


def _shifted(words: Tensor | None, samples: int, rate: int) -> Tensor | None:
    return None if words is None else words - samples / rate


def _excerpt(sample: Recording, channel: Channel, seconds: float) -> Recording:
    found = channel.analysis
    vowels = (found.pitch > 0) & found.sounding & (found.probability > 0.5)
    first = max(0, int(vowels.byte().argmax()) - CONSONANT_FRAMES)
    start = first * sample.rate // FRAME_RATE
    waveform = channel.waveform[start : start + round(seconds * sample.rate)]
    words = _shifted(sample.words, channel.start + start, sample.rate)
    return Recording(waveform[None], sample.rate, words)


def _speech(sample: Recording, channel: Channel) -> Recording:
    """From the first speech to the last, with everything else between them faded out."""
    frames = channel.analysis.spoken.nonzero()[:, 0]
    kept = slice(int(frames[0]), int(frames[-1]) + 1)
    spoken, power = channel.analysis.spoken[kept], channel.analysis.power[kept]
    noise = noise_floor(power, spoken)
    # The pitch in the pauses is that of other voices or of music.
    pitch = channel.analysis.pitch[kept] * above_noise(power, noise, PEAK_OVER_LEVEL)
    start, end = (frame * sample.rate // FRAME_RATE for frame in (kept.start, kept.stop))
    waveform = channel.waveform[start:end]
    if not spoken.all():
        gain = moving_sum(spoken, 1).clamp(max=1).float()
        waveform = waveform * interpolate(gain[None, None], len(waveform), mode="linear")[0, 0]
    words = _shifted(sample.words, channel.start + start, sample.rate)
    return Recording(waveform[None], sample.rate, words, activity=Activity(spoken, pitch, noise))
