"""Known results on public data."""

import numpy as np
import polars as pl
import pytest

import fusion


@pytest.mark.parametrize(
    ("scores", "key", "expected"),
    [
        ("@/bob/dev-4col.txt", None, {"score": 6.731}),
        ("@/bob/dev-5col.txt", None, {"score": 6.731}),
        ("@/bob/test-4col.txt", None, {"score": 4.359}),
        ("@/bob/dev-1.txt", None, {"score": 6.208}),
        ("[@/pyeer/exp1_true.txt,@/pyeer/exp1_false.txt]", None, {"score": 8.092}),
        ("{genuine:@/pyeer/exp2_true.txt,impostor:@/pyeer/exp2_false.txt}", None, {"score": 4.444}),
        ("@/kaldi/scores", "kaldi/trials", {"score": 1.561}),
        ("@/kaldi/scores", "voxceleb/trials.txt", {"score": 1.561}),
        ("@/asvspoof/scores.tsv", "asvspoof/key.tsv", {"asv-score": 30.334, "cm-score": 20.561}),
        (
            "@/../scores/sasv/eval.csv.gz",
            None,
            {"ecapa": 23.836, "aasist": 24.544, "asv2019": 34.487},
        ),
    ],
)
def test_each_layout_gives_its_published_eer(scores, key, expected, programs, real_data):
    folder = real_data / "formats"
    keys = [f"data.key={folder / key}"] if key else []
    run = programs.evaluate(f"data.eval={scores.replace('@', str(folder))}", *keys)
    assert {name: round(100 * run.measure(name), 3) for name in expected} == expected


def test_bobs_missing_scores_and_attacks_are_counted(programs, real_data):
    def counts(name):
        return programs.evaluate(f"data.eval={real_data}/formats/bob/{name}").json("summary")[
            "accounting"
        ]["eval"]

    assert counts("dev-1.txt")["with no score"] == 54
    assert [counts("scores-dev.csv")[kind] for kind in ("genuine", "impostor", "spoof")] == [
        5000
    ] * 3


def test_bssr1_in_one_command(programs, real_data):
    matrices = ",".join(map(str, sorted(real_data.glob("scores/bssr1/*.csv.gz"))))
    run = programs.train(f"data.dev=[{matrices}]", "data.missing={face-C:-1}")
    assert run.measure() < 0.01 < run.measure("face-C")


def test_blanking_a_fifth_of_sasv_leaves_complete_trials_as_good(programs, real_data, tmp_path):
    random = np.random.default_rng(0)
    for split in ("dev", "eval"):
        table = pl.read_csv(real_data / f"scores/sasv/{split}.csv.gz")
        table.write_csv(tmp_path / f"{split}.csv")
        blank = [
            pl.when(pl.Series(random.random(len(table)) > 0.2)).then(n) for n in table.columns[3:]
        ]
        table.with_columns(blank).write_csv(tmp_path / f"blank-{split}.csv")
    whole, blanked = (
        programs.train(f"data.dev={p}dev.csv", f"data.eval={p}eval.csv").table()
        for p in ("", "blank-")
    )
    present = blanked.select(pl.sum_horizontal(pl.col(table.columns[3:]).is_not_null())).to_series()
    assert (blanked["fused"].is_null() == (present == 0)).all() and not blanked.filter(
        present == 0
    )["accept"].sum()
    before, after = (
        fusion.eer(*own.filter(present == 3).select("fused", "label")) for own in (whole, blanked)
    )
    assert after < 1.1 * before


def test_the_papers_recipe_is_as_accurate_as_praat_and_scikit_learn(programs, real_data):
    arguments = f"data.root={real_data}/librispeech_orl", "experiment=paper"
    run = programs.train(*arguments)
    limits = {"spectral": 0.085, "prosody": 0.22, "face": 0.03, "fused": 0.012}
    assert not {
        name: run.measure(name) for name, limit in limits.items() if run.measure(name) > limit
    }
    assert (
        programs.train(*arguments, "data.word_times=false").measure("prosody")
        < run.measure("prosody") + 0.03
    )
