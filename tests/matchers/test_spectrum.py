import numpy as np
import pytest
import torch
from sklearn.mixture import GaussianMixture

import fusion
from fusion.datasets.corpus import read_corpus
from fusion.frontends.speech import SpeechFrontEnd
from fusion.matchers.base import extract
from fusion.matchers.spectrum.features import deltas, frequency_filter
from fusion.matchers.spectrum.matcher import LikelihoodMatcher, SupervectorMatcher
from tests.support import tensor

CENTRES = 4 * np.random.default_rng(9).normal(size=(6, 5))
SESSION = 0.6 * np.random.default_rng(8).normal(size=(6, 5))


def clusters(count=4000, seed=0):
    random = np.random.default_rng(seed)
    return (CENTRES[random.integers(6, size=count)] + random.normal(size=(count, 5))).astype("f4")


def as_scikit_learn(gmm, means=None):
    twin = GaussianMixture(gmm.components, covariance_type="diag")
    twin.weights_, own, variances = (
        t.detach().cpu().double().numpy() for t in (gmm.weights, gmm.means, gmm.variances)
    )
    twin.means_, twin.precisions_cholesky_ = own if means is None else means, variances**-0.5
    return twin


def test_likelihoods_and_training_match_scikit_learn(device):
    x = clusters()
    gmm = fusion.GMM(6, max_iter=30, tol=0).fit(tensor(x, device))
    found = gmm(tensor(x, device)).detach().cpu().numpy()
    assert found == pytest.approx(as_scikit_learn(gmm).score_samples(x), abs=1e-3)
    assert (
        found.mean()
        > GaussianMixture(6, covariance_type="diag", random_state=0).fit(x).score(x) - 0.01
    )


def test_map_enrolment_and_scoring_match_the_formulas(device):
    matcher = LikelihoodMatcher(fusion.GMM(6)).fit([tensor(clusters(), device)], [0])
    enrolment, probe = clusters(300, 1) + 0.5, clusters(200, 2) + 0.5
    ubm = as_scikit_learn(matcher.ubm)
    shares = ubm.predict_proba(enrolment)
    means = (shares.T @ enrolment + 16 * ubm.means_) / (shares.sum(0)[:, None] + 16)
    template = matcher.enrol(tensor(enrolment, device).split(170))
    assert template.detach().cpu().numpy() == pytest.approx(means, abs=1e-3)
    expected = as_scikit_learn(matcher.ubm, means).score(probe) - ubm.score(probe)
    assert matcher([tensor(probe, device)], [template]).item() == pytest.approx(expected, abs=1e-3)


def test_frames_far_from_zero_keep_their_variances(device):
    x = np.random.default_rng(0).normal(size=(2000, 3)).astype("f4")
    x[:1000] += 9999
    variances = fusion.GMM(2).fit(tensor(x, device)).variances
    assert variances.flatten().tolist() == pytest.approx([1] * 6, abs=0.15)


def test_frequency_filtering_by_hand():
    assert frequency_filter(tensor([[1.0, 2, 4, 8]])).tolist() == [[2, 3, 6, -4]]


def test_deltas_match_torchaudio():
    from torchaudio.functional import compute_deltas

    x = tensor(clusters(50))
    assert torch.allclose(deltas(x), compute_deltas(x.T, mode="constant").T, atol=1e-5)


def sessions(people, device, seed):
    """Four recordings each. A session moves every frame along one direction, by a lot."""
    random, recordings = np.random.default_rng(seed), []
    for person in 0.3 * random.normal(size=(people, 6, 5)):
        for session in random.normal(size=4):
            means = CENTRES + person + session * SESSION
            frames = means.repeat(100, 0) + random.normal(size=(600, 5))
            recordings.append(tensor(frames.astype("f4"), device))
    return recordings, [i // 4 for i in range(4 * people)]


def test_session_compensation_removes_what_varies_within_a_speaker(device):
    training, (test, subjects) = sessions(20, device, 0), sessions(20, device, 1)
    genuine, errors = np.equal.outer(subjects, range(20)), []
    for settings in ({}, {"compensate": False}):
        matcher = SupervectorMatcher(fusion.GMM(6), robust=False, **settings).fit(*training)
        scores = matcher(test, [matcher.enrol([first]) for first in test[::4]])[..., 0]
        later = np.arange(80) % 4 > 0
        errors.append(
            fusion.eer(scores.detach().cpu().numpy()[later].ravel(), genuine[later].ravel())
        )
    assert errors[0] < 0.5 * errors[1]


def test_s_norm_by_hand(device):
    (cohort, subjects), (test, _) = sessions(10, device, 0), sessions(1, device, 1)
    matcher = SupervectorMatcher(fusion.GMM(6), robust=False).fit(cohort, subjects)
    claim, others = (
        matcher.enrol(test[1:]),
        [matcher.enrol(cohort[i : i + 4]) for i in range(0, 40, 4)],
    )
    raw = matcher(test[:1], [claim])
    against = matcher(test[:1], others), matcher(cohort, [claim])
    expected = sum((raw - scores.mean()) / scores.std() for scores in against) / 2
    found = matcher.fit_cohort(cohort, subjects)(test[:1], [claim])
    assert found.item() == pytest.approx(expected.item(), abs=1e-3)


def test_a_sample_unlike_the_training_frames_is_refused(device):
    matcher = LikelihoodMatcher(fusion.GMM(6)).fit([tensor(clusters(), device)], [0])
    assert matcher.problem(tensor(clusters(300, 1) + 0.3, device)) is None
    assert "unlike" in matcher.problem(tensor(2 * clusters(300, 1), device)).reason


def assert_shared_noise_is_discounted(root, count):
    samples = read_corpus(root).select("voice")
    matcher, cpu = SupervectorMatcher(fusion.GMM(32)), torch.device("cpu")
    noise = tensor(np.random.default_rng(0).normal(size=88_000).astype("f4"))

    def features(chosen, share=0.0):
        recordings = []
        for recording in (sample.read(cpu) for sample in chosen):
            speech = recording.waveform[:, : len(noise)]
            noisy = speech + share * speech.std() * noise[: speech.shape[1]]
            recordings.append(recording._replace(waveform=noisy))
        return extract(SpeechFrontEnd(), {"own": matcher}, recordings).features["own"]

    people = {}
    for sample in samples:
        people.setdefault(sample.subject, []).append(sample)
    training = [sample for own in list(people.values())[:20] for sample in own[:count]]
    matcher.fit(features(training), [list(people).index(sample.subject) for sample in training])
    strangers = [own[0] for own in list(people.values())[20:36]]

    def impostor_scores(share):
        found = [rows for rows in features(strangers, share) if torch.is_tensor(rows)]
        scores = matcher(found, [matcher.enrol([rows]) for rows in found])[..., 0]
        return scores[~torch.eye(len(found), dtype=torch.bool)]

    clean, noisy = impostor_scores(0), impostor_scores(0.25)
    assert noisy.median() < clean.quantile(0.75)
    matcher.discount_ = None
    assert impostor_scores(0.25).median() > clean.quantile(0.75)


def test_synthetic_strangers_gain_nothing_by_the_same_noise(corpus):
    assert_shared_noise_is_discounted(corpus, 4)


def test_real_strangers_gain_nothing_by_the_same_noise(real_data):
    assert_shared_noise_is_discounted(real_data / "librispeech_orl", 3)
