import os
import shutil
import sys

import pytest

from fusion import InputError
from fusion.datasets.chimeric import pair_trials
from fusion.datasets.corpus import read_corpus
from fusion.splits import make_folds
from tests.support import as_trials, score_table


@pytest.fixture
def root(corpus, tmp_path):
    return shutil.copytree(corpus, tmp_path / "corpus")


def listed(root):
    return [(s.path, s.subject, s.modality, s.split, s.role) for s in read_corpus(root).samples]


def test_a_manifest_saved_by_a_spreadsheet(root):
    clean, text = listed(root), (root / "samples.csv").read_text()
    text = (
        text.replace(",", ";").replace("/", "\\").replace("path", "Path").replace("enrol", "ENROLL")
    )
    (root / "samples.csv").write_bytes(
        ("\ufeffOur corpus\n\n" + text).replace("\n", "\r\n;;\r\n").encode()
    )
    assert listed(root) == clean


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("voice/gone.wav,p001,voice,dev,probe,1", "gone.wav does not exist"),
        ("voice/p000/p000-0.wav,p000,voice,eval,probe,1", "is also on line 2"),
        ("voice/p000/p000-0.wav,p000,voice,later,probe,1", "the split 'later' is not"),
    ],
)
def test_manifest_faults_name_their_line(row, cause, root):
    with (root / "samples.csv").open("a") as file:
        file.write(row + "\n")
    with pytest.raises(InputError, match=f"samples.csv: line 650: .*{cause}"):
        read_corpus(root)


def test_plain_folders_are_split_by_person_and_session(root):
    (root / "samples.csv").unlink()
    for junk in ("voice/.DS_Store", "voice/p001/README.txt", "face/p001/._p001-0.png"):
        (root / junk).write_text("junk")
    for number, path in enumerate(sorted(root.glob("voice/*/*.wav"))):
        (folder := path.parent / f"day{number % 3}").mkdir(exist_ok=True)
        path.rename(folder / path.name)
    samples = read_corpus(root).samples
    assert len(samples) == 648 and len({(s.subject, s.split) for s in samples}) == 36
    assert len({(s.subject, s.session, s.role) for s in samples if s.modality == "voice"}) == 36 * 3
    assert samples == read_corpus(root).samples != read_corpus(root, seed=1).samples


def test_samples_of_one_occasion_make_one_probe(corpus):
    [protocol] = read_corpus(corpus).split("dev").values()
    assert all(probe["voice"][0].stem == probe["face"][0].stem for probe in protocol.probes)
    assert len(protocol.pairs) == 13 * 5 * 13


def test_a_trial_list_restricts_the_trials(root):
    (root / "trials.csv").write_text("claim,probe\np011,p013-8\np013,voice/p013/p013-8.wav\n")
    [protocol] = read_corpus(root).split("eval").values()
    assert [list(protocol.enrolment)[claim] for claim in protocol.pairs[:, 1]] == ["p011", "p013"]
    (root / "trials.csv").write_text("claim,probe\np011,nobody\n")
    with pytest.raises(InputError, match="trials.csv: line 2: 'nobody' is not a probe"):
        read_corpus(root)


def test_files_and_lists_that_are_not_used_are_counted(root):
    (root / "trials.csv").write_text("claim,probe\np011,p013-8\n")
    assert not read_corpus(root).notes
    for name in ("voice/p001/new.wav", "veri_test2.txt", "pairsDevTest.txt", "repairs.txt"):
        (root / name).write_text("other")
    files, lists = read_corpus(root).notes
    assert files.startswith("1 files") and "samples.csv does not list them" in files
    assert lists.startswith("2 files that look like trial lists")


def test_chimeric_trials_keep_their_labels_and_can_all_be_held_out():
    parts = {
        name: as_trials(score_table(seed=i, gaps={name: 2}))
        for i, name in enumerate(("voice", "face"))
    }
    trials = pair_trials(parts, 4000, seed=0, in_folds=True)
    assert trials.genuine.sum() == 1000 and (make_folds(trials, 0).held_out >= 0).all()
    assert ((trials.people[..., 0] == trials.people[..., 1]) == trials.genuine[:, None]).all()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such names")
def test_a_name_in_another_encoding_is_refused(root):
    (root / "samples.csv").unlink()
    (root / "face/p001").rename(root / "face" / os.fsdecode("José".encode("latin-1")))
    with pytest.raises(InputError, match=r"face/Jos\\xe9/p001-0.png is not UTF-8"):
        read_corpus(root)
