"""Measures of quality in score files: what they gain, and what an impostor can do with them."""

import numpy as np
import polars as pl
import pytest
import torch

import fusion
from fusion.metrics.costs import cllr
from tests.conftest import Programs
from tests.support import score_table, tensor


def table(seed, effect=lambda q: 3 + 2.5 * q, people=30):
    """The quality of a probe, from -1 to 1, decides how far apart the classes of `a` are."""
    trials = score_table(people, 20, seed, {"a": 0, "b": 1.5})
    quality = np.random.default_rng(seed + 9).uniform(-1, 1, people * 20).repeat(people)
    genuine = (trials["claim"] == trials["subject"]).to_numpy()
    return trials.with_columns(
        pl.col("a") + effect(quality) * genuine - 2 * quality, pl.Series("Quality.Probe", quality)
    )


def train(programs, dev, test, *settings):
    dev.write_csv(programs.folder / "dev.csv")
    test.write_csv(programs.folder / "eval.csv")
    return programs.train("data.dev=dev.csv", "data.eval=eval.csv", *settings)


@pytest.fixture(scope="module")
def run(tmp_path_factory, cache):
    programs = Programs(tmp_path_factory.mktemp("quality"), cache)
    return train(programs, table(0), table(1), "operating_point.far=0.01")


def test_quality_lowers_the_error_and_is_never_a_score(run, programs):
    without = train(programs, table(0), table(1), "quality=false")
    assert run.measure() < 0.85 * without.measure()
    assert fusion.load(run).inputs == ["a", "b"] and "steers the fusion: probe." in run.notes()
    assert run.table()["quality.probe"].to_list() == table(1)["Quality.Probe"].to_list()


@pytest.mark.parametrize(("low", "high"), [(-1, -0.7), (-0.2, 0.2), (0.7, 1)])
def test_calibration_and_the_far_hold_at_every_quality(low, high, run):
    trials = table(2, people=60).filter(pl.col("Quality.Probe").is_between(low, high))
    columns = {"a": trials["a"], "b": trials["b"], "quality.probe": trials["Quality.Probe"]}
    columns = {name: tensor(values) for name, values in columns.items()}
    genuine, system = tensor(trials["claim"] == trials["subject"]), fusion.load(run)
    roc = fusion.Roc(system(columns), genuine)
    assert cllr(roc) - roc.min_cllr() < 0.06
    assert system.decide(columns)[~genuine].double().mean() < 0.025


def test_a_higher_score_is_never_worse_at_any_quality(run):
    system, random = fusion.load(run), np.random.default_rng(0)
    a, b, quality = tensor(random.normal(0, [[3], [3], [1]], (3, 5000)))
    quality[:300] = tensor([np.nan, np.inf, -1e9]).repeat(100)
    before = system({"a": a, "b": b, "quality.probe": quality})
    assert before.isfinite().all()
    for more_a, more_b in ((0.1, 0), (0, 0.1), (5, 5)):
        after = system({"a": a + more_a, "b": b + more_b, "quality.probe": quality})
        assert (after >= before - 1e-9).all()


def test_the_best_quality_may_lie_in_the_middle(programs):
    dev, test = (table(seed, lambda q: 5 - 5 * q**2) for seed in (0, 1))
    dev, test = (t.with_columns(pl.col("a") + 2 * pl.col("Quality.Probe")) for t in (dev, test))
    with_it, without = (train(programs, dev, test, f"quality={on}") for on in ("true", "false"))
    assert with_it.measure(key="min_cllr") < 0.9 * without.measure(key="min_cllr")


def test_unknown_quality_is_typical(run, programs, tmp_path):
    table(1).drop("Quality.Probe").write_csv(tmp_path / "bare.csv")
    bare = programs.evaluate(f"model={run}", "data.eval=bare.csv")
    assert "taken to be typical of dev: quality.probe" in bare.notes()
    scores = tensor(table(1).select("a", "b").to_numpy())
    assert fusion.load(run)(scores).tolist() == pytest.approx(bare.table()["fused"].to_list())
    holes = pl.when(pl.int_range(pl.len()) // 30 % 5 > 0).then("Quality.Probe")
    assert train(programs, table(0).with_columns(holes), table(1)).measure() < 1.2 * run.measure()


def test_a_measure_that_tells_the_label_lets_no_impostor_in(programs):
    def trials(seed, quality):
        return score_table(seed=seed).with_columns(quality.cast(pl.Float64).alias("quality.x"))

    run = train(programs, trials(0, pl.col("claim") == pl.col("subject")), trials(1, pl.lit(1)))
    assert "quality.x differs between genuine and impostor" in run.notes()
    assert run.measure(key="far") < 0.1


def test_noise_for_quality_costs_nothing(programs):
    dev, test = (table(seed, lambda q: 3 + 0 * q) for seed in (0, 1))
    dev, test = (t.with_columns(pl.col("a") + 2 * pl.col("Quality.Probe")) for t in (dev, test))
    with_it, without = (train(programs, dev, test, f"quality={on}") for on in ("true", "false"))
    assert with_it.measure(key="cllr") < 1.02 * without.measure(key="cllr")


def test_each_systems_file_keeps_its_own_measure(tmp_path):
    for name, value in (("face", 1), ("voice", -1)):
        rows = f"claim,probe,label,score,quality.snr\np,u,1,2.5,{value}\nq,u,0,-1,\n"
        (tmp_path / f"{name}.csv").write_text(rows)
    trials = fusion.read_trials([tmp_path / "face.csv", tmp_path / "voice.csv"], missing=-1)
    assert trials.names == ["face", "voice"]
    assert {name: q[0].item() for name, q in trials.quality.items()} == {
        "quality.snr": 1,
        "quality.snr.voice": -1,
    }


def test_the_exported_network_takes_quality(run):
    network, rows = fusion.load(run).network, torch.export.Dim("trials")
    scores, quality = tensor(np.random.default_rng(0).normal(size=(50, 3))).split([2, 1], 1)
    example = scores[:5].contiguous(), quality[:5].contiguous()
    program = torch.export.export(network, example, dynamic_shapes=[{0: rows}] * 2).module()
    assert torch.allclose(program(scores, quality), network(scores, quality))
    assert not torch.allclose(network(scores), network(scores, quality))
