"""Stray scores, strict FARs, required inputs and stale thresholds."""

from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm

import fusion
from fusion.metrics.costs import cllr
from tests.support import as_trials, fitted, one_step, score_table, tensor, two_classes

LOWEST = [np.finfo("f4").min, np.finfo("f8").min]


def trials_of(x, labels):
    return fusion.Trials([f"s{i}" for i in range(x.shape[1])], tensor(x), tensor(labels).char())


@pytest.fixture(scope="module")
def clean_model():
    return fitted(*two_classes(200, 200, 2, [3, 2]))


@settings(max_examples=12)
@given(st.integers(0, 399), st.integers(0, 1), st.sampled_from([99_999, -999, np.inf, *LOWEST]))
def test_one_stray_dev_score_changes_no_decision_that_was_not_close(
    clean_model, row, column, stray
):
    x, labels = two_classes(200, 200, 2, [3, 2])
    x[row, column] = stray
    test = trials_of(*two_classes(2000, 2000, 2, [3, 2], seed=1))
    before, after = clean_model.decide(test), fitted(x, labels).decide(test)
    clear = (before.steps["fused"] - clean_model.network_.threshold).abs() > 1.5
    assert clear.double().mean() > 0.9 and torch.equal(before.accept[clear], after.accept[clear])
    costs = [cllr(fusion.Roc(found.steps["fused"], test.genuine)) for found in (before, after)]
    assert costs[1] < costs[0] + 0.03


@pytest.mark.parametrize(("gain", "offset"), [(1e-6, 0), (1e4, -1e7)])
def test_the_scale_of_a_score_changes_nothing(gain, offset, clean_model):
    x, labels = two_classes(200, 200, 2, [3, 2])
    moved = fitted(gain * x + offset, labels)(tensor(gain * x + offset))
    assert torch.allclose(moved, clean_model(tensor(x)), atol=0.05)


def test_ratios_stay_within_what_dev_supports_and_keep_their_order(clean_model):
    levels = [-1e30, -1e4, -30, -5, 0, 3, 8, 30, 1e4]
    llr = clean_model(tensor([[level, level] for level in levels]))
    assert llr.abs().max() < np.log(201) + 1 and (llr.diff() > 0).all()


def test_noise_has_no_out_of_fold_skill():
    errors = []
    for seed in range(8):
        dev = as_trials(score_table(20, 10, seed, {f"noise{i}": 0 for i in range(10)}))
        errors.append(fusion.eer(one_step().fit_predict(dev).steps["fused"], dev.labels))
    assert np.mean(errors) > 0.48


def test_a_far_beyond_dev_is_met_and_never_loosens_the_threshold():
    def threshold(gap, far, seed=0):
        model = one_step(operating_point=fusion.OperatingPoint(far=far))
        model.fit(trials_of(*two_classes(200, 1000, 1, gap, seed)))
        grid = torch.linspace(-2, 30, 3201).double()[:, None]
        return grid[model.decide(grid).accept].min().item()

    assert threshold(20, 1e-4) >= threshold(20, None) > 8
    assert max(norm.sf(threshold(4, 1e-4, seed)) for seed in range(8)) < 1e-4


def test_a_far_set_later_is_as_good_as_one_set_in_training(tmp_path):
    dev, point = trials_of(*two_classes(500, 400_000, 2)), fusion.OperatingPoint(far=5e-5)
    fusion.System(one_step("logistic").fit(dev)).save(tmp_path / "model")
    later = fusion.load(tmp_path / "model").fusion
    later.set_operating_point(point)
    at_once = one_step("logistic", operating_point=point).fit(dev)
    assert torch.equal(later.decide(dev).accept, at_once.decide(dev).accept)
    assert 15 <= (later.decide(dev).accept & ~dev.genuine).sum() <= 25


def test_a_prior_that_needs_more_evidence_than_dev_gives_accepts_nobody():
    dev = trials_of(*two_classes(50, 50, gap=6))
    model = one_step(operating_point=fusion.OperatingPoint(prior=1e-4)).fit(dev)
    assert not model.decide(dev).accept.any()


def test_on_separated_data_no_pattern_lets_an_impostor_in():
    model = fitted(*two_classes(300, 3000, 3, [12, 3, 1]))
    x, labels = two_classes(300, 50_000, 3, [12, 3, 1], seed=1)
    for pattern in product([False, True], repeat=3):
        accept = model.decide(tensor(np.where(pattern, np.nan, x))).accept.numpy()
        assert not accept[~labels].any()
    assert model.decide(tensor(x * [1, 1, np.nan])).accept[labels].double().mean() > 0.95


def test_a_required_score_cannot_be_left_out(programs, files):
    system = fusion.load(run := programs.train(*files, "require=[c]"))
    high = tensor([[9, 9, 9], [9, 9, np.nan], [np.nan, 9, 9]])
    assert system.decide(high).tolist() == [True, False, True]
    system.require([])
    assert system.decide(high).all()
    assert "has no 'd'; choose from a, b" in programs.error("evaluate", f"model={run}", "require=d")


def test_weights_that_were_trained_further_need_recalibration(tmp_path):
    dev, fresh, test = (as_trials(score_table(40, seed=seed)) for seed in range(3))
    system = fusion.System(
        one_step("logistic", operating_point=fusion.OperatingPoint(0.01)).fit(dev)
    )
    optimiser = torch.optim.SGD(system.parameters(), 0.5)
    (-system(dev).mean()).backward()
    optimiser.step()
    system.save(tmp_path / "model")
    with pytest.raises(fusion.InputError, match="call recalibrate"):
        fusion.load(tmp_path / "model").decide(test)
    system.recalibrate(fresh)
    assert system.decide(test)[~test.genuine].double().mean() == pytest.approx(0.01, abs=0.004)


def test_a_target_far_allows_for_the_luck_of_a_few_unequal_people():
    def far_of_new_people(seed):
        trials, random = as_trials(score_table(16, 20, seed, {"a": 5})), np.random.default_rng(seed)
        effects = tensor(random.normal(size=16))[trials.people[:, 0].long()].sum(1)
        trials.scores[:, 0] += effects * ~trials.genuine
        model = one_step(operating_point=fusion.OperatingPoint(far=0.01)).fit(trials)
        return model.decide(tensor(random.normal(0, 3**0.5, (20_000, 1)))).accept.double().mean()

    assert 0.003 < np.mean([far_of_new_people(seed) for seed in range(20)]) < 0.02
