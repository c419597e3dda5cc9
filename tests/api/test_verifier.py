import math
import shutil

import numpy as np
import polars as pl
import pytest
import soundfile

import fusion


def files_of(corpus, subject, sessions):
    kinds = {"voice": "wav", "face": "png"}
    return {
        m: [corpus / m / subject / f"{subject}-{s}.{end}" for s in sessions]
        for m, end in kinds.items()
    }


def test_a_model_trained_with_word_times_stays_calibrated_without_them(
    corpus_run, corpus, programs
):
    untimed = programs.evaluate(
        f"model={corpus_run}", f"data.root={corpus}", "data.word_times=false"
    )
    before, after = (run.table().filter(label=0)["fused"].mean() for run in (corpus_run, untimed))
    assert after == pytest.approx(before, abs=1)
    assert untimed.measure(key="far") < corpus_run.measure(key="far") + 0.01


def test_verifying_gives_the_runs_own_scores(corpus, corpus_run, programs, tmp_path, device):
    run = programs.evaluate(f"model={corpus_run}", f"data.root={corpus}", "data.word_times=false")
    system = fusion.load(corpus_run, device)
    system.enrol(**files_of(corpus, "p011", range(4))).save(tmp_path / "p011")
    for subject in ("p011", "p013"):
        verdict = system.verify(tmp_path / "p011", **files_of(corpus, subject, [5]))
        row = run.table().filter(pl.col("probe").str.contains(f"{subject}-5"), claim="p011")
        assert verdict.accept == row["accept"].item() == (subject == "p011")
        assert verdict.llr == pytest.approx(row["fused"].item(), abs=0.02)
        assert verdict.scores["face"] == pytest.approx(row["face"].item(), abs=1e-3)


def test_verifying_with_one_modality_or_none(corpus, corpus_run, tmp_path):
    system, probe = fusion.load(corpus_run), files_of(corpus, "p011", [5])
    template = system.enrol(**files_of(corpus, "p011", range(4)))
    soundfile.write(silence := tmp_path / "silence.wav", np.zeros(8000), 8000)
    face_alone = system.verify(template, face=probe["face"])
    assert (
        face_alone.llr > 0 and not face_alone.problems and math.isnan(face_alone.scores["spectral"])
    )
    assert system.verify(template, face=files_of(corpus, "p011", [0, 1, 2, 3])["face"]).accept
    verdict = system.verify(template, voice=silence, face=probe["face"])
    assert not verdict.accept and math.isnan(verdict.llr) and list(verdict.problems) == ["voice"]
    with pytest.raises(fusion.InputError, match="silence.wav: "):
        system.enrol(voice=[*probe["voice"], silence])
    system.require(["voice", "face"])
    assert system.verify(template, **probe).accept
    assert not system.verify(template, face=files_of(corpus, "p011", [0, 1, 2, 3])["face"]).accept


def test_a_template_of_other_weights_is_refused(corpus, corpus_run):
    system, files = fusion.load(corpus_run), files_of(corpus, "p011", [0])
    template = system.enrol(**files)
    system.matchers["face"].projection.data += 0.1
    with pytest.raises(fusion.InputError, match="another face matcher"):
        system.verify(template, **files)
    with pytest.raises(fusion.InputError, match="call recalibrate"):
        system.verify(system.enrol(**files), **files)


def test_weights_are_hashed_again_only_when_they_change(corpus, corpus_run, monkeypatch):
    system, files = fusion.load(corpus_run), files_of(corpus, "p011", [0])
    template = system.enrol(**files)
    system.matchers["prosody"].typical_variance[1] = math.nan
    padded = system.matcher_digests()
    with monkeypatch.context() as patch:
        patch.setattr("fusion.verifier.weights.digest", pytest.fail)
        assert system.matcher_digests() == padded != template.made_by

    system = fusion.load(corpus_run)
    weights = system.matchers["face"].projection.detach().numpy()
    for _ in range(2):
        assert system.verify(template, **files).accept
        weights[[0, 1]] = weights[[1, 0]]
        with pytest.raises(fusion.InputError, match="another face matcher"):
            system.verify(template, **files)
        weights[[0, 1]] = weights[[1, 0]]


def test_a_damaged_model_is_refused(corpus_run, tmp_path):
    data = bytearray((corpus_run / "model.safetensors").read_bytes())
    data[-100] ^= 1
    (tmp_path / "model.safetensors").write_bytes(data)
    with pytest.raises(fusion.InputError, match="model.safetensors: it is damaged"):
        fusion.load(tmp_path)


def test_the_cache_follows_files_and_settings(corpus, programs, monkeypatch, tmp_path):
    root = shutil.copytree(corpus, tmp_path / "corpus")
    arguments = f"data.root={root}", "matchers=[prosody]", "fusion=one_step", "f1=weighting"
    first = programs.train(*arguments).table()
    with monkeypatch.context() as patch:
        patch.setattr("fusion.training.matching.score_protocol", pytest.fail)
        patch.setattr("fusion.training.features.extract", None)
        again = programs.train(*arguments[:-1], "f1=logistic").table()
    assert first["prosody.log_mean_f0"].equals(again["prosody.log_mean_f0"])
    with monkeypatch.context() as patch:
        patch.setattr("fusion.training.features.extract", None)
        nearest = programs.train(*arguments, "matchers.prosody.neighbours=1").table()
    assert not first["prosody.log_mean_f0"].equals(nearest["prosody.log_mean_f0"])
    shutil.copy(root / "voice/p000/p000-0.wav", root / "voice/p011/p011-8.wav")
    changed = programs.train(*arguments).table().filter(pl.col("fused").ne_missing(first["fused"]))
    assert changed["probe"].unique().to_list() == ["voice/p011/p011-8.wav+face/p011/p011-8.png"]
