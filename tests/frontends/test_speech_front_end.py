import sys

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import butter, resample_poly, sosfilt

import fusion
from fusion.errors import InputError
from fusion.frontends import speech_quality as quality
from fusion.frontends.base import Problem, Wants
from fusion.frontends.recordings import Recording, import_torchaudio
from fusion.frontends.speech import SpeechFrontEnd
from fusion.matchers.base import extract
from fusion.matchers.spectrum.matcher import SupervectorMatcher
from tests.support import tensor, voiced

RATE = 8000
TIME = np.arange(6 * RATE) / RATE
NOISE = np.random.default_rng(0).normal(size=len(TIME))
KNOCK = 5 * np.exp(-TIME[:640] / 0.02) * np.sin(2 * np.pi * 120 * TIME[:640] + 1.5)


def sine(hertz, seconds=6.0):
    return np.sin(2 * np.pi * hertz * TIME[: round(seconds * RATE)])


def melody(seed, vibrato=0.0):
    pitches = 130 * 2 ** (np.random.default_rng(seed).integers(12, size=20) / 12)
    wobble = 1 + vibrato * sine(5.5, 0.3)
    return np.concatenate([voiced(f0 * wobble, 0.3) * np.hanning(2400) for f0 in pitches])


def recording(signal, device="cpu", rate=RATE, **rest):
    return Recording(tensor(np.atleast_2d(signal).astype("f4"), device), rate, **rest)


def cleaned(signal, device="cpu", **rest):
    return SpeechFrontEnd()([recording(signal, device, **rest)])[0]


def features(matcher, signals):
    return extract(SpeechFrontEnd(), {"own": matcher}, list(map(recording, signals))).features[
        "own"
    ]


@pytest.fixture(scope="module")
def voices(corpus):
    return [soundfile.read(path)[0] for path in sorted(corpus.rglob("*.wav"))]


@pytest.fixture(scope="module")
def score(voices):
    """A signal's S-normalised scores against four people who were not trained on."""
    matcher, subjects = SupervectorMatcher(fusion.GMM(16)), [i // 9 for i in range(81)]
    training = features(matcher, voices[:81])
    matcher.fit(training, subjects).fit_cohort(training, subjects)
    templates = [matcher.enrol(features(matcher, voices[i : i + 3])) for i in range(81, 117, 9)]
    return lambda signal: matcher(features(matcher, [signal]), templates).detach().flatten()


NOT_SPEECH = {
    "nothing": np.zeros(0),
    "silence": 0 * TIME,
    "offset": 0 * TIME + 0.1,
    "knock": KNOCK,
    "white noise": NOISE,
    "brown noise": NOISE.cumsum(),
    "modulated noise": NOISE * (1 + sine(4)),
    "hum": voiced(100, 6),
    "chord": sine(220) + sine(277) + sine(330),
    "dtmf": (sine(697) + sine(1336)) * (sine(4) > 0),
    "sweep": voiced(np.geomspace(80, 700, len(TIME)), 6),
    "drums": np.tile(np.r_[KNOCK, np.zeros(1400), NOISE[:900] * np.hanning(1800)[900:]], 12),
    **{
        f"siren {f0}": voiced(f0 * (1 + 0.4 * sine(1)), 6) * (1 + sine(3)) for f0 in (130, 200, 300)
    },
    **{f"melody {seed}": melody(seed) for seed in range(4)},
    **{f"vibrato {seed}": melody(seed, 0.025) for seed in range(4)},
}


def test_what_is_not_speech_is_refused(device):
    found = SpeechFrontEnd()([recording(signal, device) for signal in NOT_SPEECH.values()])
    refused = (quality.NO_SPEECH, quality.MUSIC)
    assert [name for name, r in zip(NOT_SPEECH, found, strict=True) if r not in refused] == []


def test_one_mix_of_harmonics_at_every_pitch_is_no_voice(voices, monkeypatch):
    def credulous(waveforms):
        return [torch.ones(len(waveform) // 80 + 1) for waveform in waveforms]

    monkeypatch.setattr("fusion.frontends.activity.speech_probability", credulous)
    assert cleaned(melody(0, 0.025)) == quality.MUSIC
    assert isinstance(cleaned(voices[0]), Recording)


def test_the_synthetic_corpus_is_speech(voices, device):
    found = SpeechFrontEnd()([recording(voice, device) for voice in voices[::3]])
    assert sum(isinstance(result, Problem) for result in found) <= 1


def measured(signal, device="cpu", **rest):
    return SpeechFrontEnd().measure(cleaned(signal, device, **rest))


def test_length_and_noise_are_measured(voices, device):
    voice = voices[0]
    usual, twice = measured(voice, device), measured(np.tile(voice, 2), device)
    assert np.exp(usual["log_seconds"]) == pytest.approx(len(voice) / RATE, rel=0.1)
    assert twice["log_seconds"] - usual["log_seconds"] == pytest.approx(np.log(2), abs=0.05)
    waiting = measured(np.r_[1e-4 * NOISE, 0.1 * voice], device)
    assert waiting["log_seconds"] == pytest.approx(usual["log_seconds"], abs=0.15)
    noisy, noisier = (measured(voice + s * voice.std() * NOISE[: len(voice)]) for s in (0.2, 0.4))
    assert noisy["snr_db"] < usual["snr_db"] - 6
    assert noisy["snr_db"] - noisier["snr_db"] == pytest.approx(6, abs=1)


def test_an_excerpt_has_the_quality_of_a_recording_that_short(voices):
    noisy_end = np.r_[voices[0], voices[1] + 0.2 * voices[1].std() * NOISE[: len(voices[1])]]
    excerpt, short = measured(noisy_end, seconds=2), measured(noisy_end[: 2 * RATE])
    assert excerpt == pytest.approx(short, rel=0.03)


@pytest.mark.parametrize("seconds", [None, 1, 2])
def test_real_speech_is_kept(real_data, seconds):
    paths = sorted((real_data / "librispeech_orl").rglob("*.opus"))[::14]
    signals = [soundfile.read(path, frames=6 * RATE)[0] for path in paths]
    found = SpeechFrontEnd()([recording(signal, seconds=seconds) for signal in signals])
    assert sum(isinstance(result, Problem) for result in found) <= 1


def test_real_speech_under_a_melody_is_refused(real_data):
    path = min((real_data / "librispeech_orl").rglob("*.opus"))
    speech, tune = soundfile.read(path, frames=6 * RATE)[0], melody(0)
    assert cleaned(speech + 0.7 * tune * speech.std() / tune.std()) == quality.UNDER_MUSIC


@pytest.mark.parametrize(
    ("ruin", "problem"),
    [
        (lambda x: x + x.std() * NOISE[: len(x)], quality.NOISY),
        (lambda x: x.clip(-0.8 * x.std(), 0.8 * x.std()), quality.CLIPPED),
        (lambda x: sosfilt(butter(12, 1200, fs=RATE, output="sos"), x), quality.NARROW),
    ],
)
def test_ruined_speech_is_refused_with_its_fault(voices, ruin, problem):
    found = SpeechFrontEnd()([recording(ruin(voice)) for voice in voices[:72:9]])
    assert all(isinstance(result, Problem) for result in found) and problem in found


@settings(max_examples=12)
@given(
    gain=st.floats(1e-3, 30), sign=st.sampled_from([1, -1]), offset=st.floats(-1, 1),
    before=st.integers(0, 20_000), after=st.integers(0, 20_000), number=st.integers(84, 89),
)  # fmt: skip
def test_gain_polarity_offset_and_padding_change_no_score(
    voices, score, gain, sign, offset, before, after, number
):
    changed = np.pad(sign * gain * (voices[number] + offset), (before, after))
    assert score(changed).tolist() == pytest.approx(score(voices[number]).tolist(), abs=0.05)


@settings(max_examples=12)
@given(place=st.floats(0, 1), kind=st.integers(0, 2), number=st.integers(84, 89))
def test_one_loud_sound_barely_moves_a_score(voices, score, place, kind, number):
    sound = (KNOCK, np.array([20.0]), 3 * sine(440, 0.2))[kind]
    changed = np.pad(voices[number], 2400)
    start = round(place * (len(changed) - len(sound)))
    changed[start : start + len(sound)] += sound
    assert score(changed).tolist() == pytest.approx(score(voices[number]).tolist(), abs=0.7)


def test_hum_and_a_whistle_are_removed(voices):
    voice = voices[85]
    tones = (sine(50) + sine(150) / 2 + sine(1000))[: len(voice)]
    found = cleaned(voice + voice.std() * tones).waveform[0].numpy()
    for hertz in (50, 150, 1000):
        left = 2 * abs(np.mean(found * np.exp(2j * np.pi * hertz * TIME[: len(found)])))
        assert left < 0.03 * voice.std()


def test_a_melody_after_the_speech_is_cut_off(voices):
    found = cleaned(np.r_[voices[0], melody(0)])
    assert found.waveform.shape[1] == pytest.approx(len(voices[0]), abs=RATE)


def test_no_cancelling_dead_or_noisy_channel_hides_the_speech(voices, device):
    voice = voices[0]
    alone = cleaned(voice, device).waveform
    for other in (-voice, 0 * voice, NOISE[: len(voice)], sine(50)[: len(voice)]):
        for channels in ([voice, other], [other, voice]):
            assert torch.allclose(cleaned(np.array(channels), device).waveform.abs(), alone.abs())


@pytest.mark.parametrize("rate", [8000, 22_050, 48_000])
def test_a_crop_begins_at_the_speech_and_word_times_follow(voices, rate, device):
    signal = resample_poly(
        np.r_[np.zeros(4000), KNOCK, 1e-3 * NOISE[:11_360], voices[0]], rate, RATE
    )
    found = cleaned(signal, device, rate=rate, words=tensor([[2.0, 2.3]]), seconds=1.5)
    assert found.rate == rate and found.waveform.shape[1] == pytest.approx(1.5 * rate, rel=0.05)
    assert -0.1 < found.words[0, 0] < 0.12
    for wanted in (8000, 16_000):
        batch = SpeechFrontEnd().batch([found, found], Wants(wanted))
        assert len(batch.pitch) == len(batch.owner) and (batch.pitch > 0).sum() > 80


def test_a_broken_torchaudio_is_one_line_with_the_remedy(monkeypatch):
    monkeypatch.setitem(sys.modules, "torchaudio", None)
    with pytest.raises(InputError, match="pip install"):
        import_torchaudio()
