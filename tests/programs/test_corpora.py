"""Both programs on corpora."""

import hashlib
import io
import os
import shutil
import tarfile
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from itertools import product

import numpy as np
import pytest
import soundfile
from PIL import Image

import fusion
from fusion.datasets.corpora import LibrispeechOrl
from fusion.datasets.sample import Sample
from fusion.io.cache import Cache

QUICK = "f1=weighting", "f2=logistic"


def test_fusion_helps_and_the_saved_model_repeats_the_run(corpus_run, programs):
    assert corpus_run.measure() < min(map(corpus_run.measure, ("spectral", "prosody", "face")))
    assert corpus_run.measure(key="rank1") > corpus_run.measure("prosody", "rank1")
    again = programs.evaluate(f"model={corpus_run}", "cache=null")
    assert again.table()["fused"].to_numpy() == pytest.approx(corpus_run.table()["fused"], abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("normalizer", ["zscore", "histogram"])
@pytest.mark.parametrize(
    ("topology", "steps"),
    [("one_step", 1), ("two_step_A", 2), ("two_step_B", 2), ("three_step", 3)],
)
def test_every_topology_with_every_mix_of_fusers(topology, steps, normalizer, corpus_run, programs):
    scores = f"data.dev={corpus_run}/scores.csv", f"data.eval={corpus_run}/scores.csv"
    settings = "data.columns=[prosody.*,spectral,face]", "svm.C=0.01", "svm.gamma=1", "bootstrap=0"
    for mix in product(("svm", "weighting", "logistic"), repeat=steps):
        fusers = [f"f{i}={name}" for i, name in enumerate(mix, 1)]
        run = programs.train(
            *scores, *settings, f"fusion={topology}", f"normalizer={normalizer}", *fusers
        )
        assert [step.fuser.registered_name for step in fusion.load(run).fusion.steps] == list(mix)
        assert run.measure() < 0.12


def test_every_tensor_of_a_run_follows_the_device(corpus, corpus_run, programs, device):
    settings = "data.chimeric=true", "data.trials=2000", "finetune.steps=2", "report=true"
    assert (
        programs.train(f"data.root={corpus}", f"device={device}", "cache=null", *settings).measure()
        < 0.1
    )
    here = programs.evaluate(f"model={corpus_run}", f"device={device}", "cache=null").table()
    on_cpu = corpus_run.table()
    for name, tolerance in (("spectral", 1e-3), ("face", 1e-3), ("fused", 0.02)):
        assert (here[name] - on_cpu[name]).abs().quantile(0.99) <= tolerance


def test_chimeric_trials_and_a_stolen_modality(corpus, programs):
    run = programs.train(f"data.root={corpus}", "data.chimeric=true", "data.trials=4000", *QUICK)
    assert (
        len(run.table()) == 4000
        and run.json("summary")["resampled"]["eval"] == "people of voice and face"
    )
    assert min(run.measure(key="far_with_stolen").values()) > run.measure(key="far")
    assert run.measure(key="rank1") > 0.7
    assert programs.evaluate(f"model={run}").table().equals(run.table())


@pytest.mark.parametrize(("kept", "score"), [("voice", "spectral"), ("face", "face")])
def test_one_modality_in_plain_folders(kept, score, corpus, corpus_run, programs, tmp_path):
    shutil.copytree(corpus / kept, tmp_path / "own" / kept)
    assert programs.train("data.root=own", "report=true").measure() < 0.3
    tested = programs.evaluate(f"model={corpus_run}", "data.root=own")
    assert (
        tested.table()["claim"].n_unique() == 14 and tested.measure() < tested.measure(score) + 0.03
    )


def test_embeddings_are_one_more_modality(corpus, programs, tmp_path):
    root, random = shutil.copytree(corpus, tmp_path / "own"), np.random.default_rng(0)
    people = {path.name: random.normal(size=32) for path in root.glob("voice/*")}
    vectors = {p.stem: people[p.parent.name] + random.normal(size=32) for p in root.rglob("*.wav")}
    np.savez(root / "ecapa.npz", **vectors)
    run = programs.train("data.root=own", *QUICK)
    assert (
        fusion.load(run).inputs[-1] == "ecapa"
        and run.measure(key="eer_without")["ecapa"] > run.measure()
    )


def test_the_default_voice_matchers_are_normalised_and_compensated(corpus_run):
    impostors = corpus_run.table().filter(label=0)
    for name in ("spectral", "prosody.log_mean_f0"):
        assert abs(impostors[name].mean()) < 0.7 and 0.5 < impostors[name].std() < 2
    assert len(fusion.load(corpus_run).matchers["spectral"].nuisance)


@pytest.mark.parametrize(("modality", "people"), [("voice", 4), ("face", 4), ("face", 6)])
def test_too_few_people_is_one_line(modality, people, corpus, programs, tmp_path):
    for person in sorted((corpus / modality).iterdir())[:people]:
        shutil.copytree(person, tmp_path / "few" / modality / person.name)
    assert "too few people are left to train" in programs.error("train", "data.root=few")


def test_no_matchers_is_one_line(corpus, programs):
    assert "no matcher for" in programs.error("train", f"data.root={corpus}", "matchers=[]")


def test_a_truncated_file_is_named_before_any_work(corpus, programs, tmp_path):
    path = shutil.copytree(corpus, tmp_path / "own") / "voice/p035/p035-8.wav"
    path.write_bytes(path.read_bytes()[:1000])
    assert "p035-8.wav: the recording is cut short" in programs.error(
        "train", "data.root=own", "cache=new"
    )
    assert not (tmp_path / "new" / "features").exists()


def test_too_many_trials_are_refused_before_any_work(corpus, programs, tmp_path, monkeypatch):
    monkeypatch.setattr("fusion.datasets.protocol.MAX_TRIALS", 900)  # Dev has 845, and eval 980.
    error = programs.error("train", f"data.root={corpus}", "cache=new")
    assert "the eval split: 70 probes against 14 subjects are past the limit of 900" in error
    assert not list(tmp_path.glob("new/**/*.safetensors"))


def test_a_read_only_cache_is_read_and_the_rest_computed(programs, tmp_path, monkeypatch):
    settings = "cache=shared", "data.subjects=12", "matchers=[face]", "fusion=one_step"
    first = programs.train(*settings)
    shared, access, read, decoded = tmp_path / "shared", os.access, Sample.read, []
    next(shared.glob("features/*/*")).unlink()
    for kind in ("scores", "problems", "locks"):
        shutil.rmtree(shared / kind)
    before = {path: path.stat().st_mtime_ns for path in shared.rglob("*")}

    def may(path, mode, **options):  # Modes would not bind root.
        return not (mode & os.W_OK and str(shared) in str(path)) and access(path, mode, **options)

    monkeypatch.setattr(os, "access", may)
    monkeypatch.setattr(Sample, "read", lambda *given: decoded.append(given) or read(*given))
    assert programs.train(*settings).table().equals(first.table()) and len(decoded) == 1
    assert programs.train(*settings, "data.subjects=13").measure() < 0.4
    assert {path: path.stat().st_mtime_ns for path in shared.rglob("*")} == before


def test_photographs_of_mixed_suffixes_and_what_is_left_out(corpus, programs, tmp_path):
    for path in corpus.glob("face/*/*.png"):
        (folder := tmp_path / "own/face" / path.parent.name).mkdir(parents=True, exist_ok=True)
        suffix = ("jpg", "jfif", "gif")[int(folder.name[1:]) % 3]
        Image.open(path).save(folder / f"{path.stem}.{suffix}")
    for name in ("face/p001/a.xcf", "face/p002/b", "trials.txt", "README.txt"):
        (tmp_path / "own" / name).write_text("other")
    run = programs.train("data.root=own", *QUICK)
    assert run.table()["claim"].n_unique() == 18 and run.measure() < 0.3
    assert "2 files in voice/ or face/, like face/p001/a.xcf, were left out" in run.notes()
    assert "1 files that look like trial lists, such as trials.txt, were not" in run.notes()


def test_fine_tuning_from_the_command_line(corpus, programs, one_blind_step):
    run = programs.train(
        f"data.root={corpus}", *QUICK, "finetune.steps=5", "finetune.matcher_steps=5"
    )
    plain = programs.train(f"data.root={corpus}", *QUICK)
    for name in ("spectral", "face"):
        assert f"{name} was fine-tuned on dev for 5 steps" in run.notes()
        assert not run.table()[name].equals(plain.table()[name])
    again = programs.evaluate(f"model={run}")
    assert again.table()["fused"].to_numpy() == pytest.approx(run.table()["fused"], abs=1e-6)


@pytest.fixture
def archives(corpus, tmp_path):
    """The official archives in miniature, behind a local server."""
    with (
        tarfile.open(tmp_path / "voices.tar.gz", "w:gz") as voices,
        zipfile.ZipFile(tmp_path / "faces.zip", "w") as faces,
    ):
        for person, number in product(range(16), range(6)):
            stem, flac, pgm = f"p{person:03}/p{person:03}-{number}", io.BytesIO(), io.BytesIO()
            soundfile.write(
                flac,
                np.resize(soundfile.read(corpus / f"voice/{stem}.wav")[0], 90_000),
                8000,
                format="FLAC",
            )
            member = tarfile.TarInfo(f"LibriSpeech/dev-clean/{person}-{number // 3}-{number}.flac")
            member.size = len(flac.getvalue())
            voices.addfile(member, io.BytesIO(flac.getvalue()))
            Image.open(corpus / f"face/{stem}.png").save(pgm, "PPM")
            faces.writestr(f"s{person}/{number + 1}.pgm", pgm.getvalue())
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_bad_download_is_not_kept(archives, tmp_path):
    source, cache = LibrispeechOrl(faces=[{"url": f"{archives}/faces.zip"}]), Cache(tmp_path / "c")
    whole = (tmp_path / "faces.zip").read_bytes()
    (tmp_path / "faces.zip").write_text("<html>Please log in</html>")
    with pytest.raises(fusion.InputError, match="faces.zip: the download is damaged"):
        source.folder(cache)
    (tmp_path / "faces.zip").write_bytes(whole)
    assert len(list(source.folder(cache).rglob("*.pgm"))) == 16 * 6


def test_librispeech_orl_is_downloaded_checked_and_built(archives, programs, tmp_path):
    def arguments(checksum):
        voices = f"data.voices=[{{url:'{archives}/voices.tar.gz',sha256:'{checksum}'}}]"
        return (
            "data=librispeech_orl",
            voices,
            f"data.faces=[{{url:'{archives}/faces.zip'}}]",
            "data.trials=2000",
            *QUICK,
        )

    assert "SHA256 hash" in programs.error("train", *arguments("0" * 64))
    run = programs.train(
        *arguments(hashlib.sha256((tmp_path / "voices.tar.gz").read_bytes()).hexdigest())
    )
    assert "chimeric" in run.notes() and run.measure() < 0.25
