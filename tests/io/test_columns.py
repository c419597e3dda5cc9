"""Only scores are fused, and nothing is dropped without a count."""

import gzip
import io
import shlex
import tarfile
import zipfile

import numpy as np
import polars as pl
import pytest

import fusion
from fusion import InputError, read_trials
from fusion.io import packing
from tests.support import score_table

TABLE = score_table(12, 4, gaps={"face": 2.5, "voice": 2})
TABLE = TABLE.with_columns(y=pl.col("claim") == pl.col("subject")).sort("y", maintain_order=True)
Y, TABLE = TABLE["y"].to_numpy(), TABLE.drop("y")
ROWS, PERSON = np.arange(len(Y)), TABLE["subject"].rank("dense").to_numpy()
NOISE = np.random.default_rng(1).normal(size=len(Y))
TEXT = TABLE.write_csv()


@pytest.fixture
def read(tmp_path):
    def read_table(text=None, name="t.csv", options=None, **columns):
        text = text or TABLE.with_columns(**columns).write_csv()
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_trials(tmp_path / name, **options or {})

    return read_table


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("user_id", PERSON),
        ("Unnamed: 0", ROWS),
        ("k", ROWS[::-1] * 3),
        ("flag", Y * 1),
        ("flag", ~Y * 1.0),
        ("kind", np.where(Y, 0, 1 + ROWS % 2)),
        ("bonus", np.where(Y, NOISE, np.nan)),
        ("when", 1.7e9 + ROWS * 0.37),
        ("date", np.full(len(Y), "01.02.2024")),
        ("quality.grade", np.where(ROWS % 2, "good", "poor")),
        ("site2", ROWS % 5),
        ("height", 1.5 + PERSON / 37),
        ("durationSeconds", NOISE + 9),
        ("code", np.char.zfill(ROWS.astype(str), 4)),
    ],
)
def test_a_label_an_id_an_index_a_time_or_a_group_is_kept_aside(name, values, read):
    trials = read(**{name: values})
    assert trials.names == ["face", "voice"] and f"not fused: {name} (" in trials.notes[0]
    kept, given = trials.ids[name][-1], values[-1]
    assert kept == given if isinstance(given, str) else float(kept) == given


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("finger", (20 + 6 * NOISE + 15 * Y).round()),
        ("coarse", (NOISE + 2 * Y).round()),
        ("speaker", NOISE + 2 * Y),
        ("face_id", NOISE + 2 * Y),
        ("perfect", NOISE + 20 * Y),
        ("useless", NOISE),
    ],
)
def test_whole_or_oddly_named_scores_are_scores(name, values, read):
    assert read(**{name: values}).names == ["face", "voice", name]


@pytest.mark.parametrize(
    ("name", "values"),
    [("my vote", (NOISE + 2 * Y > 1) * 1), ("t", ROWS / 7), ("time", NOISE + 3 * Y + 9)],
)
def test_where_it_could_be_either_the_run_asks_and_its_advice_works(
    name, values, programs, tmp_path
):
    TABLE.with_columns(**{name: values}).write_csv(tmp_path / "t.csv")
    error = programs.error("evaluate", "data.eval=t.csv")
    assert f"t.csv: {name} could be a score" in error
    run = programs.evaluate("data.eval=t.csv", *shlex.split(error.partition("as in ")[2]))
    assert list(run.json("metrics")["eval"]) == ["face", "voice"]
    assert run.table()[name].to_list() == pytest.approx(values)
    assert programs.evaluate("data.eval=t.csv", f"data.columns=[{name}]").measure(name) < 0.5


def test_a_copy_of_the_label_is_never_fused_even_on_request(read):
    with pytest.raises(InputError, match="flag gives the label away"):
        read(options={"columns": ["face", "flag"]}, flag=Y * 1)


def test_the_label_and_the_id_are_not_fused_but_are_written(programs, tmp_path):
    table = TABLE.with_columns(
        is_genuine=Y * 1, user_id=PERSON, fused=pl.lit("x"), problem=pl.lit("no")
    )
    table.write_csv(tmp_path / "t.csv")
    run = programs.train("data.dev=t.csv", "data.eval=t.csv")
    assert fusion.load(run).inputs == ["face", "voice"] and 0 < run.measure() < 0.1
    assert "is_genuine as label" in run.notes() and run.table()["accept"].sum() > 40
    assert run.table()["user_id"].to_list() == PERSON.tolist()
    assert run.table().select("fused_given", "problem_given").row(0) == ("x", "no")


def test_a_keys_labels_judge_the_columns_and_a_model_binds_its_own(programs, tmp_path):
    finger = (20 + 6 * NOISE + 15 * Y).round()
    TABLE.drop("subject").with_columns(flag=Y * 1, finger=finger).write_csv(tmp_path / "t.csv")
    TABLE.select("claim", "probe", label=Y).write_csv(tmp_path / "key.csv")
    run = programs.train("data.dev=t.csv", "data.eval=t.csv", "data.key=key.csv")
    assert fusion.load(run).inputs == ["face", "voice", "finger"]
    TABLE.with_columns(finger=ROWS).write_csv(tmp_path / "new.csv")
    assert (
        programs.evaluate(f"model={run}", "data.eval=new.csv").table()["finger"].max() == ROWS[-1]
    )


@pytest.mark.parametrize(
    ("label", "attack", "expected"),
    [
        ("target", "no", 1),
        ("target", "A07", 1),
        ("nontarget", "A07", 0),
        ("0", "A07", 2),
        ("0", "no", 0),
    ],
)
def test_an_attack_never_overrules_a_label(label, attack, expected, read):
    assert read(f"label,attack,s\n{label},{attack},0.5\n").labels.tolist() == [expected]


@pytest.mark.parametrize(
    "form",
    [
        "tensor([{}])",
        "tensor({}, device='cuda:0', grad_fn=<SumBackward0>)",
        "np.float32({})",
        "[{}]",
    ],
)
def test_printed_tensors_are_numbers(form, read):
    rows = [f"{y},{form.format(s)},0.5\n" for y, s in ((1, 0.53), (0, "-1.2e-05"), (0, "3."))]
    assert read("label,face,voice\n" + "".join(rows)).scores[:, 0].tolist() == [0.53, -1.2e-5, 3]


def test_a_first_row_without_a_score_is_a_trial(read):
    trials = read("a p1 None\nb p1 0.1\na p2 0.3\nb p2 0.2\n")
    assert trials.scores[:, 0].nan_to_num(9).tolist() == [9, 0.1, 0.3, 0.2]
    assert len(read("a,p1,\nb,p1,0.1\na,p2,0.3\nb,p2,0.2\n")) == 4
    with pytest.raises(InputError, match="line 1, column 3: 'failed' is not a number"):
        read("a p1 failed\nb p1 0.1\na p2 0.3\nb p2 0.2\n")


@pytest.mark.parametrize("join", [" ".join, ",".join, lambda s: f"[{', '.join(s)}]", "\n".join])
def test_a_class_may_be_on_one_line(join, tmp_path):
    for name, side in (("genuine", Y), ("impostor", ~Y)):
        (tmp_path / name).write_text(join([str(s) for s in TABLE["face"].filter(side)]))
    trials = read_trials([tmp_path / "impostor", tmp_path / "genuine"])
    assert (
        trials.scores[:, 0].tolist() == TABLE["face"].to_list()
        and (trials.genuine.numpy() == Y).all()
    )


def test_the_rest_of_a_line_is_never_dropped(read, tmp_path):
    with pytest.raises(InputError, match="line 3 has more cells"):
        read("label,s\n1,0.5\n0,0.2,,0.7\n1,0.4\n")
    files = {name: tmp_path / name for name in ("genuine", "impostor")}
    for path in files.values():
        path.write_text("0.1 0.2\n0.3 0.4\n")
    with pytest.raises(InputError, match="several scores.*as in .face,voice."):
        read_trials(files)
    assert read_trials(files, format=["face", "voice"]).scores.shape == (4, 2)


@pytest.mark.parametrize(
    ("text", "counted"),
    [
        (TEXT + "Total,,,12.5,3\n", "rows of totals"),
        (TEXT + "\nMean:,0.5\n", "rows of totals"),
        (TEXT.replace("\n", "\nid,id,-,LLR,dB\n", 1), "rows of units"),
        ("March's scores\n" + TEXT, "titles"),
    ],
)
def test_what_is_no_trial_is_passed_over_and_counted(text, counted, read):
    trials = read(text)
    assert trials.scores.equal(read().scores) and trials.accounting[f"passed over: {counted}"] == 1


def test_a_person_may_be_named_max(read):
    assert len(read("claim,label,s\nAnn,1,0.5\nMax,0,0.1\nMax,1,0.7\n")) == 3


def archive(kind, members):
    if kind == "zip":
        with zipfile.ZipFile(data := io.BytesIO(), "w") as file:
            for name, content in members.items():
                file.writestr(name, content)
        return data.getvalue()
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as file:
        for name, content in members.items():
            (entry := tarfile.TarInfo(name)).size = len(content)
            file.addfile(entry, io.BytesIO(content))
    return data.getvalue()


@pytest.mark.parametrize("kind", ["zip", "tar.gz", "tgz"])
def test_an_archive_of_one_table_is_read_and_one_of_two_names_them(kind, read):
    members = {
        "README.txt": b"Hello",
        "__MACOSX/._t.csv": b"\0",
        "run/t.csv.gz": gzip.compress(TEXT.encode()),
    }
    trials = read(archive(kind, members), f"t.{kind}")
    assert trials.scores.equal(read().scores)
    assert trials.accounting["passed over: other members of the archive"] == 2
    with pytest.raises(InputError, match=r"2 tables \(dev.csv, eval.csv\)"):
        read(archive(kind, dict.fromkeys(["dev.csv", "eval.csv"], TEXT.encode())), f"t.{kind}")


@pytest.mark.parametrize(
    ("row", "blocks", "limit"), [(b"1,0\n", 150, "rows"), (b"x" * 900 + b",0\n", 10_000, "bytes")]
)
def test_a_huge_table_is_refused_before_any_of_it_is_parsed(row, blocks, limit, read, monkeypatch):
    monkeypatch.setattr(pl, "read_csv", None)
    monkeypatch.setattr(packing, "SURE_BYTES", 2**24)
    block = gzip.compress(row * (10**6 if limit == "rows" else 2000))
    with pytest.raises(InputError, match=f"past the limit of .* {limit}"):
        read(gzip.compress(b"claim,s\n") + block * blocks, "t.csv.gz")


def test_a_long_id_is_refused(read):
    with pytest.raises(InputError, match="line 2, column claim: 'xxx.* limit of 1,000 bytes"):
        read(f"claim,label,s\n{'x' * 2000},1,0.5\n")


def test_an_id_typed_in_another_case_is_matched_or_questioned(read, tmp_path):
    with pytest.raises(InputError, match="t.csv: the claim 'ANN' and the subject 'Ann' may be one"):
        read("claim,subject,s\nANN,Ann,0.5\nAnn,Bob,0.1\n")
    (tmp_path / "key").write_text("ANN u1 1.000000e+00\nAnn u2 0\nBob u1 0.000000e+00\n")
    trials = read("Ann u1 0.5\nBob u1 0.1\n", options={"key": tmp_path / "key"})
    assert trials.labels.tolist() == [1, 0]
