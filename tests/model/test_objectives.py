"""Training for what the user is judged on."""

import numpy as np
import polars as pl
import pytest
import torch
from sklearn.metrics import log_loss, roc_curve

import fusion
from fusion.metrics.objectives import Objective
from tests.support import score_table, tensor, two_classes

POINT = fusion.OperatingPoint(far=0.01)


def test_each_measure_agrees_with_scikit_learn():
    x, genuine = two_classes(300, 3000, 1, 3)
    llr, spoof = 3 * x[:, 0] - 4, np.arange(3300) >= 2300
    llr[spoof] += 2
    labels = tensor(genuine + 2 * spoof)
    far, hits, _ = roc_curve(genuine, llr)
    misses, others, spoofs = (llr[rows, None] for rows in (genuine, ~genuine & ~spoof, spoof))
    a_dcf = 0.9405 * (misses < llr).mean(0) + 0.095 * (others >= llr).mean(0)
    weights = 1 / np.bincount(genuine)[genuine * 1]
    expected = {
        "cllr": log_loss(genuine, 1 / (1 + np.exp(-llr)), sample_weight=weights) / np.log(2),
        "dcf": (llr[genuine] < np.log(99)).mean() + 99 * (llr[~genuine] >= np.log(99)).mean(),
        "a_dcf": (a_dcf + 0.5 * (spoofs >= llr).mean(0)).min() / 0.595,
        "frr": 1 - hits[far <= 0.01].max(),
    }
    found = {name: Objective(name, POINT).measure(tensor(llr), labels) for name in expected}
    assert found == pytest.approx(expected)


def heavy_tailed(seed):
    """`a` is the better score at the EER, but one impostor in twenty beats most genuine trials."""
    table = score_table(30, 20, seed, {"a": 4.5, "b": 2.8})
    lucky = np.random.default_rng(seed + 9).random(len(table)) < 0.05
    return table.with_columns(pl.col("a") + pl.Series(5.0 * lucky) * (pl.col("a") < 2))


@pytest.mark.parametrize("name", ["cllr", "dcf", "a_dcf", "frr"])
def test_each_objective_gains_on_new_people_and_says_so(name, programs, tmp_path):
    spoof = pl.when(pl.col("a") > 3, pl.col("claim") != pl.col("subject")).then(pl.lit("replay"))
    for seed, split in enumerate(("dev", "eval")):
        table = heavy_tailed(seed).with_columns(attack=spoof, c=pl.col("a") + 0.1 * pl.col("b"))
        table.write_csv(tmp_path / f"{split}.csv")
    common = "data.dev=dev.csv", "data.eval=eval.csv", "f1=weighting", "operating_point.far=0.01"
    plain, tuned = (programs.train(*common, f"objective={goal}") for goal in ("hinge", name))
    labels = fusion.read_trials(tmp_path / "eval.csv").labels
    before, after = (
        Objective(name, POINT).measure(tensor(run.table()["fused"]), labels)
        for run in (plain, tuned)
    )
    assert after < 0.95 * before
    assert "steps were kept in training for" in tuned.notes() and "steps" not in plain.notes()
    assert tuned.measure(key="far") < 0.015


def test_the_default_fuser_is_trained_for_a_prior_and_stays_monotone(programs, tmp_path):
    heavy_tailed(0).write_csv(tmp_path / "dev.csv")
    settings = "data.dev=dev.csv", "data.eval=dev.csv", "operating_point.prior=0.002"
    run = programs.train(*settings, "objective=dcf", "finetune.steps=30")
    system, scores = fusion.load(run), tensor(np.random.default_rng(0).normal(2, 3, (2000, 2)))
    before, after = system.fusion.measured_
    assert after < before and after == pytest.approx(run.measure(key="dcf", split="dev"))
    for rise in torch.eye(2):
        assert (system(scores + 0.1 * rise) >= system(scores) - 1e-9).all()


def test_steps_that_only_fit_noise_are_not_kept(programs, tmp_path):
    score_table(10, 4, gaps={f"s{i}": 1.2 for i in range(8)}).write_csv(tmp_path / "dev.csv")
    settings = "data.dev=dev.csv", "data.eval=dev.csv", "f1=weighting", "normalizer=histogram"
    tuned = programs.train(*settings, "objective=cllr", "finetune.learning_rate=1")
    assert "No step clearly helped" in tuned.notes()
    assert tuned.table().equals(programs.train(*settings).table())


@pytest.mark.parametrize("name", ["dcf", "a_dcf", "frr"])
def test_a_sweep_ranks_by_an_objectives_measure(name, programs, tmp_path):
    heavy_tailed(0).write_csv(tmp_path / "dev.csv")
    settings = "data.dev=dev.csv", "data.eval=dev.csv", "operating_point.far=0.01", "-m"
    sweep = programs.train(*settings, "data.columns=[a],[b]", f"sweep.rank_by={name}")
    board = sweep.table("leaderboard")
    assert board[f"dev_{name}"].is_sorted()
    assert board["data.columns"][0] == ("[a]" if name == "a_dcf" else "[b]")
    assert board["as_good_as_best"].to_list() == [1, 0]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (["objective=eer"], "objective must be one of hinge, cllr, dcf, a_dcf, frr"),
        (["objective=frr"], "give operating_point.far"),
        (["-m", "sweep.rank_by=frr"], "give operating_point.far"),
    ],
)
def test_faulty_objectives_are_explained(settings, cause, programs, files):
    assert cause in programs.error("train", *files, *settings)
