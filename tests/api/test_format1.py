"""What release 0.1.0 stored. The fixtures are frozen: a later format adds its own."""

import shutil

import polars as pl
import pytest

import fusion
from tests.support import ROOT, tensor

FOLDER = ROOT / "tests" / "fixtures" / "format1"


@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize("name", ["default", "paper", "supervector"])
def test_models_and_templates_give_their_results(name, saved_again, tmp_path):
    system = fusion.load(FOLDER / f"{name}.safetensors")
    if saved_again:
        system.save(tmp_path / "again")
        system = fusion.load(tmp_path / "again")
    expected = pl.read_csv(FOLDER / f"{name}.csv")
    scores = tensor(expected.select(system.inputs).to_numpy())
    complete = ~scores.isnan().any(1)
    llr, before = system(scores), tensor(expected["fused"])
    assert llr[complete].tolist() == pytest.approx(before[complete].tolist(), abs=1e-6)
    assert llr[~complete].tolist() == pytest.approx(before[~complete].tolist(), abs=0.7)
    probe = {"voice": FOLDER / "probe.flac", "face": FOLDER / "probe.png"}
    verdict = system.verify(FOLDER / f"{name}.template", **probe)
    first = expected.row(0, named=True)
    if name == "default":
        # Its UBM is so small that the release damped every direction, and scored rounding errors.
        del first["spectral"], first["fused"]
    found = {**verdict.scores, "fused": verdict.llr}
    assert {key: found[key] for key in first} == pytest.approx(first, abs=0.01)


@pytest.mark.parametrize("name", ["scores_run", "synthetic_run"])
def test_a_run_folder_is_evaluated_on_its_own_eval_trials(name, programs, tmp_path):
    shutil.copytree(FOLDER, tmp_path, dirs_exist_ok=True)
    before = pl.read_csv(FOLDER / name / "scores.csv")
    after = programs.evaluate(f"model={name}", "report=true").table()
    assert after.select("probe", "claim", "accept").equals(
        before.select("probe", "claim", "accept")
    )
    assert after["fused"].to_numpy() == pytest.approx(before["fused"], abs=1e-3)
    looser = programs.evaluate(f"model={name}", "operating_point.far=0.5")
    assert looser.table()["accept"].sum() > before["accept"].sum()
    assert programs.train("data.dev=scores.csv", f"output={name}").measure() < 0.2


def test_new_saves_are_format_2_and_hold_no_import_path(corpus_run):
    header = (corpus_run / "model.safetensors").read_bytes()
    assert rb"{\"version\": 2" in header and b"fusion.matchers" not in header
    config = (corpus_run / "config.yaml").read_text("utf-8")
    assert "_target_" not in config and "fusion." not in config and "kind: corpus" in config


def test_a_runs_config_cannot_name_code(programs, tmp_path):
    shutil.copytree(FOLDER / "scores_run", tmp_path / "run")
    (tmp_path / "run/config.yaml").write_text("data: {_target_: builtins.print}")
    assert "kind must be one of" in programs.error("evaluate", "model=run")


def test_a_changed_folder_is_refused_since_its_training_people_are_unknown(
    corpus, programs, tmp_path
):
    shutil.copytree(FOLDER / "synthetic_run", tmp_path / "run")
    shutil.copytree(corpus / "face", tmp_path / "own/face")
    (tmp_path / "run/config.yaml").write_text(
        "data: {_target_: fusion.system.sources.CorpusSource, root: own}"
    )
    assert "train it again" in programs.error("evaluate", "model=run")
