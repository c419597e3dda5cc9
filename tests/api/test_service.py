"""Samples in memory, verdicts, identification and export."""

import io
import json
import sys

import numpy as np
import onnxruntime
import pytest
import soundfile
import torch
from PIL import Image

import fusion
from fusion.matchers.embedding import EmbeddingMatcher
from tests.support import as_trials, one_step, run_process, score_table


def files_of(corpus, subject, *sessions):
    kinds = {"voice": "wav", "face": "png"}
    return {
        m: [corpus / f"{m}/{subject}/{subject}-{s}.{e}" for s in sessions] for m, e in kinds.items()
    }


@pytest.fixture(scope="module")
def system(corpus_run):
    return fusion.load(corpus_run)


@pytest.fixture(scope="module")
def template(system, corpus):
    return system.enrol(**files_of(corpus, "p011", 0, 1, 2, 3))


def test_samples_in_memory_are_as_their_files(system, template, corpus):
    (voice,), (face,) = files_of(corpus, "p011", 5).values()
    expected, (sound, rate) = system.verify(template, voice=voice, face=face), soundfile.read(voice)
    pixels = np.asarray(Image.open(face))
    for recording, photograph in (
        ((sound, rate), Image.open(face)),
        ([(torch.from_numpy(sound)[None], rate)], [pixels]),
        ((np.stack([0 * sound, sound], 1), rate), np.dstack([pixels] * 3)),
        (soundfile.read(voice, dtype="int16"), torch.tensor(pixels)[None] / 255),
        (voice.read_bytes(), io.BytesIO(face.read_bytes())),
    ):
        verdict = system.verify(template, voice=recording, face=photograph)
        assert verdict.scores == pytest.approx(expected.scores, abs=1e-3)


@pytest.mark.parametrize(
    ("samples", "cause"),
    [
        ({"voice": np.zeros(8000)}, r"voice: .* \(waveform, rate\)"),
        ({"voice": (np.zeros(8000), 0)}, "voice: its rate of 0 Hz"),
        ({"voice": (np.full(8000, np.nan), 8000)}, "not finite"),
        ({"voice": (np.zeros((99, 99)), 8000)}, "cannot have the shape"),
        ({"voice": b"hello"}, "^voice: it is damaged"),
        ({"face": [np.zeros((9, 9)), np.zeros((9, 9, 9))]}, r"face\[1\]: .* shape"),
        ({"face": np.full((9, 9), -1.0)}, "levels must lie"),
        ({"face": object()}, "expected numbers"),
        ({"face": 5}, "shape"),
        ({"video": np.zeros((9, 9))}, "as a file or its bytes"),
        ({"iris": "a.png"}, "give samples as face=, video=, voice="),
        ({"face": []}, "give samples as"),
    ],
)
def test_any_fault_is_an_input_error(samples, cause, system, template):
    with pytest.raises(fusion.InputError, match=cause):
        system.verify(template, **samples)


def test_a_verdict_has_its_threshold_and_each_matchers_share(system, template, corpus):
    own, other = files_of(corpus, "p011", 5), files_of(corpus, "p013", 5)
    mixed = system.verify(template, voice=other["voice"], face=own["face"])
    assert mixed.contributions["face"] > 0 > mixed.contributions["spectral"]
    whole, alone = system.verify(template, **own), system.verify(template, face=own["face"])
    for verdict in (mixed, whole, alone):
        assert sum(verdict.contributions.values()) == pytest.approx(verdict.llr)
        assert verdict.accept == (verdict.llr >= verdict.threshold)
    assert alone.threshold > whole.threshold and alone.contributions["spectral"] == 0


def test_identify_ranks_by_verifys_ratios_and_extracts_once(system, corpus, monkeypatch):
    people = ["p013", "p011", "p015"]
    gallery = {name: system.enrol(**files_of(corpus, name, 0, 1, 2)) for name in people}
    gallery["face only"] = system.enrol(face=files_of(corpus, "p017", 0)["face"])
    probe, reads = files_of(corpus, "p011", 5), []
    verdicts = {name: system.verify(template, **probe) for name, template in gallery.items()}
    read = fusion.datasets.sample.Sample.read
    monkeypatch.setattr(
        "fusion.datasets.sample.Sample.read", lambda *a: reads.append(a) or read(*a)
    )
    ranked = system.identify(gallery, **probe)
    assert len(reads) == 2 and [name for name, v in ranked if v.accept] == ["p011"]
    assert [name for name, _ in ranked] == sorted(verdicts, key=lambda name: -verdicts[name].llr)
    assert all(v.llr == pytest.approx(verdicts[name].llr, abs=1e-3) for name, v in ranked)
    gallery["p011"] = gallery["p013"]
    assert not any(verdict.accept for _, verdict in system.identify(gallery, **probe))
    assert system.identify({}, **probe) == []


def test_a_stranger_passes_a_gallery_no_more_often_than_one_claim():
    random = np.random.default_rng(0)

    def sample(people):
        return people + 0.8 * random.normal(size=people.shape)

    dev, other = random.normal(size=(2, 3000, 32))
    unit = [x / np.linalg.norm(x, axis=1, keepdims=True) for x in map(sample, (dev, dev, other))]
    cosines = np.concatenate([(unit[0] * side).sum(1) for side in unit[1:]])
    model = one_step(operating_point=fusion.OperatingPoint(far=0.05))
    model.fit({"vector": cosines, "label": np.arange(6000) < 3000})
    system = fusion.System(model, {"vector": EmbeddingMatcher("vector")})
    gallery = {i: system.enrol(vector=vector) for i, vector in enumerate(sample(dev[:300]))}
    strangers, known = (
        [system.identify(gallery, vector=probe)[0] for probe in sample(people[:100])]
        for people in (other, dev)
    )
    alone = system.verify(gallery[0], vector=dev[0]).threshold
    assert all(verdict.llr > alone for _, verdict in strangers)
    assert sum(verdict.accept for _, verdict in strangers) <= 8
    assert sum(verdict.accept and name == i for i, (name, verdict) in enumerate(known)) > 20


def holed(scores):
    scores = scores.numpy().copy()
    scores[np.random.default_rng(0).random(scores.shape) < 0.3] = np.nan
    scores[1], scores[2, 0], scores[3, 0] = np.nan, np.inf, -1e30
    return scores


def assert_onnx_agrees(system, path, scores, quality=None):
    system.export(path, quality=quality is not None)
    session = onnxruntime.InferenceSession(path)
    names = session.get_modelmeta().custom_metadata_map
    columns = dict(zip(json.loads(names["scores"]), scores.T, strict=True))
    inputs = {"scores": scores}
    if quality:
        inputs["quality"] = np.stack([quality[name] for name in json.loads(names["quality"])], 1)
    for rows in (slice(1), slice(None)):
        llr, accept = session.run(["llr", "accept"], {n: v[rows] for n, v in inputs.items()})
        given = {name: values[rows] for name, values in (columns | (quality or {})).items()}
        assert llr == pytest.approx(system(given).detach().numpy(), abs=1e-4, nan_ok=True)
        assert (accept == system.decide(given).numpy()).all()
    assert 0 < accept.sum() < len(accept)


def test_a_corpus_model_in_onnx_runtime(corpus_run, tmp_path):
    system, trials = fusion.load(corpus_run), fusion.read_trials(corpus_run / "scores.csv")
    scores = holed(trials.columns(system.inputs))
    quality = {name: values.numpy() for name, values in trials.quality.items()}
    assert_onnx_agrees(system, tmp_path / "m.onnx", scores, quality)
    system.require(["face"])
    assert_onnx_agrees(system, tmp_path / "m.onnx", scores)


@pytest.mark.parametrize(
    ("fuser", "normalizer"),
    [
        ("rbf", "HistogramEqualizer"),
        pytest.param("mixture", "ImpostorEqualizer", marks=pytest.mark.slow),
        *(
            pytest.param(f, "ZScore", marks=pytest.mark.slow)
            for f in ("poly", "logistic", "weighting")
        ),
    ],
)
def test_each_fuser_in_onnx_runtime(fuser, normalizer, tmp_path):
    trials = as_trials(score_table())
    system = fusion.System(one_step(fuser, normalizer).fit(trials))
    assert_onnx_agrees(system, tmp_path / "m.onnx", holed(trials.scores))


def test_a_model_with_spoofs_runs_without_our_code(tmp_path):
    trials = as_trials(score_table())
    trials.labels[(trials.labels == 0) & (torch.arange(len(trials)) % 3 == 0)] = 2
    system, scores = fusion.System(one_step().fit(trials)), holed(trials.scores)
    assert_onnx_agrees(system, tmp_path / "m.onnx", scores)
    system.export(tmp_path / "m.pt2")
    np.save(tmp_path / "scores.npy", scores)
    code = """import sys, numpy, torch
sys.modules["fusion"] = None
llr, accept = torch.export.load("m.pt2").module()(torch.tensor(numpy.load("scores.npy")))
numpy.save("out.npy", torch.stack([llr, accept]).detach())"""
    run_process([sys.executable, "-c", code], tmp_path)
    expected = torch.stack([system(scores).detach(), system.decide(scores)])
    assert np.load(tmp_path / "out.npy") == pytest.approx(expected.numpy(), nan_ok=True)
    with pytest.raises(fusion.InputError, match="m.txt: name the export"):
        system.export(tmp_path / "m.txt")
