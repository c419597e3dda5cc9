"""The trained network: export, and trials that lack scores."""

from itertools import product

import numpy as np
import pytest
import torch

import fusion
from fusion.metrics.costs import cllr
from tests.support import FUSERS, as_trials, one_step, score_table, tensor, two_classes


def many_inputs(count, seed, device="cpu"):
    x, labels = two_classes(2000, 20_000, count, np.linspace(1, 6, count) / count**0.5, seed)
    names = [f"s{i}" for i in range(count)]
    return fusion.Trials(names, tensor(x, device), tensor(labels, device).char())


@pytest.mark.parametrize(
    ("fuser", "normalizer", "inputs"),
    [("monotone", "ZScore", 3), ("rbf", "HistogramEqualizer", 3), ("logistic", "ZScore", 63)],
)
def test_export_takes_any_batch_and_missing_scores(fuser, normalizer, inputs):
    trials = many_inputs(inputs, 0).take(torch.arange(0, 22_000, 10))
    inner = fusion.Step("inner", ["s0", "s1"], fusion.ZScore(), fusion.MatcherWeighting())
    last = fusion.Step("fused", ["*"], getattr(fusion, normalizer)(), FUSERS[fuser]())
    system = fusion.System(fusion.FusionModel([inner, last]).fit(trials))
    assert sum(t.numel() for t in system.network.state_dict().values()) < len(trials)
    shapes = [{0: torch.export.Dim("trials")}]
    program = torch.export.export(system, (trials.scores[:5],), dynamic_shapes=shapes).module()
    scores = trials.scores.repeat(50, 1)
    scores[tensor(np.random.default_rng(0).random(scores.shape) < 0.3)] = torch.nan
    for batch in (scores[:1], scores):
        assert torch.allclose(program(batch), system(batch), equal_nan=True)


@pytest.mark.parametrize("inputs", [3, 12, 63])
def test_any_pattern_is_calibrated(inputs, device):
    model = one_step("logistic").fit(many_inputs(inputs, 0, device))
    test, random = many_inputs(inputs, 1, device), np.random.default_rng(0)
    for missing in (0, 1, inputs // 2, inputs - 1):
        scores = test.scores.clone()
        scores[:, random.permutation(inputs)[:missing]] = torch.nan
        roc = fusion.Roc(model(scores), test.genuine)
        assert cllr(roc) - roc.min_cllr() < 0.02


@pytest.mark.parametrize("inputs", [3, 7])
def test_an_impostor_who_tries_every_pattern_at_most_doubles_the_far(inputs):
    model = one_step(operating_point=fusion.OperatingPoint(far=0.01)).fit(many_inputs(inputs, 0))
    test = many_inputs(inputs, 1)
    accepts = torch.stack([
        model.decide(test.scores.masked_fill(tensor(pattern), torch.nan)).accept
        for pattern in product([False, True], repeat=inputs)
    ])  # fmt: skip
    complete, best = (a[~test.genuine].double().mean() for a in (accepts[0], accepts.any(0)))
    assert complete == pytest.approx(0.01, abs=0.003) and 1.1 * complete < best < 2 * complete
    with_all, without_the_weakest = (
        accepts[[0, 2 ** (inputs - 1)]][:, test.genuine].double().mean(1)
    )
    assert without_the_weakest > with_all - 0.1


def test_fitting_changes_no_setting_and_a_refit_starts_afresh():
    model, settings = (
        one_step(finetune_steps=5),
        fusion.registry.describe(one_step(finetune_steps=5)),
    )
    model.fit(as_trials(score_table(10)))
    assert fusion.registry.describe(model)["settings"] == settings["settings"]
    other = as_trials(score_table(seed=1, gaps={"x": 1, "y": 3}))
    assert torch.equal(model.fit(other)(other), one_step(finetune_steps=5).fit(other)(other))
    svm = model.network_.tree.steps[0].fuser
    assert svm.C == svm.gamma == "auto" and svm.C_ > 0 and svm.gamma_ > 0
