"""A run's figures hold for people who come later."""

import shutil
from itertools import product

import numpy as np
import polars as pl
import pytest
import soundfile
import torch
from PIL import Image

import fusion

QUICK = "f1=weighting", "f2=logistic"


@pytest.fixture
def faces(corpus, tmp_path):
    shutil.copytree(corpus / "face", tmp_path / "own/face")
    return tmp_path / "own/face"


@pytest.mark.parametrize("background", [True, False])
def test_no_matcher_sees_an_eval_person(background, corpus, programs, tmp_path):
    root = shutil.copytree(corpus, tmp_path / "own")
    rows = (root / "samples.csv").read_text().splitlines(keepends=True)
    rows = [row for row in rows if background or "background" not in row]
    (root / "samples.csv").write_text("".join(rows))
    small = "data.root=own", "matchers.spectral.ubm.components=8", "matchers.face.nmf.parts=20"
    before = fusion.load(programs.train(*small, *QUICK)).state_dict()
    for name in (row.split(",")[0] for row in rows if ",eval," in row):
        other = name.replace(name.split("/")[1], "p000")
        shutil.copy(corpus / other, root / name)
    after = fusion.load(programs.train(*small, *QUICK)).state_dict()
    assert all(torch.equal(before[name], after[name]) for name in before)


def test_dev_is_scored_by_matchers_that_never_saw_its_people(faces, programs):
    run, seen = (
        programs.train("data.root=own", f"matcher_training={rule}")
        for rule in ("unseen", "enrolment")
    )
    system, tested = fusion.load(run), set(run.table()["claim"])
    dev = {own.name: sorted(own.iterdir()) for own in faces.iterdir() if own.name not in tested}
    gallery = {person: system.enrol(face=files[:4]) for person, files in dev.items()}
    trials = [
        (verdict.scores["face"], claim == person)
        for person, files in dev.items()
        for probe in files[4:]
        for claim, verdict in system.identify(gallery, face=probe)
    ]
    flattered = fusion.eer(*zip(*trials, strict=True))  # The saved matcher has seen them all.
    assert run.measure("face", split="dev") > 1.2 * flattered
    assert run.measure("face", split="dev") > seen.measure("face", split="dev")
    assert "had not seen their people" in run.notes() and "will do worse" in seen.notes()


def test_a_changed_folder_is_not_tested_on_the_training_people(faces, programs):
    run = programs.train("data.root=own", *QUICK)
    next(faces.glob("p005/*")).unlink()
    (faces / "p006").rename(faces / "renamed")
    again = programs.evaluate(f"model={run}")
    tested = set(again.table()["claim"].replace("renamed", "p006"))
    assert tested == set(run.table()["claim"]) and "18 subjects were left out" in again.notes()


def test_copies_of_a_file_are_counted_and_left_out(faces, programs):
    once = programs.train("data.root=own", *QUICK)
    for path in list(faces.rglob("*.png")):
        shutil.copy(path, path.with_name(f"copy of {path.name}"))
    twice = programs.train("data.root=own", *QUICK)
    assert twice.table().equals(once.table()) and "324 files are copies" in twice.notes()


def test_unusable_samples_are_listed_and_their_probes_rejected(
    corpus, corpus_run, programs, tmp_path
):
    root = shutil.copytree(corpus, tmp_path / "own")
    soundfile.write(root / "voice/p011/p011-8.wav", np.zeros(8000), 8000)
    Image.new("L", (46, 56), 128).save(root / "face/p013/p013-0.png")
    run = programs.evaluate(f"model={corpus_run}", "data.root=own", "report=true")
    listed = run.json("summary")["unusable_samples"]
    assert {"face/p013/p013-0.png", "voice/p011/p011-8.wav"} <= set(listed) and len(listed) < 5
    assert "p011-8.wav" in (run / "report.html").read_text("utf-8")
    silent = run.table().filter(pl.col("probe").str.contains("p011-8"))
    assert (
        silent["face"].count() == 14 and not silent["fused"].count() and not silent["accept"].sum()
    )
    assert run.table().filter(claim="p013", label=1)["accept"].sum() >= 3


def test_orls_later_people_get_the_far_that_was_set(real_data, programs, tmp_path):
    shutil.copytree(real_data / "librispeech_orl/face", tmp_path / "own/face")
    runs = (
        programs.train("data.root=own", "operating_point.far=0.01", f"seed={s}") for s in range(5)
    )
    assert np.mean([run.measure(key="far") for run in runs]) <= 0.015


@pytest.mark.parametrize("seed", [0, 1])
def test_bssr1s_best_pattern_at_most_doubles_the_far(seed, real_data, programs):
    matrices = ",".join(map(str, sorted(real_data.glob("scores/bssr1/*.csv.gz"))))
    run = programs.train(f"data.dev=[{matrices}]", "data.missing={face-C:-1}", f"seed={seed}")
    system, table = fusion.load(run), run.table().filter(label=0)
    scores = table.select(system.inputs).to_numpy()
    patterns = product([False, True], repeat=4)
    accepts = torch.stack(
        [system.decide(torch.tensor(np.where(p, np.nan, scores))) for p in patterns]
    )
    assert accepts.any(0).sum() <= 2 * accepts[0].sum()


def test_a_changed_camera_changes_no_decision_that_was_not_close(real_data, programs, tmp_path):
    root = real_data / "caltech"
    run = programs.train(f"data.root={root}")
    assert run.measure() < 0.04 and len(run.json("summary")["unusable_samples"]) <= 3
    random, changed = np.random.default_rng(0), shutil.copytree(root, tmp_path / "changed")
    for name in run.table()["probe"].unique().sort():
        gain, margins = random.uniform(0.25, 1), random.integers(60, size=(2, 2)).tolist()
        pixels = gain * np.asarray(Image.open(root / name)) + random.uniform(0, 255 * (1 - gain))
        padded = np.pad(pixels.round().astype("u1"), [*margins, (0, 0)], mode="edge")
        (changed / name).chmod(0o644)
        Image.fromarray(padded).save(changed / name, "PNG")
    before, after = run.table(), programs.evaluate(f"model={run}", "data.root=changed").table()
    clear = (before["fused"].abs() > 3) & after["fused"].is_not_null()
    assert clear.sum() > 0.85 * len(before)
    assert before["accept"].filter(clear).equals(after["accept"].filter(clear))
