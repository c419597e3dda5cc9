from itertools import product

import numpy as np
import parselmouth
import pytest
import soundfile
import torch
from torch.distributions import Normal, kl_divergence

import fusion
from fusion.frontends.pitch import best_path
from fusion.frontends.recordings import Speech
from fusion.matchers.prosody.features import word_features
from fusion.matchers.prosody.matcher import ProsodyMatcher
from tests.support import tensor, voiced


@pytest.mark.parametrize("rate", [8000, 16_000, 44_100])
def test_a_glide_is_tracked_through_noise(rate, device):
    signal = voiced(np.linspace(90, 400, 2 * rate), 2, rate)
    signal += 0.02 * np.random.default_rng(0).normal(size=len(signal))
    f0 = fusion.track_pitch(tensor(signal, device), rate).cpu().numpy()
    assert f0[5:-5] == pytest.approx(np.linspace(90, 400, 201)[5:-5], rel=0.02)


@pytest.mark.parametrize("level", [0, 0.1])
def test_silence_and_noise_have_no_pitch(level, device):
    signal = level * np.random.default_rng(0).normal(size=8000)
    assert not fusion.track_pitch(tensor(signal, device), 8000).any()


def assert_agrees_with_praat(paths, device):
    ours, theirs = [], []
    for path in paths:
        signal, rate = soundfile.read(path)
        pitch = parselmouth.Sound(signal, rate).to_pitch(0.01, 75, 600)
        theirs.append(pitch.selected_array["frequency"])
        f0 = fusion.track_pitch(tensor(signal, device), rate).cpu().numpy()
        ours.append(f0[np.round(pitch.xs() * 100).astype(int)])
    ours, theirs = np.concatenate(ours), np.concatenate(theirs)
    both = (ours > 0) & (theirs > 0)
    assert both.mean() > 0.3 and np.mean((ours > 0) == (theirs > 0)) >= 0.9
    assert np.mean(np.abs(ours[both] / theirs[both] - 1) < 0.2) >= 0.98


def test_agrees_with_praat_on_synthetic_speech(corpus, device):
    assert_agrees_with_praat(sorted(corpus.rglob("*.wav"))[::20], device)


def test_agrees_with_praat_on_real_speech(real_data, device):
    assert_agrees_with_praat(sorted((real_data / "librispeech_orl").rglob("*.opus"))[::60], device)


@pytest.mark.parametrize("steps", [2, 3, 6, 7])
def test_the_best_path_is_the_best_of_all(steps):
    gain = np.random.default_rng(steps).normal(size=(3, 3, steps))
    paths = [[0, *inner, 0] for inner in product(range(3), repeat=steps - 1)]
    best = max(paths, key=lambda path: gain[path[:-1], path[1:], range(steps)].sum())
    assert best_path(tensor(gain)).tolist() == best


def test_word_features_by_hand(device):
    rise_and_fall = [100, 110, 120, 130, 140, 150, 146, 142, 138, 134]
    f0 = tensor([0.0, 0, *rise_and_fall, 0, 0, 0, 0, 0, 0], device)
    features, has_voice = word_features(f0, tensor([0] * 16 + [1] * 2, device))
    logs = np.log([131, 150, 100, 50])
    assert features[0].tolist() == pytest.approx([np.log(16), 10, 3, *logs, 34 / 16, (10 - 4) / 2])
    assert has_voice.tolist() == [True, False]


def test_words_come_from_times_or_else_from_the_signal(device):
    pause = np.zeros(2400, "f4")
    signal = tensor(
        np.concatenate([pause, voiced(120, 0.4), pause, voiced(200, 0.4), pause]), device
    )
    found, timed = ProsodyMatcher().extract(Speech([signal, signal], [None, tensor([[0.3, 0.5]])]))
    assert found[:, 3].exp().tolist() == pytest.approx([120, 200], rel=0.02)
    assert timed[timed[:, -1] == 1, 0].exp().tolist() == pytest.approx([20])


def test_scores_are_the_mean_of_the_three_nearest_divergences():
    probe, *enrolment = tensor(np.random.default_rng(0).normal(size=(6, 30, 9)))
    first, *rest = (torch.nn.functional.pad(words, (0, 1)) for words in (probe, *enrolment))
    matcher = ProsodyMatcher().fit(rest, range(5))
    p, *others = (
        Normal(words.mean(0), words.std(0, correction=0)) for words in (probe, *enrolment)
    )
    divergences = torch.stack([kl_divergence(p, q) + kl_divergence(q, p) for q in others])
    expected = -divergences.sort(0).values[:3].mean(0)
    assert torch.allclose(matcher([first], [matcher.enrol(rest)])[0, 0], expected)
