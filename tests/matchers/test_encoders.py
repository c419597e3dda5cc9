"""Neural encoders: their inputs, their files, and runs that use them."""

import hashlib
import pickle
import shutil
import sys
import zipfile
from pathlib import Path

import cv2
import huggingface_hub
import kaldi_native_fbank
import numpy as np
import pytest
import torch
from torch import nn

import fusion
from fusion.datasets.corpora import CorpusFolder
from fusion.datasets.corpus import read_corpus
from fusion.evaluation.experiment import train
from fusion.frontends import front_end_for
from fusion.frontends.base import Problem
from fusion.frontends.face import Face
from fusion.frontends.recordings import Recording
from fusion.io.cache import Cache
from fusion.io.checkpoints import digest
from fusion.matchers.base import extract
from fusion.matchers.encoders import inputs
from fusion.matchers.encoders.network_file import NetworkFile
from fusion.training.dataset import Workspace, training_dataset
from fusion.training.matcher_tuning import MatcherTuning
from tests.support import one_step, tensor, voiced

CPU = torch.device("cpu")
FRAMES = {0: torch.export.Dim.AUTO, 1: torch.export.Dim.AUTO}


class Speaker(nn.Module):
    """Statistics over time of a filter bank (batch, frames, 80)."""

    def __init__(self, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.layers = nn.Sequential(nn.Conv1d(80, 24, 3), nn.BatchNorm1d(24), nn.Softplus())

    def forward(self, frames):
        hidden = self.layers(frames.transpose(1, 2))
        return torch.cat([hidden.sum(2) / hidden.shape[2], hidden.std(2)], 1)


class Recurrent(nn.Module):
    """What exports less plainly: constants, lists, several results and arithmetic on sizes."""

    def __init__(self):
        super().__init__()
        self.lstm, self.window = nn.LSTM(33, 8, batch_first=True), torch.hann_window(64)
        self.gain = nn.Buffer(torch.rand(33, 2)[:, 1], persistent=False)

    def forward(self, waveforms):
        spectra = torch.stft(waveforms, 64, window=self.window, return_complex=True).abs().mT
        first, second = self.lstm(self.gain * spectra)[0].chunk(2, 2)
        hidden = (first * second).masked_fill(first > 0.9, -torch.inf)
        return hidden[:, : hidden.shape[1] // 2].max(1).values + torch.arange(4, dtype=torch.float)


class Thumbnail(nn.Sequential):
    def __init__(self):
        super().__init__(nn.AvgPool2d(14), nn.Flatten())


class Witness(nn.Module):
    def forward(self, batch):
        self.seen = batch
        return batch.flatten(1)[:, :8] + 1


def exported(module, example, path, dynamic=None):
    program = torch.export.export(module.eval(), (example,), dynamic_shapes=dynamic and [dynamic])
    if path.suffix == ".pt2":
        torch.export.save(program, path)
    else:
        torch.onnx.export(program, f=path, verbose=False, external_data="beside" in path.name)
    return path


@pytest.fixture(scope="module")
def networks(tmp_path_factory):
    folder, frames = tmp_path_factory.mktemp("networks"), torch.zeros(2, 50, 80)
    for name in ("speaker.onnx", "speaker.pt2", "beside.onnx"):
        exported(Speaker(), frames, folder / name, FRAMES)
    exported(Speaker(seed=1), frames, folder / "other.pt2", FRAMES)
    for name in ("face.onnx", "face.pt2"):
        exported(Thumbnail(), torch.zeros(1, 3, 112, 112), folder / name)
    return folder


@pytest.fixture(scope="module")
def voices(corpus):
    return [sample.read(CPU) for sample in read_corpus(corpus).select("voice")[:12]]


def features(encoder, decoded):
    return extract(front_end_for(encoder.modality), {"own": encoder}, decoded).features["own"]


def refusal(call, *arguments, **options):
    with pytest.raises(fusion.InputError) as caught:
        call(*arguments, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_the_filter_bank_is_kaldis(device):
    waveform = voiced(140, rate=16000) + np.random.default_rng(0).normal(0, 0.01, 16000)
    options = kaldi_native_fbank.FbankOptions()
    options.frame_opts.dither, options.frame_opts.window_type = 0, "hamming"
    options.mel_opts.num_bins = 80
    kaldi = kaldi_native_fbank.OnlineFbank(options)
    kaldi.accept_waveform(16000, (32768 * waveform).tolist())
    expected = np.array([kaldi.get_frame(i) for i in range(kaldi.num_frames_ready)])
    found = inputs.wespeaker_filter_bank(tensor(waveform, device).float())
    assert found.cpu().numpy() == pytest.approx(expected - expected.mean(0), abs=2e-3)


@pytest.mark.parametrize(
    ("name", "scale", "mean"), [("arcface", 1 / 127.5, 127.5), ("sface", 1, 0)]
)
def test_a_face_is_cropped_and_scaled_as_by_opencv(name, scale, mean, networks):
    noise = np.random.default_rng(0).integers(256, size=(30, 30, 3), dtype=np.uint8)
    bgr = cv2.resize(noise, (300, 300), interpolation=cv2.INTER_CUBIC)
    landmarks = np.float32([[130, 128], [163, 134], [143, 150], [126, 165], [154, 171]])
    sface = cv2.FaceRecognizerSF.create(str(networks / "face.onnx"), "")  # Only its crop is used.
    crop = sface.alignCrop(bgr, np.float32([[0, 0, 0, 0, *landmarks.flat, 1]]))
    expected = cv2.dnn.blobFromImage(crop, scale, (112, 112), (mean,) * 3, swapRB=True)

    photograph = tensor(bgr[..., ::-1]).permute(2, 0, 1) / 255
    face = Face(photograph, 0, photograph, torch.view_as_complex(tensor(landmarks + 0.5)))
    encoder = fusion.FaceEncoder(Witness(), name)
    encoder.extract(front_end_for("face").batch([face], encoder.wants))
    assert np.abs(encoder.network.seen.numpy() - expected).max() < 3 * scale


def test_a_network_hears_only_speech_at_one_level(voices):
    encoder, (waveform, rate, *_) = fusion.VoiceEncoder(Witness(), "waveform"), voices[0]
    paused = torch.cat([waveform, torch.zeros(1, 3 * rate), waveform], 1)
    features(encoder, [Recording(paused / 20, rate)])
    heard = encoder.network.seen
    assert float(heard.std()) == pytest.approx(0.05, rel=0.01)
    assert waveform.shape[1] / rate < heard.shape[1] / 16000 < 2 * waveform.shape[1] / rate + 0.5


def test_walls_and_melodies_never_reach_a_network():
    melody = np.concatenate([voiced(f0, 0.4) for f0 in (262, 294, 330, 349, 392, 440)])
    voice, face = fusion.VoiceEncoder(Witness(), "waveform"), fusion.FaceEncoder(Witness(), "sface")
    wall = torch.rand(3, 120, 160, generator=torch.Generator().manual_seed(0)) / 10 + 0.5
    for encoder, sample in ((voice, Recording(tensor(melody)[None], 8000)), (face, wall)):
        assert isinstance(features(encoder, [sample])[0], Problem)
        assert not hasattr(encoder.network, "seen")


def test_windows_cover_a_recording():
    def cut(count, length):
        return inputs.windows(torch.arange(count), length, rate=1).tolist()

    assert cut(3, 5) == [[0, 1, 2, 0, 1]]
    assert cut(8, 4) == [[0, 1, 2, 3], [2, 3, 4, 5], [4, 5, 6, 7]]
    assert cut(60, None) == [[*range(60)]]
    assert cut(70, None) == [[*range(35)], [*range(35, 70)]]


@pytest.mark.parametrize("name", ["speaker.onnx", "speaker.pt2", "beside.onnx"])
def test_a_file_gives_its_modules_vectors_in_any_batch(name, networks, voices):
    encoder, module = (
        fusion.VoiceEncoder(networks / name),
        fusion.VoiceEncoder(Speaker(), "wespeaker"),
    )
    together = torch.cat(features(encoder, voices[:3]))
    assert torch.allclose(together, module.embed(features(module, voices[:3])), atol=1e-4)
    assert torch.allclose(together[1:2], features(encoder, voices[1:2])[0], atol=1e-5)


def test_a_program_of_fixed_shape_takes_any_recording(tmp_path, voices):
    module = Recurrent()
    encoder = fusion.VoiceEncoder(exported(module, torch.zeros(3, 8000), tmp_path / "fixed.pt2"))
    witness = fusion.VoiceEncoder(Witness(), "waveform")
    features(witness, voices[:1])
    expected = module(inputs.windows(witness.network.seen[0], 8000, 16000)).mean(0)
    assert torch.allclose(features(encoder, voices[:1])[0], expected, atol=1e-5)


def test_a_program_runs_on_the_device_of_its_input(networks, device):
    frames = tensor(np.random.default_rng(0).normal(size=(3, 70, 80)).astype("f4"))
    with torch.device("cpu"):
        expected = Speaker().eval()(frames)
    found = NetworkFile(str(networks / "speaker.pt2"), None)(frames.to(device))
    assert found.device.type == device.type and torch.allclose(found.cpu(), expected, atol=1e-2)


def rewritten(source, target, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return target


def test_a_programs_pickles_are_never_loaded(networks, tmp_path):
    class Marker:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    def marked(name, data):
        return pickle.dumps(Marker()) if "sample_inputs" in name else data

    def pickled(name, data):
        return data.replace(b'"use_pickle": false', b'"use_pickle": true')

    source = networks / "speaker.pt2"
    assert fusion.VoiceEncoder(rewritten(source, tmp_path / "a.pt2", marked)).input == "wespeaker"
    assert "pickle" in refusal(fusion.VoiceEncoder, rewritten(source, tmp_path / "b.pt2", pickled))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("target", ["torch.load", "torch.ops.aten.from_file.default"])
def test_a_program_may_only_compute(target, networks, tmp_path):
    def changed(_, data):
        return data.replace(b"torch.ops.aten.conv1d.default", target.encode())

    path = rewritten(networks / "speaker.pt2", tmp_path / "changed.pt2", changed)
    assert f"it calls {target}" in refusal(fusion.VoiceEncoder, path)


def test_a_program_in_training_mode_is_refused(tmp_path):
    program = torch.export.export(Speaker(), (torch.zeros(2, 50, 80),))
    torch.export.save(program, tmp_path / "training.pt2")
    assert "eval()" in refusal(fusion.VoiceEncoder, tmp_path / "training.pt2")


def test_the_hash_covers_weights_beside_the_file(networks, tmp_path):
    parts = [(networks / name).read_bytes() for name in ("beside.onnx", "beside.onnx.data")]
    expected = hashlib.sha256(b"".join(parts)).hexdigest()
    assert parts[1] and fusion.VoiceEncoder(networks / "beside.onnx").sha256 == expected
    alone = shutil.copy(networks / "beside.onnx", tmp_path)
    assert "beside.onnx.data" in refusal(fusion.VoiceEncoder, alone)


def test_faults_get_one_line(networks, tmp_path, voices, monkeypatch):
    for name in ("text.onnx", "text.pt2", "text.ckpt"):
        (tmp_path / name).write_text("no network")
    for model, words in [
        (None, "model must be a .onnx file"),
        ("models/absent.onnx", "no such file"),
        (tmp_path / "text.onnx", "damaged"),
        (tmp_path / "text.pt2", "damaged"),
        (tmp_path / "text.ckpt", "an encoder is a .onnx file"),
        (networks / "face.pt2", "takes (1, 3, 112, 112), but the input waveform is (any, any)"),
        (Speaker(), "input=waveform or input=wespeaker"),
    ]:
        assert words in refusal(fusion.VoiceEncoder, model)
    assert "input=arcface or input=sface" in refusal(fusion.FaceEncoder, networks / "face.pt2")
    frames = fusion.VoiceEncoder(nn.Identity(), "wespeaker")
    assert "not one vector for each sample" in refusal(features, frames, voices[:1])
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert 'pip install -e ".[onnx]"' in refusal(fusion.VoiceEncoder, tmp_path / "text.onnx")
    assert 'pip install -e ".[hub]"' in refusal(fusion.VoiceEncoder, "owner/name")


def test_a_hub_name_is_pinned_to_its_file_and_commit(networks, tmp_path, monkeypatch):
    repos = {"one": ["README.md", "onnx/beside.onnx"], "two": ["a.onnx", "b.onnx"], "none": []}
    (snapshot := tmp_path / "snapshots/c0ffee/onnx").mkdir(parents=True)

    def download(repo, file, revision):
        if repo != "owner/one":
            raise OSError("404 Client Error.\nRepository not found")
        return shutil.copy(networks / Path(file).name, snapshot)

    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda repo, revision: repos[repo[6:]])
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    encoder = fusion.VoiceEncoder("owner/one")
    assert encoder.model == "owner/one/onnx/beside.onnx@c0ffee"
    assert fusion.VoiceEncoder(encoder.model).sha256 == encoder.sha256
    assert "name one, as in owner/two/a.onnx" in refusal(fusion.VoiceEncoder, "owner/two")
    assert "no .onnx or .pt2 file" in refusal(fusion.VoiceEncoder, "owner/none")
    assert "404" in refusal(fusion.VoiceEncoder, "owner/absent/a.onnx")


def test_a_run_knows_its_encoders(programs, corpus, networks, tmp_path):
    shutil.copy(networks / "speaker.onnx", tmp_path)
    run = programs.train(
        f"data.root={corpus}", "matchers=[voice_encoder,face_encoder]", "quality=false",
        "matchers.voice_encoder.model=speaker.onnx", "matchers.face_encoder.input=arcface",
        f"matchers.face_encoder.model={networks / 'face.pt2'}",
    )  # fmt: skip
    assert max(run.measure("voice_encoder"), run.measure("face_encoder")) < 0.4
    system, files = fusion.load(run), sorted((corpus / "voice/p011").iterdir())
    verdict = system.verify(template := system.enrol(voice=files[:4]), voice=files[5])
    sha256 = hashlib.sha256((networks / "speaker.onnx").read_bytes()).hexdigest()
    assert sha256.encode() in (run / "model.safetensors").read_bytes()

    moved = (tmp_path / "speaker.onnx").rename(tmp_path / "móved (1).onnx")
    assert "speaker.onnx is missing; say where it is" in refusal(fusion.load, run)
    again = fusion.load(run, encoders={"voice_encoder": moved})
    assert again.verify(template, voice=files[5]).llr == verdict.llr
    evaluated = programs.evaluate(f"model={run}", "encoders={voice_encoder:móved (1).onnx}")
    assert evaluated.measure() == run.measure()
    shutil.copy(networks / "beside.onnx", tmp_path / "speaker.onnx")
    assert "other weights" in refusal(fusion.load, run)
    assert "(voice_encoder, face_encoder)" in refusal(fusion.load, run, encoders={"voice": moved})


def test_features_are_cached_by_the_hash(networks, tmp_path):
    paths = networks / "speaker.pt2", shutil.copy(networks / "speaker.pt2", tmp_path)
    first, copied, other = (
        digest(fusion.VoiceEncoder(path).encoder_state())
        for path in (*paths, networks / "other.pt2")
    )
    assert first == copied != other


def test_a_modules_own_settings_key_the_cache():
    networks = Witness(), Witness(), Witness()
    networks[2].gain = 2
    first, same, other = (digest(fusion.FaceEncoder(n, "sface").encoder_state()) for n in networks)
    assert first == same != other


@pytest.fixture(scope="module")
def trainable(corpus, cache):
    matchers = {"voice_encoder": fusion.VoiceEncoder(Speaker(), "wespeaker")}
    source, workspace = CorpusFolder(corpus), Workspace(Cache(cache), CPU, 0)
    return training_dataset(source, matchers, workspace, ("dev", "eval"), "unseen", degrade=False)


def test_tuning_moves_the_network_and_refreshes_the_back_end(trainable, one_blind_step):
    model = one_step("logistic").fit(trainable.splits["dev"])
    tuned, _ = MatcherTuning(trainable.matching, "voice_encoder", model).run(1)
    before, after = (each.matchers["voice_encoder"] for each in (trainable.matching, tuned))
    assert not torch.equal(before.network.layers[0].weight, after.network.layers[0].weight)
    assert tuple(after.back_end.recipe_) == tuple(before.back_end.recipe_)
    rows = map(tuned.store.reader("voice_encoder"), tuned.training["voice_encoder"])
    mean = after.embed([found for found in rows if torch.is_tensor(found)]).mean(0)
    assert torch.allclose(after.back_end.training_mean, mean, atol=1e-5)


def test_a_module_trains_in_a_plain_loop_and_is_saved(trainable, corpus, tmp_path):
    train(one_step("logistic"), trainable).system.save(path := tmp_path / "model.safetensors")
    assert "a module of the class Speaker" in refusal(fusion.load, path)
    assert "do not fit" in refusal(fusion.load, path, encoders={"voice_encoder": nn.Linear(2, 2)})
    system = fusion.load(path, encoders={"voice_encoder": (network := Speaker(seed=1))})
    assert torch.equal(network.layers[0].weight, Speaker().layers[0].weight)

    files = [sample.path for sample in read_corpus(corpus).select("voice")[:12]]
    encoder, losses = system.matchers["voice_encoder"], []
    rows, optimiser = (
        system.features(voice=files)["voice_encoder"],
        torch.optim.Adam(network.parameters(), 1e-5),
    )
    for _ in range(4):
        scores = encoder([rows[4], rows[10]], [encoder.enrol(rows[:4])])
        llr = system({"voice_encoder": scores.flatten()})
        losses.append(nn.functional.softplus(llr * torch.tensor([-1, 1])).sum())
        optimiser.zero_grad()
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < losses[0]
    system.save(path)
    loaded = fusion.load(path, encoders={"voice_encoder": Speaker()}).matchers["voice_encoder"]
    assert torch.equal(loaded.embed(rows), encoder.embed(rows))
