"""Both programs on score files."""

import numpy as np
import polars as pl
import pytest
import torch

import fusion
from tests.support import score_table


def test_a_saved_model_repeats_the_run_whatever_the_column_order(programs, files, tmp_path):
    run = programs.train(*files, "export=[bob,kaldi]")
    assert run.measure() < min(run.measure(name) for name in "abc")
    assert run.table()["probe"].equals(score_table(seed=1)["probe"])
    assert programs.evaluate(f"model={run}").table().equals(run.table())
    score_table(seed=1).select("c", "probe", "a", "subject", "claim", "b").write_csv(
        tmp_path / "x.csv"
    )
    assert (
        programs.evaluate(f"model={run}", "data.eval=x.csv").json("metrics")["eval"]
        == run.json("metrics")["eval"]
    )
    assert programs.evaluate(f"data.eval={run}/scores.bob.txt").measure("score") == run.measure()


def test_the_same_seed_gives_the_same_model(programs, files):
    runs = [programs.train(*files, f"seed={seed}") for seed in (0, 0, 1)]
    first, second, other = ((run / "model.safetensors").read_bytes() for run in runs)
    assert first == second != other and not runs[0].table().equals(runs[2].table())


def test_one_distance_alone_is_turned_round_and_calibrated(programs, tmp_path):
    score_table(60, gaps={"d": -3}).write_csv(tmp_path / "all.csv")
    run = programs.train("data.dev=all.csv", "report=true")
    assert (
        "genuine scores are lower: d" in run.notes()
        and "split into dev and eval by people" in run.notes()
    )
    assert run.measure("d") == run.measure() < 0.1
    assert run.measure(key="cllr") < run.measure(key="min_cllr") + 0.04
    assert programs.evaluate(f"model={run}").table().equals(run.table())
    assert "d looks like a distance" in programs.evaluate("data.eval=all.csv").notes()


def test_cross_validation_by_subject(programs, files):
    run = programs.train("data.dev=dev.csv", "data.folds=4")
    assert run.measure(key="genuine_trials") == 120 and run.measure() < 0.1
    assert "4-fold cross-validation by people" in run.notes()


def test_missing_scores_are_fused_counted_and_shown_by_pattern(programs, files, tmp_path):
    row = pl.int_range(pl.len())
    blanked = score_table(seed=1).with_columns(
        pl.when(row % 2 == 0).then("a"), pl.when(row != 1).then(pl.col("b", "c"))
    )
    blanked.write_csv(tmp_path / "eval.csv")
    run = programs.train(*files)
    counts = run.json("summary")["accounting"]["eval"]
    assert (counts["missing a score"], counts["with no score"]) == (1200, 1)
    patterns = [(own["missing"], own["trials"]) for own in run.measure(key="patterns")]
    assert patterns == [([], 1200), (["a"], 1199), (["a", "b", "c"], 1)]
    assert run.table().filter(pl.col("fused").is_null())["accept"].to_list() == [0]


def test_unlabelled_trials_are_scored(programs, files, tmp_path):
    run = programs.train(*files)
    score_table(seed=1).drop("subject").write_csv(tmp_path / "blind.csv")
    scored = programs.evaluate(f"model={run}", "data.eval=blind.csv", "report=true")
    assert scored.table()["fused"].equals(run.table()["fused"]) and scored.json("metrics") == {}


def test_people_in_both_splits_are_reported(programs, files):
    assert (
        "20 people are in both" in programs.train("data.dev=dev.csv", "data.eval=dev.csv").notes()
    )


def test_the_operating_point_can_be_set_and_changed(programs, files):
    run = programs.train(*files, "operating_point.far=0.001")
    assert "FAR of 0.1%, so the threshold is extrapolated" in run.notes()
    assert run.measure(key="far") < 0.002
    assert "is extrapolated" in programs.evaluate(f"model={run}").notes()
    looser = programs.evaluate(f"model={run}", "operating_point.far=0.2")
    assert looser.measure(key="far") == pytest.approx(0.2, abs=0.03)


def test_runs_are_compared_on_the_same_trials(programs, files):
    good, poor = programs.train(*files), programs.train(*files, "data.columns=[c]")
    compared = programs.evaluate(f"model=[{good},{poor}]", "report=true")
    difference = compared.measure(poor.name, "eer_versus")
    assert difference["difference"] == pytest.approx(poor.measure() - good.measure())
    assert difference["interval"][0] > 0


def test_compared_runs_are_labelled_with_their_own_operating_points(programs, files, capsys):
    strict, usual = programs.train(*files, "operating_point.far=0.01"), programs.train(*files)
    compared = programs.evaluate(f"model=[{strict},{usual}]")
    assert f"{usual.name} on eval, at equal error rates" in capsys.readouterr().out
    expected = f"a FAR of 1% on dev ({strict.name}); equal error rates on dev ({usual.name})"
    assert compared.json("summary")["operating_point"] == expected


def test_a_second_run_replaces_the_first_and_a_failed_one_does_not(programs, files):
    run = programs.train(*files, "output=run", "export=bob")
    programs.train(*files, "output=run", "f1=weighting")
    assert not (run / "scores.bob.txt").exists()
    before = {path: path.read_bytes() for path in run.glob("*.*") if path.is_file()}
    assert "gone.csv" in programs.error("train", "data.dev=gone.csv", "output=run")
    assert "holds a trained model" in programs.error("evaluate", "model=run", "output=run")
    assert "is an input" in programs.error("train", "data.dev=run/scores.csv", "output=run")
    assert before == {path: path.read_bytes() for path in run.glob("*.*") if path.is_file()}


@pytest.mark.parametrize("name", ["josé.csv", "my scores (1).csv", "[a],b=c's.csv", "007"])
def test_awkward_paths(name, programs, tmp_path):
    score_table().write_csv(tmp_path / name)
    assert programs.evaluate(f"data.eval={name}", f"output=out {name}").measure("a") < 0.2


def test_awkward_paths_of_several_systems(programs, tmp_path):
    for column, name in (("a", "josé 1.csv"), ("b", "b (2).csv")):
        score_table().select("claim", "subject", "probe", column).write_csv(tmp_path / name)
    run = programs.train("data.dev={face:josé 1.csv, voice: b (2).csv}")
    assert fusion.load(run).inputs == ["face", "voice"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["fusion=two_step_B"], "step prosody reads 'prosody.*'"),
        (["fusion=nope"], "no fusion named 'nope'; choose from one_step"),
        (["f1=nope"], "no f1 named 'nope'; choose from logistic"),
        (["f1=weighting", "f1.C=2"], "weighting has no C"),
        (["f1.C=-1"], "C must be a positive number"),
        (["+f1.colour=red"], "unexpected keyword argument 'colour'"),
        (["+fuser=logistic"], "with f1=, f2= and f3="),
        (["data.pairs=key.txt"], "as data.key="),
        (["sed=1"], "no setting named sed"),
        (["seed=x"], "seed must be a whole number"),
        (["f1.C=1,10"], "multirun"),
        (["f1.C=(1"], "cannot read 'f1.C=(1'"),
        (["data.format=nope"], "format must be one of"),
        (["output=dev.csv"], "must be a folder"),
        (["sweep=optuna"], "add -m"),
        ([f"device=cuda:{torch.cuda.device_count()}"], "CUDA devices; use device=cpu"),
    ],
)
def test_a_user_error_is_one_line(arguments, cause, programs, files, capsys):
    assert cause in programs.error("train", *files, *arguments)
    assert not capsys.readouterr().err


def test_empty_columns_stop_training_and_are_rejected_in_evaluation(programs, files, tmp_path):
    run = programs.train(*files)
    score_table().with_columns(pl.col("a", "b", "c") * None).write_csv(tmp_path / "empty.csv")
    assert "empty.csv: a is empty" in programs.error("train", "data.dev=empty.csv")
    assert (
        programs.evaluate(f"model={run}", "data.eval=empty.csv", "report=true")
        .table()["accept"]
        .sum()
        == 0
    )


def test_one_class_only_names_the_file(programs, tmp_path):
    pl.DataFrame({"label": [0] * 5, "s": np.arange(5) / 2}).write_csv(tmp_path / "one.csv")
    assert "one.csv: there are no genuine trials" in programs.error("evaluate", "data.eval=one.csv")


def test_spoof_labels_guard_against_attacks_stronger_than_devs(programs, tmp_path):
    def write(name, seed, spoof_score, spoof_label="spoof"):
        kind = np.arange(6000) % 3
        means = np.array([[0, 0], [-5, 0], [0, spoof_score]])[kind]
        scores = np.random.default_rng(seed).normal(size=(6000, 2)) + means
        labels = np.array(["target", "nontarget", spoof_label])[kind]
        pl.DataFrame(scores, ["asv", "cm"]).with_columns(label=labels).write_csv(tmp_path / name)

    write("dev.csv", 0, -12)
    write("plain.csv", 0, -12, "nontarget")
    write("eval.csv", 1, -5)
    labelled, plain = (
        programs.train(f"data.dev={name}.csv", "data.eval=eval.csv") for name in ("dev", "plain")
    )
    assert labelled.measure() < min(0.025, 0.7 * plain.measure())
    assert fusion.load(labelled).network.tree.steps[0].fuser.against_spoofs_ is not None


def test_a_run_says_when_logistic_regression_gains_by_a_negative_weight(programs, tmp_path):
    table = score_table(30, gaps={"face": 2, "lighting": 0})
    table.with_columns(pl.col("face") + 2 * pl.col("lighting")).write_csv(tmp_path / "all.csv")
    files = "data.dev=all.csv", "data.eval=all.csv"
    run, advised = programs.train(*files), programs.train(*files, "fusion=one_step", "f1=logistic")
    assert "with negative weights for lighting; try fusion=one_step f1=logistic" in run.notes()
    assert run.measure(key="logistic", split="dev")["eer"] == advised.measure(split="dev")
    assert advised.measure() < 0.6 * run.measure() and "significantly" not in advised.notes()


def test_the_number_of_threads_changes_no_result(programs, files, monkeypatch):
    monkeypatch.setattr("fusion.tensors.CPU_BLOCK_BYTES", 2**15)  # So that there are many blocks.
    alone = programs.train(*files)
    monkeypatch.setattr("fusion.workers.worker_count", lambda: 3)
    shared = programs.train(*files)
    assert shared.table().equals(alone.table())
    assert shared.json("metrics") == alone.json("metrics")
