"""Each tool's files, built here as that tool writes them, through evaluate.py."""

import re
import shlex

import numpy as np
import polars as pl
import pytest

import fusion
from fusion import InputError, read_trials

PEOPLE = 8
RANDOM = np.random.default_rng(0)
#: (claimed person, his sample, true person, his sample, label, score)
TRIALS = [
    (a, i, b, i + 3, int(a == b), round(float(RANDOM.normal(1.5 * (a == b))), 4))
    for a in range(PEOPLE)
    for i in (1, 2, 3)
    for b in (a, (a + i) % PEOPLE)
]
EER = fusion.eer([trial[5] for trial in TRIALS], [trial[4] for trial in TRIALS])


def lines(template, header="", order=1):
    def line(a, i, b, j, y, s):
        vox = "id1{:04}/vid-AbCdEfG/{:05}".format
        words = {"target": ("nontarget", "target")[y], "cm": ("spoof", "bonafide")[y]}
        words |= {"yes": ("No", "Yes")[y], "attack": ("A07", "-")[y], "n": 100 * a + 10 * i + y}
        words |= {"A": vox(a, i), "B": vox(b, j), "age": 20 + 3 * b, "d": round(1 - s / 9, 6)}
        words |= {"KA": vox(a, i).replace("/", "-"), "KB": vox(b, j).replace("/", "-")}
        words["lfw"] = f"P_{'abcdefgh'[a]}\t{i}\t" + f"P_{'abcdefgh'[b]}\t" * (1 - y) + str(j)
        words |= {"NA": f"P_{'abcdefgh'[a]}", "NB": f"P_{'abcdefgh'[b]}"}
        return template.format(a=a, i=i, b=b, j=j, y=y, s=s, **words)

    return header + "\n" * bool(header) + "".join(line(*t) + "\n" for t in TRIALS[::order])


def key(template, header=""):
    return lines(template, header, order=-1)


BOB = "probe_template_id,probe_subject_id,probe_age,bio_ref_template_id,bio_ref_subject_id,score"
LFW = lines("{lfw}", "1\t24")
#: The scores, the key, and what the intervals are over.
TOOLS = {
    "SpeechBrain": (lines("{A} {B} {y} {s}"), None, "people"),
    "SpeechBrain and VoxCeleb's list": (
        lines("{A} {B} {y} {s}"),
        key("{y} {A}.wav {B}.wav"),
        "people",
    ),
    "SpeechBrain with a sample against itself": (
        lines("{A} {B} {y} {s}").replace("00004", "00001", 1),
        None,
        "people",
    ),
    "WeSpeaker": (lines("{A}.wav {B}.wav {s} {target}"), None, "people"),
    "WeSpeaker's AS-norm": (
        lines("{A} {B} {s} {target} 2{a}.5 2{b}.5 0.3{a} 0.3{b}"),
        None,
        "people",
    ),
    "Kaldi": (lines("{KA} {KB} {s}"), key("{KA} {KB} {target}"), "people"),
    "Kaldi and VoxCeleb's list": (lines("{KA} {KB} {s}"), key("{y} {A}.wav {B}.wav"), "people"),
    "Kaldi's compute-eer": (lines("{s} {target}"), None, "rows"),
    "VoxCeleb's list with scores": (lines("{y} {A}.wav {B}.wav {s}"), None, "people"),
    "bob with probes 0 and 1": (
        lines("p{a} p{b} {y} {s}").replace(" 1 ", " 0 ", 1),
        None,
        "people",
    ),
    "bob.bio 8": (lines("t{b}_{j},{b},{age},{a},{a},{s}", BOB), None, "people"),
    "SRE21 visual": (
        lines("img{a}.jpg\tseg{n}.mp4\t{s}", "imageid\tsegmentid\tLLR"),
        key("img{a}.jpg\tseg{n}.mp4\t{target}\tmale", "imageid\tsegmentid\ttargettype\tgender"),
        "claims",
    ),
    "SRE21 audio-visual": (
        lines("m{a}\timg{i}.jpg\tseg{y}.mp4\t{s}", "modelid\timageid\tsegmentid\tLLR"),
        key("m{a}\timg{i}.jpg\tseg{y}.mp4\t{target}", "modelid\timageid\tsegmentid\ttargettype"),
        "claims",
    ),
    "ASVspoof 2019": (lines("LA_E_{n} {s}"), key("LA_{a} LA_E_{n} - {attack} {cm}"), "claims"),
    "ASVspoof 2019's four columns": (lines("LA_E_{n} {attack} {cm} {s}"), None, "rows"),
    "ASVspoof 2021 LA": (
        lines("LA_E_{n} {s}"),
        key("LA_{a} LA_E_{n} alaw ita_tx {attack} {cm} notrim eval"),
        "claims",
    ),
    "ASVspoof 2021 PA": (
        lines("PA_E_{n} {s}"),
        key("PA_{a} PA_E_{n} R3 M3 d4 r1 m1 s4 c4 {cm} notrim eval"),
        "claims",
    ),
    "ASVspoof 2021 DF": (
        lines("DF_E_{n} {s}"),
        key("LA_{a} DF_E_{n} mp3m4a vcc2020 {attack} {cm} notrim eval unknown - - - -"),
        "claims",
    ),
    "IJB": (lines("{a} 1{n} {s}"), key("{a} 1{n} {y}"), "claims"),
    "IJB's scores in order": (lines("{s}"), lines("{a} 1{n} {y}"), "claims"),
    "LFW's scores in order": (lines("{s}"), LFW, "people"),
    "LFW's files": (
        lines("{NA}/{NA}_000{i}.jpg {NB}/{NB}_000{j}.jpg {s}", order=-1),
        LFW,
        "people",
    ),
    "LFW's pairs with scores": (lines("{lfw}\t{s}", "1\t24"), None, "people"),
}


@pytest.mark.parametrize("tool", TOOLS)
def test_each_tools_files_give_the_true_eer(tool, programs, tmp_path):
    scores, labels, unit = TOOLS[tool]
    (tmp_path / "scores").write_text(scores)
    (tmp_path / "key").write_text(labels or "")
    run = programs.evaluate("data.eval=scores", *["data.key=key"] * bool(labels))
    [measures] = run.json("metrics")["eval"].values()
    assert measures["eer"] == pytest.approx(EER) and measures["genuine_trials"] == len(TRIALS) / 2
    assert run.json("summary")["resampled"]["eval"] == unit


def test_wespeakers_extra_columns_are_quality_and_a_keys_are_kept(tmp_path):
    (tmp_path / "norm").write_text(TOOLS["WeSpeaker's AS-norm"][0])
    assert read_trials(tmp_path / "norm").quality["quality.probe_magnitude"][1] == 21.5
    for name, text in zip(("scores", "key"), TOOLS["ASVspoof 2021 LA"], strict=False):
        (tmp_path / name).write_text(text)
    trials = read_trials(tmp_path / "scores", tmp_path / "key")
    assert trials.ids.select("codec", "attack").row(1) == ("alaw", "A07")
    assert trials.labels[:2].tolist() == [1, 2]


def test_a_countermeasure_trains(programs, tmp_path):
    for name, text in zip(("scores", "key"), TOOLS["ASVspoof 2019"], strict=False):
        (tmp_path / name).write_text(text)
    run = programs.train("data.dev=scores", "data.eval=scores", "data.key=key")
    assert run.measure() == pytest.approx(EER)


def test_bobs_files_are_joined_by_template(tmp_path):
    for name in ("face", "voice"):
        (tmp_path / f"{name}.csv").write_text(TOOLS["bob.bio 8"][0])
    trials = read_trials([tmp_path / "face.csv", tmp_path / "voice.csv"])
    assert trials.names == ["face", "voice"] and len(trials) == len(TRIALS)
    assert trials.ids["probe_age"][1] == "23"


def test_scores_in_an_array_need_as_many_pairs(tmp_path):
    np.save(tmp_path / "s.npy", np.array([[trial[5]] for trial in TRIALS], np.float32))
    (tmp_path / "key").write_text(lines("{a} 1{n} {y}"))
    trials = read_trials(tmp_path / "s.npy", tmp_path / "key")
    assert fusion.eer(trials.scores[:, 0], trials.labels) == pytest.approx(EER)
    (tmp_path / "key").write_text(lines("{a} 1{n} {y}") + "9 9 1\n")
    with pytest.raises(InputError, match="48 scores have no ids.* 49 trials"):
        read_trials(tmp_path / "s.npy", tmp_path / "key")


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("file_x,file_y,Decision,distance", "img{a}.jpg,img{n}.jpg,{yes},{d}"),
        (",actuals,distances", "{n},{y},{d}"),
        (
            "img1,img2,label,verified,distance,threshold,confidence,model,facial_areas,time",
            "a{a}.jpg,b{n}.jpg,{y},True,{d},0.68,9{y}.{n},VGG-Face,\"{{'x': 1, 'y': 2}}\",0.{n}",
        ),
    ],
)
def test_only_the_distance_of_deepfaces_tables_is_a_score(header, row, tmp_path):
    (path := tmp_path / "deepface.csv").write_text(lines(row, header))
    trials = read_trials(path)
    assert len(trials.names) == 1 and fusion.eer(-trials.scores[:, 0], trials.labels) == EER
    assert "claim" not in trials.ids or trials.ids["claim"].n_unique() == PEOPLE


@pytest.mark.parametrize(
    ("scores", "labels"),
    [
        ("1 5 7\n0 6 3\n1 7 2\n", "1 5 target\n0 6 nontarget\n1 7 target\n"),
        ("1 5 0.7\n0 6 0.3\n1 7 0.2\n", "1 5 1\n0 6 0\n1 7 1\n"),
    ],
)
def test_the_advice_for_an_ambiguous_file_works(scores, labels, programs, tmp_path):
    (tmp_path / "scores").write_text(scores)
    (tmp_path / "key").write_text(labels)
    arguments = "data.eval=scores", "data.key=key"
    error = programs.error("evaluate", *arguments)
    setting, example = re.search(r"give (\S+=) .* as in (\S+)", error).groups()
    for value in (example, re.search(r"could be (\w+)", error)[1]):
        assert programs.evaluate(*arguments, *shlex.split(setting + value)).measure("score") == 0.5


def test_each_system_may_have_its_own_format(programs, tmp_path):
    (tmp_path / "a").write_text("1 5 7\n2 6 3\n")
    pl.DataFrame({"claim": [1, 2], "probe": [5, 6], "label": [1, 0], "s": [0.5, 0.25]}).write_csv(
        tmp_path / "b"
    )
    assert "data.format={a:" in programs.error("evaluate", "data.eval=[a,b]")
    run = programs.evaluate("data.eval=[a,b]", "data.format={a:[claim,probe,score]}")
    assert run.table()["a"].to_list() == [7, 3]
