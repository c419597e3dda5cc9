import gzip
import unicodedata
import zipfile

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fusion import InputError, eer, read_trials
from fusion.io import packing
from fusion.io.scores.writer import export, write_table
from fusion.splits import halve
from tests.support import as_trials, score_table

CLEAN = """claim,subject,probe,label,face,voice
José,José,u1,target,1.5,-0.25
José,Zoë,u2,nontarget,-2.125,0.001
Zoë,Zoë,u3,target,0.75,
Zoë,José,u4,nontarget,0.5,12.5
"""


@pytest.fixture
def write(tmp_path):
    def write_file(text, name="scores.txt"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write_file


def content(trials):
    return (
        trials.names,
        trials.scores.nan_to_num(-99).tolist(),
        trials.labels.tolist(),
        trials.ids.rows(),
    )


VARIANTS = {
    "decimal commas": lambda t: t.replace(",", ";").replace(".", ","),
    "tabs": lambda t: t.replace(",", "\t"),
    "mark and CRLF": lambda t: "\ufeff" + t.replace("\n", "\r\n"),
    "title": lambda t: "Scores of March, all systems\n\n" + t,
    "empty rows": lambda t: t.replace("\n", "\n,,,,,\n\n"),
    "capitals": lambda t: t.replace("label", "Label").replace("target", "TARGET"),
    "spaces": lambda t: t.replace(",", " , "),
    "decomposed accents": lambda t: unicodedata.normalize("NFD", t),
    "no last newline": str.rstrip,
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_table_as_people_save_it(variant, write):
    assert content(read_trials(write(VARIANTS[variant](CLEAN)))) == content(
        read_trials(write(CLEAN))
    )


def test_compressed_parquet_and_xlsx(write, tmp_path):
    frame = pl.read_csv(CLEAN.encode())
    frame.write_parquet(tmp_path / "a.parquet")
    frame.write_excel(tmp_path / "a.xlsx")
    for path in (
        tmp_path / "a.parquet",
        tmp_path / "a.xlsx",
        write(gzip.compress(CLEAN.encode()), "a.gz"),
    ):
        assert content(read_trials(path)) == content(read_trials(write(CLEAN)))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("0.75", "0.7x"), "line 4, column face: '0.7x' is not a number"),
        (CLEAN.replace("u3,target", "u3,maybe"), "line 4, column label: 'maybe' is not a label"),
        (CLEAN.replace("12.5", "12,5"), "line 5 has more cells"),
        (CLEAN.replace(",12.5", ""), "line 5 has fewer cells"),
        (CLEAN.replace("voice", "face"), "two columns named face"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("", "empty"),
        ("1 2 3\n4 5 6\n7 8 9\n", "give data.format="),
    ],
)
def test_faults_name_the_file_the_place_and_the_cause(text, cause, write):
    with pytest.raises(InputError, match=f"scores.txt: .*{cause}"):
        read_trials(write(text))


def test_a_table_past_the_limit_is_refused(write, monkeypatch):
    monkeypatch.setattr(packing, "MAX_ROWS", 3)
    with pytest.raises(InputError, match="past the limit of 3 rows"):
        read_trials(write(CLEAN))


def test_systems_are_joined_by_trial_and_every_trial_is_counted(write):
    face = write("a a u1 1.5\na b u2 2.5\nb b u3 3.5\nb b u3 3.5\n", "face.txt")
    voice = write("b a u4 40.5\nb b u3 nan\na a u1 10.5\n", "voice.txt")
    trials = read_trials({"face": face, "voice": voice})
    assert content(trials)[1:3] == (
        [[1.5, 10.5], [2.5, -99], [3.5, -99], [-99, 40.5]],
        [1, 0, 1, 0],
    )
    assert trials.accounting == {"read": 7, "duplicated": 1, "unmatched between files": 2}


def test_files_without_ids_are_never_joined_by_position(write):
    with pytest.raises(InputError, match="no probe ids"):
        read_trials({name: write("1 0.5\n-1 0.25\n", name) for name in "ab"})


def test_a_nist_key_is_joined_by_model_segment_and_side(write):
    scores = write("modelid\tsegmentid\tside\tLLR\nm\ts\ta\t1.5\nm\ts\tb\t2.5\nm\tt\ta\t0.5\n")
    key = write(
        "modelid\tsegmentid\tside\ttargettype\nm\ts\tb\ttarget\nm\ts\ta\tnontarget\n", "key"
    )
    assert read_trials(scores, key).labels.tolist() == [0, 1, -1]


def test_ids_are_text(write):
    rows = [f"{a},{b},0.5\n" for a in ("007", "7", "NA", "1e5") for b in ("007", "7", "NA", "1e5")]
    trials = read_trials(write("claim,subject,s\n" + "".join(rows)))
    assert trials.genuine.sum() == 4 and len(trials.people.unique()) == 4


def test_scores_keep_all_their_digits(write):
    trials = read_trials(write("label,s\n1,1.0000000000002\n0,1.0000000000001\n"))
    assert eer(trials.scores[:, 0], trials.labels) == 0


def test_columns_and_failure_codes(write):
    trials = read_trials(write(CLEAN), columns=["face"], missing=0.5)
    assert content(trials)[:2] == (["face"], [[1.5], [-2.125], [0.75], [-99]])
    with pytest.raises(InputError, match="names fase"):
        read_trials(write(CLEAN), columns=["fase", "voice"])


def test_a_matrix_has_genuine_trials_where_its_ids_agree(write):
    trials = read_trials(write(",x,y\ny,0.1,0.9\nx,0.8,0.2\n"))
    assert content(trials)[1:3] == ([[0.1], [0.9], [0.8], [0.2]], [0, 1, 1, 0])


def test_halves_share_no_person():
    dev, test = halve(as_trials(score_table()), seed=0)
    assert len(dev) == len(test) == 600 and not set(dev.ids["subject"]) & set(test.ids["claim"])


ids = (
    st.text("abé07=+-@'\",;# ", min_size=1, max_size=5)
    .map(str.strip)
    .filter(lambda s: s and s[0] != "#")
)
rows = st.lists(st.tuples(ids, ids, st.floats(allow_infinity=False)), min_size=2, max_size=8)


@given(rows=rows)
def test_what_is_written_is_text_and_is_read_back(rows, tmp_path):
    trials = as_trials(pl.DataFrame(rows, ["claim", "subject", "s"], orient="row"))
    write_table(path := tmp_path / "out.csv", trials, {"s": trials.scores[:, 0]}, None)
    assert not pl.read_csv(path, infer_schema=False)["claim"].str.contains("^[=+@-]").any()
    assert content(read_trials(path)) == content(trials)


@given(position=st.integers(0, len(CLEAN)), junk=st.binary(max_size=3), cut=st.integers(0, 4))
def test_damage_is_read_or_explained_but_never_crashes(position, junk, cut, write):
    data = CLEAN.encode()
    try:
        trials = read_trials(write(data[:position] + junk + data[position + cut :]))
    except InputError as error:
        assert "scores.txt" in str(error) and "\n" not in str(error)
    else:
        assert len(trials) == 4


@pytest.mark.parametrize("layout", ["bob", "kaldi"])
def test_exported_scores_are_read_back(layout, tmp_path):
    trials = as_trials(score_table(4, 2))
    export(path := tmp_path / "out.txt", layout, trials, trials.scores[:, 0])
    found = read_trials(path)
    assert torch.equal(found.scores[:, 0], trials.scores[:, 0])
    assert np.array_equal(found.ids["probe"], trials.ids["probe"])


@pytest.mark.parametrize("below", ["", "\n"])
def test_a_matrix_without_rows_is_refused(below, write):
    with pytest.raises(InputError, match="it has no trials"):
        read_trials(write(",a,b,c\n" + below))


def test_a_failure_code_is_found_in_an_array_of_single_precision(tmp_path):
    np.save(path := tmp_path / "scores.npy", np.array([0.5, -999.9], np.float32))
    assert read_trials(path, missing=-999.9).scores.isnan().tolist() == [[False], [True]]


def test_an_archive_of_arrays_is_no_array(tmp_path):
    with (path := tmp_path / "scores.npy").open("wb") as file:
        np.savez(file, scores=[0.5, 0.1])
    with pytest.raises(InputError, match="scores.npy: "):
        read_trials(path)


def test_a_zip_that_python_cannot_unpack_is_refused(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "scores.zip", "w") as archive:
        archive.writestr("scores.csv", CLEAN)
        archive.infolist()[0].compress_type = 9  # Deflate64, which Windows gives to large files.
    with pytest.raises(InputError, match="scores.zip: .*unpack it first"):
        read_trials(path)


@pytest.mark.parametrize("format", [None, 3])
def test_a_format_is_a_name_or_a_list(format, write):
    with pytest.raises(InputError, match="it has 3 columns, but data.format gives"):
        read_trials(write("a b 0.5\n"), format=format)
