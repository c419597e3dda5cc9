import math

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import log_loss, roc_auc_score, roc_curve

import fusion
from fusion.metrics.costs import cllr
from fusion.metrics.identification import closed_set, cmc
from tests.support import as_trials, score_table, tensor

tied_scores = st.lists(st.integers(-4, 4), min_size=1, max_size=30)


def joined(genuine, impostor):
    return np.array(genuine + impostor, float), np.arange(len(genuine + impostor)) < len(genuine)


@pytest.mark.parametrize(
    ("genuine", "impostor", "expected"),
    [
        ([1, 1, 1, 1], [1, 1, 1, 1], 0.5),
        ([1, 1, 1, 1], [0, 0, 1, 1], 1 / 3),
        ([2, 4], [1, 3], 0.5),
        ([99, 100], [97, 98], 0),
        ([1 + 3e-12, 1 + 4e-12], [1 + 1e-12, 1 + 2e-12], 0),
        ([math.inf, 2], [-math.inf, 1], 0),
    ],
)
def test_eer_by_hand_in_any_order(genuine, impostor, expected, device):
    scores, labels = joined(genuine, impostor)
    for seed in range(3):
        order = np.random.default_rng(seed).permutation(len(scores))
        assert fusion.eer(tensor(scores[order], device), labels[order]) == pytest.approx(expected)


def test_hull_eer_by_hand():
    assert fusion.Roc(*joined([2, 4], [1, 3])).hull_eer() == pytest.approx(0.25)


@pytest.mark.parametrize(
    ("labels", "absent"),
    [([1, 1], "no impostor"), ([0], "no genuine"), ([], "no genuine and no impostor")],
)
def test_a_missing_class_is_named(labels, absent):
    with pytest.raises(fusion.InputError, match=absent):
        fusion.eer([0.5] * len(labels), labels)


@given(tied_scores, tied_scores)
def test_measures_agree_with_scikit_learn(genuine, impostor):
    scores, labels = joined(genuine, impostor)
    roc, (far, hits, _) = (
        fusion.Roc(scores, labels),
        roc_curve(labels, scores, drop_intermediate=False),
    )
    assert roc.eer() == pytest.approx(np.interp(0, far - (1 - hits), far))
    assert roc.auc() == pytest.approx(roc_auc_score(labels, scores))
    assert roc.frr_at(0.21) == pytest.approx(1 - hits[far <= 0.21].max())
    cost = fusion.OperatingPoint(prior=0.2).dcf(*roc.curve).min()
    assert float(cost) == pytest.approx((0.2 * (1 - hits) + 0.8 * far).min() / 0.2)

    weights = np.where(labels, 1 / len(genuine), 1 / len(impostor))
    pooled = IsotonicRegression().fit(scores, labels, weights).predict(scores)
    for ours, posterior in ((cllr(roc), 1 / (1 + np.exp(-scores))), (roc.min_cllr(), pooled)):
        bits = log_loss(labels, posterior, sample_weight=weights) / math.log(2)
        assert ours == pytest.approx(bits, abs=1e-6)


def test_four_million_trials():
    labels = np.arange(4_000_000) % 2 == 0
    scores = np.random.default_rng(0).normal(size=len(labels)) + 2 * labels
    assert fusion.eer(scores, labels) == pytest.approx(0.1587, abs=1e-3)


def test_decisions_and_spoofs_by_hand(device):
    scores = tensor([5, 3, 1, np.nan, 0, 2, 4, -1], device)
    trials = fusion.Trials(["s"], scores[:, None], tensor([1, 1, 1, 1, 0, 0, 2, 2], device))
    found = fusion.summarise(trials, {"s": scores}, {"s": scores >= 3}, replicates=0).measures["s"]
    assert (found["false_accepts"], found["false_rejects"], found["hter"]) == (1, 2, 0.375)
    assert found["failure_to_acquire"] == 1 / 8
    assert (found["eer_zero_effort"], found["eer_spoof"]) == pytest.approx((1 / 3, 1 / 2))
    assert found["min_a_dcf"] == pytest.approx((0.095 / 2 + 0.5 / 2) / 0.595)
    assert found["dcf"] == pytest.approx(2 / 3)
    assert found["frr_at_far_0.01"] is None


def test_cmc_by_hand_with_a_tie(device):
    table = score_table(people=3, probes=1).select(pl.col(pl.String))
    trials = as_trials(table.with_columns(s=pl.Series([3.0, 1, 2, 5, 5, 0, 3, 2, 1])), device)
    rows, probe = closed_set(trials)
    assert cmc(trials.scores[rows, 0], trials.genuine[rows], probe) == pytest.approx(
        [1 / 2, 2 / 3, 1]
    )
    assert closed_set(trials.take(torch.arange(8, device=device))) is None
