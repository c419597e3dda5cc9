"""The Python API beside scikit-learn and Praat."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import parselmouth
import torch
from joblib import Parallel, delayed
from sklearn.decomposition import NMF
from sklearn.metrics import roc_curve
from sklearn.mixture import GaussianMixture
from sklearn.svm import SVC
from torch import Tensor

import fusion
from benchmarks.harness import Row, fastest, timed
from benchmarks.inputs import Bench, dataset_of, gaussian_scores
from benchmarks.peer_recipe import adapted
from fusion.datasets.corpus import read_corpus
from fusion.frontends import front_end_for
from fusion.frontends.base import Problem, Wants
from fusion.frontends.recordings import Speech
from fusion.matchers.face.matcher import FaceMatcher
from fusion.matchers.face.views import misaligned
from fusion.matchers.spectrum.features import spectral_features
from fusion.matchers.spectrum.matcher import LikelihoodMatcher
from fusion.tensors import HOST, moved

SVM_PEERS = [SVC]
with suppress(ImportError):
    from sklearnex.svm import SVC as IntelSVC

    SVM_PEERS.append(IntelSVC)


def signals(bench: Bench, modality: str, count: int) -> list[Tensor]:
    samples = read_corpus(bench.corpus).select(modality)
    decoded = [samples[i * len(samples) // count].read(HOST) for i in range(count)]
    front_end = front_end_for(modality)
    usable = [one for one in front_end.fit(decoded)(decoded) if not isinstance(one, Problem)]
    batch = front_end.batch([moved(one, bench.device) for one in usable], Wants())
    return batch.waveforms if modality == "voice" else batch


def _svm_inputs(bench: Bench) -> Iterator[tuple[str, Tensor, Tensor]]:
    dev = dataset_of(bench, *bench.on_corpus, "experiment=paper").splits["dev"]
    x = (dev.scores - dev.scores.mean(0)) / dev.scores.std(0)
    yield "46,500 × 3", torch.stack([x[:, 0], x[:, 1:10].mean(1), x[:, 10]], 1), dev.genuine
    yield "46,500 × 11", x, dev.genuine
    yield "23,250 × 9", x[:23_250, 1:10], dev.genuine[:23_250]
    if bench.data:
        sasv = fusion.read_trials(bench.data / "scores/sasv/dev.csv.gz").to(bench.device)
        yield "SASV", sasv.scores, sasv.genuine
    yield "23,250 × 9, synthetic Gaussians", *gaussian_scores(23_250, [0.7] * 9, bench.device)


def _svm(name: str, x: Tensor, genuine: Tensor) -> Iterator[Row]:
    x = ((x - x.mean(0)) / x.std(0)).contiguous()
    data, sign = x.cpu().numpy(), 2.0 * genuine.cpu().numpy() - 1
    fit = timed(lambda: fusion.KernelSVM().fit(x, genuine))
    fits = [timed(lambda p=p: p(gamma="auto", cache_size=2000).fit(data, sign)) for p in SVM_PEERS]
    ours, libsvm = fit.result, fits[0].result
    predict = timed(lambda: ours(x))
    predictions = [timed(lambda p=p: p.result.decision_function(data)) for p in fits]
    found, expected = predict.result.cpu().numpy(), predictions[0].result
    norms = (
        float(ours.weight @ (ours(ours.basis.centres) - ours.bias)),
        libsvm.dual_coef_[0] @ (expected[libsvm.support_] - libsvm.intercept_),
    )
    own, best = (
        n / 2 + np.maximum(0, 1 - sign * f).sum()
        for n, f in zip(norms, (found, expected), strict=True)
    )
    yield Row(f"SVM fit, {name}", fit, fastest(fits), f"objective {own / best - 1:+.2%}")
    same = f"{np.mean((found > 0) == (expected > 0)):.2%} same decisions"
    yield Row(f"SVM prediction, {name}", predict, fastest(predictions), same)


def svm(bench: Bench) -> Iterator[Row]:
    for inputs in _svm_inputs(bench):
        yield from _svm(*inputs)


def gmm(bench: Bench) -> Iterator[Row]:
    recordings = spectral_features(
        Speech(signals(bench, "voice", 300 if bench.data else 1400)), 20, 30
    )
    frames, peers = torch.cat(recordings)[:240_000], {}
    data = frames.cpu().numpy()
    for size in (32, 512):
        ours = timed(lambda n=size: fusion.GMM(n, max_iter=30, tol=0).fit(frames))
        # Its k-means start makes up for several iterations, but costs more than they do.
        unfitted = GaussianMixture(
            size,
            covariance_type="diag",
            max_iter=30,
            tol=0,
            init_params="k-means++",
            random_state=0,
        )
        peers[size] = timed(lambda own=unfitted: own.fit(data))
        check = (
            f"likelihood {ours.result(frames).mean():.3f} / {peers[size].result.score(data):.3f}"
        )
        yield Row(f"UBM, {len(frames):,} × 60, {size} components", ours, peers[size], check)

    ubm, matcher = peers[32].result, LikelihoodMatcher(fusion.GMM(32))
    learned = {
        "means": ubm.means_,
        "variances": ubm.covariances_,
        "weights": ubm.weights_,
        "centre": data.mean(0),
    }
    matcher.ubm.learn(**{name: frames.new_tensor(value) for name, value in learned.items()})
    templates = [matcher.enrol([own]) for own in recordings[:30]]
    models = [adapted(ubm, own.cpu().numpy()) for own in recordings[:30]]
    probes = [own.cpu().numpy() for own in recordings[:300]]

    def one_probe(probe: np.ndarray) -> np.ndarray:
        return np.array([model.score(probe) for model in models]) - ubm.score(probe)

    ours = timed(lambda: matcher(recordings[:300], templates)[..., 0])
    with Parallel(-1) as parallel:
        peer = timed(lambda: parallel(delayed(one_probe)(probe) for probe in probes))
    error = np.abs(ours.result.cpu().numpy() - peer.result).max()
    yield Row("GMM scoring, 9,000 trials", ours, peer, f"largest difference {error:.0e}")


def _praat(signal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    found = parselmouth.Sound(signal, 8000).to_pitch(0.01, 75, 600)
    return found.xs(), found.selected_array["frequency"]


def _gross_errors(noise_db: float, device: torch.device) -> str:
    """Frames off by 20% or called unvoiced, on synthetic harmonic tones of wavering pitch."""
    random, time, wrong = np.random.default_rng(0), np.arange(24_000) / 8000, []
    for base in np.geomspace(90, 400, 40):
        f0 = base * (1 + 0.12 * np.sin(2 * np.pi * random.uniform(0.5, 3) * time))
        phase = 2 * np.pi * np.cumsum(f0) / 8000
        signal = sum(random.uniform(0.2, 1) / k * np.sin(k * phase) for k in range(1, 9))
        signal += signal.std() * 10 ** (-noise_db / 20) * random.normal(size=len(time))
        at, theirs = _praat(signal)
        frames = np.round(at * 100).astype(int)
        ours = fusion.track_pitch(torch.from_numpy(signal).to(device), 8000).cpu().numpy()[frames]
        wrong.append(np.abs(np.stack([ours, theirs]) / np.interp(at, time, f0) - 1) > 0.2)
    return "{:.2%} / {:.2%}".format(*np.concatenate(wrong, 1).mean(1))


def pitch(bench: Bench) -> Iterator[Row]:
    voices = signals(bench, "voice", 100)
    data = [voice.cpu().double().numpy() for voice in voices]
    batches = [voices[i : i + 20] for i in range(0, 100, 20)]
    errors = ", ".join(f"{_gross_errors(db, bench.device)} at {db} dB" for db in (60, 10, 3))
    with Parallel(-1) as parallel:
        runs = lambda: list(map(_praat, data)), lambda: parallel(map(delayed(_praat), data))
        peer = fastest(map(timed, runs))
    work = f"Pitch, {sum(map(len, data)) / 8000:,.0f} s"
    yield Row(
        f"{work} in batches",
        timed(lambda: [Speech(b).pitch for b in batches]),
        peer,
        f"errors {errors}",
    )
    yield Row(
        f"{work} file by file", timed(lambda: [fusion.track_pitch(v, 8000) for v in voices]), peer
    )


def nmf(bench: Bench) -> Iterator[Row]:
    faces = torch.cat(FaceMatcher(fusion.NMF()).extract(signals(bench, "face", 400))).view(
        -1, 56, 46
    )
    for views in ([faces], [faces, faces.flip(2), *misaligned(faces)]):
        x = torch.cat(views).flatten(1)
        ours = timed(lambda x=x: fusion.NMF(60).fit(x))
        peer = timed(
            lambda x=x: NMF(60, solver="cd", init="nndsvd", random_state=0).fit(x.cpu().numpy())
        )
        loss = (ours.result(x) @ ours.result.basis - x).norm()
        yield Row(
            f"NMF, {len(x):,} faces",
            ours,
            peer,
            f"loss {loss:.1f} / {peer.result.reconstruction_err_:.1f}",
        )


def eer(bench: Bench) -> Iterator[Row]:
    x, genuine = gaussian_scores(10_000_000, [2], bench.device)
    scores, labels = x[:, 0].cpu().numpy(), genuine.cpu().numpy()
    ours, peer = (
        timed(lambda: fusion.eer(x[:, 0], genuine)),
        timed(lambda: roc_curve(labels, scores)),
    )
    far, hits, _ = peer.result
    check = f"EER {ours.result:.5%} / {np.interp(1, far + hits, far):.5%}"
    yield Row("EER, 10 million synthetic scores", ours, peer, check)


def bootstrap(bench: Bench) -> Iterator[Row]:
    trials = dataset_of(bench, *bench.on_corpus, "experiment=paper").splits["dev"]
    found = timed(lambda: fusion.summarise(trials, {"one": trials.scores[:, 0]}))
    yield Row("1,000 replicates of 46,500 trials, one system", found)


BENCHMARKS = [svm, gmm, pitch, nmf, eer, bootstrap]
