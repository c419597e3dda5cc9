import numpy as np
import polars as pl
import pytest

from fusion.datasets.chimeric import pair_trials
from tests.support import as_trials, score_table


@pytest.fixture
def attacked(tmp_path):
    """One genuine trial in three is a spoof: A1 scores as a genuine one does, and A2 far lower."""
    for seed, split in enumerate(("dev", "eval")):
        table, genuine = score_table(probes=12, seed=seed), pl.col("claim") == pl.col("subject")
        take = pl.col("probe").str.split("-").list.last().cast(pl.Int32) % 6
        attack = pl.when(genuine).then(take.replace_strict({0: "A1", 1: "A2"}, default=None))
        sex = pl.col("claim").str.contains("[02468]$").replace_strict({True: "f", False: "m"})
        table = table.with_columns(attack=attack, Sex=sex)
        weaker = pl.col("a", "b", "c") - 6 * pl.col("attack").eq_missing("A2")
        table.with_columns(weaker).write_csv(tmp_path / f"{split}.csv")
    return "data.dev=dev.csv", "data.eval=eval.csv"


def test_results_by_side_columns_in_both_programs(programs, attacked, capsys):
    run = programs.train(*attacked, "by=[sex,attack]", "report=true")
    table, by = run.table(), run.measure(key="by")
    for sex in "fm":
        genuine = table.filter(Sex=sex, label=1)
        assert by["sex"][sex]["frr"] == pytest.approx(1 - genuine["accept"].mean())
    for attack in ("A1", "A2"):
        assert by["attack"][attack]["iapar"] == table.filter(attack=attack)["accept"].mean()
    assert by["attack"]["A2"]["eer"] < 0.01 and 0.35 < by["attack"]["A1"]["eer"] < 0.65
    assert run.measure("a", "by")["sex"]["f"]["eer_versus"]["system"] == "fused"
    assert "spoofs accepted (IAPAR)" in capsys.readouterr().out
    page = (run / "report.html").read_text("utf-8")
    assert "Spoofs and other people" in page and 'id="groups_2"' in page
    again = programs.evaluate(f"model={run}", "by=[sex,attack]")
    assert again.measure(key="by")["sex"]["f"]["frr"] == by["sex"]["f"]["frr"]
    compared = programs.evaluate(f"model={{one:{run},two:{run}}}", "by=sex")
    assert compared.measure("two", "by")["sex"]["m"]["eer_versus"]["difference"] == 0
    plain = programs.evaluate("data.eval=eval.csv", "by=sex", "bootstrap=0", "report=true")
    assert plain.measure("a", "by")["sex"]["m"]["eer"] == run.measure("a", "by")["sex"]["m"]["eer"]


def test_the_worst_trials_and_people_are_named(programs, files):
    run = programs.train(*files)
    worst, table = run.json("summary")["worst"], run.table()
    genuine, others = table.filter(label=1), table.filter(label=0)
    assert [t["probe"] for t in worst["trials"][:5]] == genuine.sort("fused")["probe"][:5].to_list()
    assert table["fused"][worst["trials"][5]["row"] - 1] == others["fused"].max()
    first = next(row for row in worst["people"] if row["fault"] == "accepted as others")
    accepts = dict(others.group_by("subject").agg(pl.sum("accept")).rows())
    assert first["errors"] == accepts[first["person"]] == max(accepts.values())


def test_a_manifests_columns_reach_the_trials(programs, tmp_path):
    random, rows = np.random.default_rng(0), []
    for person in range(30):
        for modality, mean in zip(("iris", "palm"), random.normal(size=(2, 8)), strict=True):
            for take in range(5):
                np.save(
                    tmp_path / (name := f"{modality}{person}-{take}.npy"),
                    mean + random.normal(size=8),
                )
                side = "fm"[person % 2], 20 + person + take / 10 if modality == "iris" else None
                rows.append((name, f"p{person}", modality, *side))
    manifest = pl.DataFrame(rows, ["path", "subject", "modality", "Sex", "age"], orient="row")
    manifest.write_csv(tmp_path / "samples.csv")
    run = programs.train("data.root=.", "fusion=one_step", "f1=logistic", "by=[sex,age]")
    table, by = run.table(), run.measure(key="by")
    ages = dict(manifest.select("path", "age").rows())
    assert table["age"].to_list() == [ages[probe.split("+")[0]] for probe in table["probe"]]
    assert len(by["age"]) == 4
    assert {sex: found["trials"] for sex, found in by["sex"].items()} == dict(
        table["sex"].value_counts().rows()
    )
    reread = programs.evaluate(f"data.eval={run}/scores.csv", "by=sex")
    assert set(reread.json("metrics")["eval"]) == set(run.json("metrics")["eval"])


def test_chimeric_trials_keep_each_modalitys_columns():
    def sex(column):
        return pl.col(column).str.contains("[02468]$").replace_strict({True: "f", False: "m"})

    voice = score_table(gaps={"a": 2}).with_columns(sex=sex("subject"), take=pl.col("probe"))
    face = score_table(seed=1, gaps={"b": 2}).with_columns(sex=sex("subject"))
    ids = pair_trials({"voice": as_trials(voice), "face": as_trials(face)}, 200, 0, False).ids
    heard, seen = ids.select(sex("voice.subject"), sex("face.subject"))
    assert ids["voice_sex"].equals(heard) and ids["face_sex"].equals(seen)
    assert ids["sex"].to_list() == [
        a if a == b else f"{a}+{b}" for a, b in zip(heard, seen, strict=True)
    ]
    assert ids["take"].equals(ids["probe"].str.split("+").list.first())


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("by=[age]", "no side column named 'age'; choose from claim"),
        ("measures=[eer,speed]", "measures must be one of eer"),
        ("priors=[5]", "priors: each must be between 0 and 1"),
    ],
)
def test_bad_settings_stop_the_run_before_training(setting, cause, programs, files, monkeypatch):
    monkeypatch.delattr("fusion.cli.train.train")
    assert cause in programs.error("train", *files, setting)
    assert cause in programs.error("evaluate", "data.eval=eval.csv", setting)


def test_an_unknown_column_stops_a_corpus_before_extraction(programs, corpus, monkeypatch):
    monkeypatch.delattr("fusion.cli.train.training_dataset")
    assert "named 'accent'" in programs.error("train", f"data.root={corpus}", "by=accent")
