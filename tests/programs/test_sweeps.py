import os
import shlex
import shutil
import subprocess
import sys
import time

import polars as pl
import pytest
from hydra.core.config_store import ConfigStore

from fusion.cli.sweep import Sweep
from tests.support import ROOT, command, run_process, score_table

GRID = "-m", "normalizer=zscore,histogram", "f1.C=0.0001,0.01,1", "bootstrap=200", "report=false"


def test_a_sweep_ranks_on_dev_and_only_the_winner_sees_eval(programs, files, tmp_path):
    sweep = programs.train(
        *files, "-m", "data.columns=[a,b],[c]", "f1=svm,weighting", "report=true"
    )
    board = sweep.table("leaderboard")
    assert board["dev_eer"].is_sorted() and not any("eval" in name for name in board.columns)
    assert board["as_good_as_best"][0] == 1 and board["as_good_as_best"][2:].to_list() == [0, 0]
    assert list(sweep.glob("*/report.html")) == [sweep / "best" / "report.html"]
    assert (sweep / "leaderboard.png").stat().st_size > 1000
    winner = (sweep / "best").table()
    assert programs.evaluate(f"model={sweep}/{board['job'][0]}").table().equals(winner)
    assert programs.evaluate(f"model={sweep}").table().equals(winner)
    assert (
        programs.train(*shlex.split((sweep / "best/command.txt").read_text())[2:])
        .table()
        .equals(winner)
    )


@pytest.mark.parametrize(
    ("grid", "finished", "cause"),
    [
        (["f1.C=1,-1,-2"], 1, "C must be a positive number"),
        (["f1=svm,weighting", "f1.C=1,10"], 2, "weighting has no C"),
        (["fusion=two_step_A,one_step,three_step"], 1, "reads 'prosody.*'"),
    ],
)
def test_failed_jobs_are_listed_and_the_rest_finish(
    grid, finished, cause, programs, files, tmp_path
):
    assert "2 of" in programs.error("train", *files, "-m", *grid, "output=sweep")
    board = pl.read_csv(tmp_path / "sweep/leaderboard.csv")
    assert (
        board["rank"].count() == finished and (tmp_path / "sweep/best/model.safetensors").exists()
    )
    assert board["failure"].str.contains(cause, literal=True).sum() == 2


def test_finished_jobs_are_repeated_only_if_their_data_changed(programs, files, tmp_path):
    def sweep(values):
        folder = programs.train(*files, "-m", f"f1.C={values}", "output=sweep")
        return {path: path.stat().st_mtime_ns for path in folder.glob("[0-9]/model.safetensors")}

    first, wider = sweep("1,2"), sweep("3,1,2")
    assert len(wider) == 3 and first.items() <= wider.items()
    score_table(seed=5).write_csv(tmp_path / "dev.csv")
    assert len(sweep("1,2")) == 5


def test_a_sweep_fits_each_matcher_once(corpus, programs, monkeypatch):
    from fusion.matchers.face.matcher import FaceMatcher

    fit, calls = FaceMatcher.fit, []
    monkeypatch.setattr(FaceMatcher, "fit", lambda *data: calls.append(1) or fit(*data))
    grid = "matchers.face.shrinkage=0.2,0.4", "normalizer=zscore,histogram", "fusion=one_step"
    grid += ("matcher_training=enrolment",)
    sweep = programs.train(
        f"data.root={corpus}", "matchers=[face_paper]", "cache=null", "-m", *grid
    )
    assert (
        len(sweep.table("leaderboard")) == 4
        and len(calls) == 2
        and not list(sweep.rglob("features"))
    )


@pytest.mark.slow
def test_optuna_gives_each_fuser_its_own_settings(programs, files):
    search = *files, "-m", "sweep=optuna", "sweep.trials=8", "fusion=one_step"
    board = programs.train(*search).table("leaderboard")
    assert len(board) == 8 and "f2" not in board.columns
    assert (board["f1.C"].is_null() == (board["f1"] == "weighting")).all()
    assert (board["f1.gamma"].is_null() == (board["f1"] != "svm")).all()
    own = programs.train(*search, "f1.C=interval(0.1,0.2)").table("leaderboard")
    assert own["f1.C"].is_between(0.1, 0.2).all() and "f1" not in own.columns


def test_a_faulty_eval_file_still_leaves_the_leaderboard(programs, files, tmp_path):
    programs.train(*files, "-m", "f1=weighting,logistic", "output=s")
    (tmp_path / "eval.csv").write_text("")
    assert "eval.csv: the file is empty" in programs.error(
        "train", *files, "-m", "f1.C=1,2", "output=s"
    )
    assert pl.read_csv(tmp_path / "s/leaderboard.csv")["f1.C"].sort().to_list() == [1, 2]
    assert not (tmp_path / "s/best/model.safetensors").exists()


@pytest.mark.slow
def test_a_sweep_follows_files_outside_the_corpus(corpus, programs, tmp_path):
    faces = shutil.copytree(corpus / "face", tmp_path / "face")
    manifest = pl.read_csv(corpus / "samples.csv").filter(modality="face")
    (tmp_path / "own").mkdir()
    manifest.with_columns(path="../" + pl.col("path")).write_csv(tmp_path / "own/samples.csv")
    sweep = "data.root=own", "matchers=[face_paper]", "fusion=one_step", "-m", "output=s"
    programs.train(*sweep)
    shutil.copy(faces / "p000/p000-0.png", faces / "p010/p010-8.png")
    assert len(list(programs.train(*sweep).glob("[0-9]"))) == 2


def test_a_missing_extra_names_its_install_command(programs, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    assert 'pip install -e ".[optuna]"' in programs.error("train", "-m", "sweep=optuna")
    monkeypatch.delitem(ConfigStore.instance().repo["hydra"]["launcher"], "joblib.yaml")
    assert 'pip install -e ".[joblib]"' in programs.error("train", "-m", "hydra/launcher=joblib")


def test_hydras_globs_params_and_batches(programs, files, monkeypatch):
    launch, batches = Sweep._launch, []

    def counting(sweep, jobs):
        usual = sweep.launcher.launch
        sweep.launcher.launch = lambda batch, first: (
            batches.append(len(batch)) or usual(batch, first)
        )
        return launch(sweep, jobs)

    monkeypatch.setattr(Sweep, "_launch", counting)
    sweeper = "hydra.sweeper.max_batch_size=4", "+hydra.sweeper.params.seed='0,1'"
    sweep = programs.train(*files, "-m", "normalizer=glob(*)", "f1=weighting", *sweeper)
    assert set(sweep.table("leaderboard")["normalizer"]) == {"zscore", "histogram", "impostor"}
    assert batches == [4, 2, 1]


@pytest.fixture
def serial(programs, files):
    return programs.train(*files, *GRID).table("leaderboard")


@pytest.mark.slow
@pytest.mark.parametrize(
    "launcher",
    [
        ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"],
        ["hydra/launcher=submitit_local"],
        [
            "hydra/launcher=slurm",
            "hydra.launcher.gpus_per_node=null",
            "hydra.launcher.cpus_per_task=1",
            "hydra.sweeper.max_batch_size=4",  # .ci/slurm takes no larger array.
        ],
    ],
    ids=["joblib", "submitit", "slurm"],
)
def test_every_launcher_gives_the_same_leaderboard(launcher, serial, files, tmp_path):
    if "hydra/launcher=slurm" in launcher and not (
        os.environ.get("FUSION_SLURM") and shutil.which("sbatch")
    ):
        pytest.skip("FUSION_SLURM does not say that this machine's Slurm may be used")
    run_process(command("train", *files, *GRID, *launcher, "output=sweep"), tmp_path, timeout=900)
    assert pl.read_csv(tmp_path / "sweep/leaderboard.csv").equals(serial)


@pytest.mark.slow
def test_a_killed_sweep_resumes(serial, files, tmp_path):
    line = command("train", *files, *GRID)
    with subprocess.Popen(line, cwd=tmp_path) as process:
        while not list(tmp_path.glob("outputs/*/2/metrics.json")):
            assert process.poll() is None
            time.sleep(0.005)
        process.kill()
    [folder] = tmp_path.glob("outputs/*")
    written = (folder / "0/model.safetensors").stat().st_mtime_ns
    assert "the others finished before" in run_process(line, tmp_path)
    assert (folder / "0/model.safetensors").stat().st_mtime_ns == written
    assert pl.read_csv(folder / "leaderboard.csv").equals(serial)


def test_the_slurm_launcher_asks_for_one_gpu_a_job():
    shown = run_process(command("train", "hydra/launcher=slurm", "--cfg", "hydra"), ROOT)
    assert (
        "gpus_per_node: 1" in shown and "SlurmLauncher" in shown and "max_batch_size: 1000" in shown
    )


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_other_processes_find_a_users_own_fuser(launcher, files, tmp_path):
    (tmp_path / "mine/fuser").mkdir(parents=True)
    (tmp_path / "mine/fuser/mine.yaml").write_text("_target_: own_fuser.Mine")
    (tmp_path / "mine/own_fuser.py").write_text(
        "import fusion\nclass Mine(fusion.MatcherWeighting): ..."
    )
    sweep = "-m", "--config-dir", "mine", "f1=mine,logistic", f"hydra/launcher={launcher}"
    run_process(command("train", *files, *sweep, "output=sweep", "report=false"), tmp_path)
    assert pl.read_csv(tmp_path / "sweep/leaderboard.csv")["rank"].count() == 2
