"""Vectors in folders, in an archive, and listed by their keys."""

from itertools import product

import numpy as np
import pytest

from fusion import InputError
from fusion.datasets.corpus import read_corpus
from fusion.io.checkpoints import digest

KEYS = [f"id{p:02}/video{v}/{c:05}.wav" for p, v, c in product(range(16), range(4), range(3))]


def write_archive(path, keys):
    """Clips of one video are much more alike than videos of one person."""
    random, vectors = np.random.default_rng(0), {}
    path.parent.mkdir(exist_ok=True)
    for key in keys:
        person, video = key.partition("/")[0], key.rpartition("/")[0]
        for name, spread in ((person, 1), (video, 3), (key, 1)):
            vectors.setdefault(name, spread * random.normal(size=96))
        vectors[key] = vectors[key] + vectors[video] + vectors[person]
    np.savez(path, **{key: vectors[key] for key in keys})
    return path


def write_manifest(root, rows):
    lines = [f"{path},{key[:4]},ecapa,{key}\n" for path, key in rows]
    (root / "samples.csv").write_text("".join(["path,subject,modality,key\n", *lines]))


def write_recordings(root):
    for key in KEYS:
        (path := root / "voice" / key).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(key)


def test_an_archive_and_its_manifest_give_what_folders_give(programs, tmp_path):
    for key, vector in np.load(write_archive(tmp_path / "archive/ecapa.npz", KEYS)).items():
        (path := tmp_path / "folders/ecapa" / key).parent.mkdir(parents=True, exist_ok=True)
        np.save(path.with_suffix(".npy"), vector)
    write_archive(tmp_path / "listed/all.npz", KEYS)
    write_manifest(tmp_path / "listed", [("all.npz", key) for key in KEYS])
    folders = programs.train("data.root=folders")
    assert folders.measure() > 0.1
    for root in ("archive", "listed"):
        table = programs.train(f"data.root={root}").table()
        assert table["ecapa"].equals(folders.table()["ecapa"])
        assert table["probe"].n_unique() == 8 * 6


@pytest.mark.parametrize("key", ["00001", "id00/00001", "video0/00001.wav"])
def test_a_key_that_fits_several_recordings_asks_for_the_full_path(key, tmp_path):
    write_recordings(tmp_path)
    write_archive(tmp_path / "ecapa.npz", [key])
    with pytest.raises(InputError, match="fits several .* full path, such as 'voice/id00/video0/"):
        read_corpus(tmp_path)


def test_full_paths_bind_to_their_recordings_and_strays_are_counted(tmp_path):
    write_recordings(tmp_path)
    write_archive(tmp_path / "ecapa.npz", [*(f"voice/{key}" for key in KEYS), "stray"])
    corpus = read_corpus(tmp_path)
    assert [s.key for s in corpus.select("ecapa")] == [s.name for s in corpus.select("voice")]
    assert "1 arrays of ecapa.npz, such as 'stray', were left out" in " ".join(corpus.notes)


def test_archives_of_one_session_are_dealt_whole_and_keep_their_identity(tmp_path):
    rows = [(f"{key[:4]}-{key[5:11]}.npz", key.replace("/", "-")) for key in KEYS]
    for name in dict(rows):
        np.savez(tmp_path / name, **{key: list(key.encode()) for path, key in rows if path == name})
    write_manifest(tmp_path, rows)
    corpus = read_corpus(tmp_path)
    assert corpus.identity == digest(sorted((key[:4], path) for path, key in rows))
    assert len({(s.path, s.role) for s in corpus.samples}) == 16 * 4
    assert len({s.label for s in corpus.samples}) == len(KEYS)
