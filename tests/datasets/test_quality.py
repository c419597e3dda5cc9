"""The quality of a corpus's trials, and the degraded dev trials that show its effect."""

import shutil
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch

import fusion
from fusion.datasets.chimeric import concatenate, pair_trials
from fusion.datasets.corpora import CorpusFolder
from fusion.frontends.base import Problem
from fusion.frontends.speech import SpeechFrontEnd
from fusion.splits import make_folds
from fusion.training.degraded_trials import crop_lengths
from tests.support import as_trials, corpus_dataset, score_table

SECONDS, VOICES, FACES = (
    "quality.voice_probe_log_seconds",
    "quality.voice_enrolment_log_count",
    "quality.face_enrolment_log_count",
)


def table_of(trials):
    columns = trials.by_name() | trials.quality | {"label": trials.labels}
    return trials.ids.with_columns(**{name: v.numpy() for name, v in columns.items()})


def counts(table, name):
    return table[name].exp().round()


@pytest.fixture(scope="module")
def dataset(corpus, corpus_run, cache):
    return corpus_dataset(CorpusFolder(corpus), cache)


def embeddings(root, samples):
    random = np.random.default_rng(0)
    for person in range(12):
        (root / f"iris/p{person}").mkdir(parents=True)
        for i, vector in enumerate(random.normal(size=8) + random.normal(size=(samples, 8))):
            np.save(root / f"iris/p{person}/p{person}-{i}.npy", vector)
    return CorpusFolder(root)


def test_verifying_decides_with_the_runs_own_quality(
    dataset, corpus, corpus_run, tmp_path, monkeypatch
):
    system, given = fusion.load(corpus_run), {}
    tables = system.fusion.tables
    monkeypatch.setattr(system.fusion, "tables", lambda row: given.update(row) or tables(row))
    voices, faces = (sorted(corpus.glob(f"{kind}/p011/*")) for kind in ("voice", "face"))
    template = system.enrol(voice=voices[:4], face=faces[:4])
    template.save(tmp_path / "ann")
    verdict = system.verify(tmp_path / "ann", voice=voices[5], face=faces[5])
    row = table_of(trials := dataset.splits["eval"]).filter(
        pl.col("probe").str.contains("p011-5"), claim="p011"
    )
    assert len(trials.quality) == 10 and not trials.quality.keys() & verdict.scores.keys()
    measured = template.quality | {name: value.item() for name, value in given.items()}
    for name in trials.quality:
        assert measured[name] == pytest.approx(row[name].item(), abs=1e-3), name
    enrolled = np.exp(given["quality.voice_enrolment_log_seconds"].item())
    assert enrolled == pytest.approx(4 * given[SECONDS].exp().item(), rel=0.25)

    given.clear()
    system.verify(replace(template, quality={}), voice=voices[5])
    known = {name for name in trials.quality.keys() & given if not given[name].isnan()}
    assert known == {SECONDS, "quality.voice_probe_snr_db"}


def test_degraded_trials_mix_the_faults_and_are_harder(dataset):
    dev, degraded = table_of(dataset.splits["dev"]), table_of(dataset.degraded)
    assert set(degraded["claim"]) == set(dev["claim"]) and degraded.columns == dev.columns
    assert degraded["label"].mean() == pytest.approx(dev["label"].mean())
    whole = degraded.join(dev, on=["claim", "probe"], suffix="_dev", maintain_order="left")
    short = whole[SECONDS] < whole[f"{SECONDS}_dev"]
    assert short.mean() == pytest.approx(2 / 3, abs=0.05)
    assert degraded[SECONDS].exp().min() == pytest.approx(1.5, abs=0.3)
    voices, faces = counts(degraded, VOICES), counts(degraded, FACES)
    assert set(voices) == set(faces) == {1, 2, 4} and (voices != faces).mean() > 0.3
    assert len(set(zip(short, voices, strict=True))) == 6
    loss = whole["spectral_dev"] - whole["spectral"]
    genuine = whole["label"] == 1
    assert loss.filter(~short & (voices == 4)).abs().max() < 1e-3
    assert loss.filter(genuine & short & (voices == 4)).mean() > 0.1
    assert loss.filter(genuine & ~short & (voices == 1)).mean() > 0.1
    # The face matcher was trained on dev, so only the same held-out copies give the same scores.
    assert (whole["face_dev"] - whole["face"]).filter(faces == 4).abs().max() < 1e-4


def test_crops_suit_the_recordings_length():
    assert crop_lengths(12) == [1.5, 3, 6] and crop_lengths(2) == [1, 1.3, 1.6]


def test_chimeric_degraded_trials_share_devs_folds(dataset, corpus, cache, monkeypatch):
    monkeypatch.setattr("fusion.training.degraded_trials.MAX_TRIALS", 600)
    paired = corpus_dataset(CorpusFolder(corpus, chimeric=True, trials=4000), cache)
    assert len(paired.degraded) == 2000
    tried = [
        t.ids["probe"].str.split("+").list.first() for t in (paired.degraded, paired.splits["dev"])
    ]
    assert tried[0].n_unique() < 0.8 * tried[1].n_unique()
    both = concatenate([paired.splits["dev"], paired.degraded])
    assert (make_folds(both, 0).held_out >= 0).double().mean() > 0.95
    table = table_of(paired.degraded)
    assert len(set(zip(counts(table, VOICES), counts(table, FACES), strict=True))) == 9
    for trials in (paired.splits["eval"], paired.gallery):
        assert trials.quality.keys() == dataset.degraded.quality.keys()
        by_probe = table_of(trials).group_by(pl.col("probe").str.split("+").list.first())
        assert by_probe.agg(pl.col(SECONDS).n_unique())[SECONDS].max() == 1


def test_people_are_dealt_as_in_dev_though_one_has_no_degraded_trial():
    tables = {name: score_table(seed=i, gaps={name: 2.0}) for i, name in enumerate("ab")}
    without_one = (pl.col("claim") != "p0-0") & (pl.col("subject") != "p0-0")
    whole = {name: as_trials(table) for name, table in tables.items()}
    fewer = {name: as_trials(table.filter(without_one)) for name, table in tables.items()}
    dev, degraded = (pair_trials(parts, 2000, 0, True, beside=whole) for parts in (whole, fewer))
    assert (make_folds(concatenate([dev, degraded]), 0).held_out >= 0).all()


def test_a_refused_crop_is_left_out_without_a_word(corpus, tmp_path, monkeypatch):
    for person in range(6):
        shutil.copytree(corpus / f"voice/p00{person}", tmp_path / f"own/voice/p00{person}")
    forward = SpeechFrontEnd.forward

    def fussy(self, samples):
        found = zip(samples, forward(self, samples), strict=True)
        return [Problem("short") if sample.seconds else cleaned for sample, cleaned in found]

    monkeypatch.setattr(SpeechFrontEnd, "forward", fussy)
    found = corpus_dataset(CorpusFolder(tmp_path / "own"), tmp_path, ["prosody"])
    assert "short" not in found.problems.values() and not found.degraded.refused.any()
    assert len(found.degraded) == (~found.splits["dev"].refused).sum()


def test_embeddings_are_degraded_by_their_number_within_a_trial_list(tmp_path):
    source = embeddings(tmp_path / "own", samples=8)
    dev = corpus_dataset(source, tmp_path).splits["dev"]
    listed = dev.ids.select("claim", "probe").gather_every(5)
    listed.write_csv(tmp_path / "own/trials.csv")
    degraded = corpus_dataset(source, tmp_path).degraded
    [(name, log_count)] = degraded.quality.items()
    assert name == "quality.iris_enrolment_log_count"
    assert log_count.exp().round().unique().tolist() == [1, 2, 3]
    assert set(degraded.ids.select("claim", "probe").rows()) == set(listed.rows())
    assert corpus_dataset(source, tmp_path, degrade=False).degraded is None


def test_single_enrolment_samples_cannot_be_degraded(tmp_path):
    found = corpus_dataset(embeddings(tmp_path / "own", samples=3), tmp_path)
    assert found.degraded is None
    assert not found.splits["dev"].quality["quality.iris_enrolment_log_count"].any()


def test_lost_measures_are_taken_again(corpus, tmp_path):
    for person in range(6):
        shutil.copytree(corpus / f"voice/p00{person}", tmp_path / f"own/voice/p00{person}")
    arguments = CorpusFolder(tmp_path / "own"), tmp_path, ["prosody"]
    before = corpus_dataset(*arguments, degrade=False).splits["dev"].quality[SECONDS]
    shutil.rmtree(tmp_path / "measures")
    after = corpus_dataset(*arguments, degrade=False).splits["dev"].quality[SECONDS]
    assert torch.allclose(before, after, equal_nan=True)
