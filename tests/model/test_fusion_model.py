import numpy as np
import polars as pl
import pytest
import torch

import fusion
from fusion.splits import make_folds
from tests.support import (
    FUSERS,
    NORMALIZERS,
    as_trials,
    fitted,
    one_step,
    score_table,
    tensor,
    two_classes,
)

every_fuser = pytest.mark.parametrize("fuser", FUSERS)


@every_fuser
def test_five_genuine_trials_train_a_model_without_their_prior(fuser):
    model = fitted(*two_classes(5, 5000, gap=3), fuser)
    x, labels = two_classes(500, 500, gap=3, seed=1)
    llr = model(tensor(x)).detach()
    assert fusion.eer(llr, labels) < 0.07
    assert llr[labels].median() > 0 > llr[~labels].median()


@every_fuser
def test_row_order_does_not_change_the_sign(fuser):
    x, labels = two_classes()
    for order in (slice(None), slice(None, None, -1)):
        assert fusion.eer(fitted(x[order], labels[order], fuser)(tensor(x)), labels) < 0.08


@every_fuser
@pytest.mark.parametrize("normalizer", NORMALIZERS)
def test_far_outliers_are_decided_by_their_side(fuser, normalizer, device):
    model = fitted(*two_classes(), fuser, normalizer, device=device)
    trials = tensor([[value] * 3 for value in (6, 102, np.inf, -4, -100, -np.inf)], device)
    assert model.decide(trials).accept.tolist() == [True] * 3 + [False] * 3


@every_fuser
@pytest.mark.parametrize("normalizer", NORMALIZERS)
def test_perfect_constant_and_tied_inputs_give_finite_scores(fuser, normalizer):
    x, labels = two_classes(100, 300, inputs=4)
    x[:, 0] += 50 * labels
    x[:, 1], x[20:, 2] = 3.0, 0.0
    llr = fitted(x, labels, fuser, normalizer)(tensor(x))
    assert llr.isfinite().all() and fusion.eer(llr, labels) < 0.02


def spoofed(seed):
    """Zero-effort impostors fail the first score alone, and spoofs the second alone."""
    kind = np.arange(3000) % 3
    means = np.array([[0, 0], [-5, 1], [1, -5]])[kind]
    return np.random.default_rng(seed).normal(size=(3000, 2)) + means, kind == 0


def test_the_default_learns_that_both_scores_must_be_high():
    x, labels = spoofed(1)
    errors = {
        f: fusion.eer(fitted(*spoofed(0), f)(tensor(x)), labels) for f in ("monotone", "logistic")
    }
    assert errors["monotone"] < 0.015 < 0.05 < errors["logistic"]


@pytest.mark.parametrize("steps", [0, 20])
def test_raising_an_input_never_lowers_the_default_score(steps):
    x, labels = spoofed(0)
    x = np.c_[x, -np.abs(x[:, 0]), x[:, 1] ** 2 + labels]
    trials = fusion.Trials(list("abcd"), tensor(x), tensor(labels).char())
    tree = [("inner", ["a", "c"]), ("fused", ["*"])]
    tree = [fusion.Step(*step, fusion.HistogramEqualizer(), FUSERS["monotone"]()) for step in tree]
    model = fusion.FusionModel(tree, finetune_steps=steps).fit(trials)
    x[np.random.default_rng(0).random(x.shape) < 0.1] = np.nan
    before, sign = model(tensor(x)), model.network_.tree.sign.numpy()
    for rise in np.kron([[0.01], [1], [100]], np.diag(np.nanstd(x, 0))):
        assert not (model(tensor(x + rise * sign)) < before - 1e-9).any()


def test_a_distance_is_turned_round_once_and_for_all():
    x, labels = two_classes()
    model = fitted(x * [1, -1, 1], labels)
    assert model.distances == ["s1"]
    assert torch.allclose(model(tensor(x * [1, -1, 1])), fitted(x, labels)(tensor(x)))
    assert fusion.eer(model(tensor(x)), labels) > 0.1


def test_a_trial_with_no_score_is_rejected():
    decisions = fitted(*two_classes()).decide(tensor([[np.nan] * 3]))
    assert decisions.steps["fused"].isnan().all() and not decisions.accept.any()


def test_costs_and_a_prior_give_the_bayes_threshold():
    point = fusion.OperatingPoint(prior=0.1, false_accept_cost=2)
    model = one_step(operating_point=point).fit(as_trials(score_table()))
    assert model.network_.threshold.item() == pytest.approx(np.log(18))


def test_folds_share_no_person_and_hold_out_every_trial(device):
    trials = as_trials(score_table(), device)
    folds = make_folds(trials, seed=3)
    assert folds.unit == "people" and (folds.held_out >= 0).all()
    for number, training in enumerate(folds.training):
        assert not torch.isin(
            trials.people[training], trials.people[folds.held_out == number]
        ).any()


def test_a_later_step_is_not_fooled_by_an_earlier_one_that_memorises():
    gaps = {"good": 3, **{f"noise{i}": 0 for i in range(6)}}
    dev, test = (as_trials(score_table(15, seed=seed, gaps=gaps)) for seed in (0, 1))
    memoriser = fusion.Step("noise", ["noise*"], fusion.ZScore(), fusion.KernelSVM(100, gamma=1))
    last = fusion.Step("fused", ["*"], fusion.ZScore(), fusion.LogisticFusion())
    model = fusion.FusionModel([memoriser, last]).fit(dev)
    assert fusion.eer(model.decide(dev).steps["noise"], dev.labels) < 0.1
    assert fusion.eer(model(test), test.labels) < 0.1


def test_fine_tuning_lowers_the_loss_on_new_people(device):
    def trials(seed):
        table = score_table(30, 10, seed, {"a": 2, "b": 2, "c": 2})
        return as_trials(table.with_columns(c=pl.col("b") + 0.1 * pl.col("c")), device)

    dev, test = trials(0), trials(1)
    plain, tuned = (
        one_step("weighting", finetune_steps=n, learning_rate=0.03).fit(dev) for n in (0, 40)
    )
    assert tuned.finetune_steps == 40 >= tuned.finetune_steps_ > 0
    loss = tuned.goal().loss
    assert loss(tuned(test), test.labels) < loss(plain(test), test.labels)


@pytest.mark.parametrize(
    ("tree", "cause"),
    [
        ([("fused", ["a", "typo"])], "reads 'typo', but the scores are a, b, c"),
        ([("last", ["*"])], "the last must be 'fused'"),
        ([("idle", ["a"]), ("fused", ["b"])], "no later step reads the step 'idle'"),
    ],
)
def test_faulty_topologies_are_explained(tree, cause):
    steps = [fusion.Step(*step, fusion.ZScore(), fusion.MatcherWeighting()) for step in tree]
    with pytest.raises(fusion.InputError, match=cause):
        fusion.FusionModel(steps).fit(as_trials(score_table()))
