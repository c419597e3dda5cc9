from statistics import NormalDist

import numpy as np
import pytest
from scipy import stats

import fusion
from fusion.metrics.bootstrap import Bootstrap
from tests.support import as_trials, score_table, tensor


@pytest.mark.parametrize(
    ("people", "gap", "effect"), [(10, 3, 0.5), (10, 7, 0.8), (20, 6, 0.8), (40, 3, 0.5)]
)
def test_intervals_cover_the_true_eer_despite_effects_of_both_people(people, gap, effect):
    probes = 8
    trials, random = as_trials(score_table(people, probes)), np.random.default_rng(0)
    subject, _, claim = np.indices((people, probes, people)).reshape(3, -1)
    truth, covered = NormalDist().cdf(-gap / 2 / (1 + 2 * effect**2) ** 0.5), []
    for _ in range(200):
        as_claim, as_subject = effect * random.normal(size=(2, people))
        scores = gap * (claim == subject) + as_claim[claim] + as_subject[subject]
        scores += random.normal(size=len(claim))
        summary = fusion.summarise(trials, {"s": tensor(scores)}, replicates=200)
        low, high = summary.measures["s"]["eer_interval"]
        covered.append(low <= truth <= high)
    assert 0.92 <= np.mean(covered) <= (0.99 if people == 40 else 1)


def test_a_replicate_is_the_sample_with_its_people_repeated(device):
    trials = as_trials(score_table(), device)
    scores = trials.scores[:, 0]
    summary = fusion.summarise(trials, {"s": scores}, replicates=5)
    estimate = summary.measures["s"]["eer"]
    widening = stats.t.ppf(0.975, 19) / stats.norm.ppf(0.975) * (20 / 19) ** 0.5
    draws = Bootstrap(trials, 5).draws[1:, 1:].long()
    claim, subject = trials.people[:, 0].long().unbind(1)
    for drawn, found in zip(draws.T, summary.replicates["s"]["eer"].tolist(), strict=True):
        repeats = drawn[claim] * drawn[subject].masked_fill(claim == subject, 1)
        exact = fusion.eer(
            scores.repeat_interleave(repeats), trials.genuine.repeat_interleave(repeats)
        )
        widened = estimate + widening * (exact - estimate)
        assert found == pytest.approx(widened, abs=0.6 / 120)  # About half a genuine trial.


def test_an_error_free_runs_upper_limit_counts_people():
    trials = as_trials(score_table(12, 50, gaps={"a": 30}))
    measures = fusion.summarise(trials, trials.by_name(), replicates=20).measures["a"]
    assert measures["eer_interval"] == [0, 3 / 12]
    nobody = {"a": trials.labels > 9}
    measures = fusion.summarise(trials, trials.by_name(), nobody, replicates=20).measures["a"]
    assert measures["frr_interval"] == [1 - 3 / 12, 1]


def test_differences_are_paired():
    trials = as_trials(score_table())
    a = trials.scores[:, 0]
    summary = fusion.summarise(trials, {"a": a, "twin": 2 * a, "better": a + 0.3 * trials.genuine})
    assert summary.difference("a", "twin")["interval"] == [0, 0]
    assert summary.difference("a", "better")["interval"][0] > 0
    assert summary.measures["a"]["eer_interval"][0] < summary.measures["better"]["eer_interval"][1]


@pytest.mark.parametrize(
    ("ids", "unit"), [(["claim", "subject"], "people"), (["claim"], "claims"), ([], "rows")]
)
def test_the_ids_that_exist_are_resampled(ids, unit):
    full = as_trials(score_table())
    trials = fusion.Trials(full.names, full.scores, full.labels, full.ids.select(ids))
    assert fusion.summarise(trials, {"a": trials.scores[:, 0]}, replicates=20).unit == unit
