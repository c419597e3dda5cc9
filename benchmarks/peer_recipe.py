"""The paper's recipe from Praat, NumPy and scikit-learn on all cores: `peer_recipe.py CORPUS`.

It imports nothing of ours, and prints the eval EERs in per cent.
"""

import copy
import csv
import sys
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
import parselmouth
import soundfile
from joblib import Parallel, delayed
from PIL import Image
from scipy import fft, ndimage, stats
from sklearn.decomposition import NMF
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import roc_curve
from sklearn.mixture import GaussianMixture
from sklearn.preprocessing import normalize
from sklearn.svm import SVC

TRIALS = {"dev": 12_000, "eval": 46_500}
EDGES = 700 * (np.geomspace(1, 1 + 4000 / 700, 22) - 1)
MEL = np.array(
    [np.interp(fft.rfftfreq(256, 1 / 8000), EDGES[i : i + 3], [0, 1, 0]) for i in range(20)], "f4"
)


def spectrum(signal):
    frames = np.lib.stride_tricks.sliding_window_view(signal, 240)[::80]
    energies = np.abs(fft.rfft(frames * np.hamming(240).astype("f4"), 256)) ** 2 @ MEL.T
    values = [ndimage.correlate1d(np.log(energies + 1e-10), [-1, 0, 1], 1, mode="constant")]
    for _ in range(2):
        values.append(ndimage.correlate1d(values[-1], [-0.2, -0.1, 0, 0.1, 0.2], 0))
    kept = np.hstack(values)[energies.sum(1) > energies.sum(1).max() / 1000]
    return kept - kept.mean(0)


def slopes(f0):
    error = np.abs(f0 - np.linspace(f0[0], f0[-1], len(f0)))[3:-2] / f0[3:-2]
    if len(error) and error.max() > 0.06:
        return slopes(f0[: error.argmax() + 3]) + slopes(f0[error.argmax() + 3 :])
    time = np.arange(len(f0)) - (len(f0) - 1) / 2
    return [time @ f0 / (time @ time)] if len(f0) > 1 else []


def word_features(f0):
    runs = np.split(f0, np.flatnonzero(np.diff(f0 > 0)) + 1)
    voiced, pitch = [run for run in runs if run[0]], f0[f0 > 0]
    lengths = len(pitch) / len(voiced), (len(f0) - len(pitch)) / max(len(runs) - len(voiced), 1)
    levels = np.log([pitch.mean(), pitch.max(), pitch.min(), max(np.ptp(pitch), 1)])
    slope = np.mean([s for run in voiced for s in slopes(run)] or [0])
    return [np.log(len(f0)), *lengths, *levels, (pitch[-1] - pitch[0]) / len(f0), slope]


def analyse(path, words):
    signal, rate = soundfile.read(path, dtype="float32")
    pitch = parselmouth.Sound(signal, rate).to_pitch(0.01, 75, 600)
    f0, spans = pitch.selected_array["frequency"], np.searchsorted(pitch.xs(), words)
    table = np.array([word_features(f0[a:b]) for a, b in spans if f0[a:b].any()])
    return spectrum(signal), np.stack([table.mean(0), table.var(0) + 1e-6])


def adapted(ubm, frames):
    model, shares = copy.copy(ubm), ubm.predict_proba(frames)
    model.means_ = (shares.T @ frames + 16 * ubm.means_) / (shares.sum(0)[:, None] + 16)
    return model


def voice_scores(probe, ubm, models):
    (frames, (mean, variance)), rows = probe, []
    background = ubm.score(frames)
    for model, enrolled in models:
        gap, other = (enrolled[:, 0] - mean) ** 2, enrolled[:, 1]
        divergence = ((variance + gap) / other + (other + gap) / variance) / 2 - 1
        rows.append([model.score(frames) - background, *-np.sort(divergence, 0)[:3].mean(0)])
    return rows


def protocol(rows, values, split):
    enrolled, probes, subjects = defaultdict(list), [], []
    for row, value in zip(rows, values, strict=True):
        if (row["split"], row["role"]) == (split, "enrol"):
            enrolled[row["subject"]].append(value)
        elif row["split"] == split:
            probes.append(value)
            subjects.append(row["subject"])
    return enrolled.values(), probes, np.equal.outer(subjects, list(enrolled)).ravel()


def voice_trials(root, rows, parallel):
    words = defaultdict(list)
    for name, _, start, length, *_ in map(str.split, (root / "words.ctm").read_text().splitlines()):
        words[name].append((float(start), float(start) + float(length)))
    found = parallel(delayed(analyse)(root / r["path"], words[Path(r["path"]).stem]) for r in rows)
    background = [
        own[0] for own, row in zip(found, rows, strict=True) if row["split"] == "background"
    ]
    ubm = GaussianMixture(
        32, covariance_type="diag", max_iter=30, init_params="k-means++", random_state=0
    )
    ubm.fit(np.vstack(background))
    for split in TRIALS:
        enrolled, probes, labels = protocol(rows, found, split)
        models = [
            (adapted(ubm, np.vstack([f for f, _ in own])), np.array([p for _, p in own]))
            for own in enrolled
        ]
        yield np.vstack(parallel(delayed(voice_scores)(p, ubm, models) for p in probes)), labels


def face_trials(root, rows):
    images = [Image.open(root / row["path"]).resize((46, 56), Image.BILINEAR) for row in rows]
    x, subjects = (
        np.array(images, "f4").reshape(len(rows), -1) / 255,
        np.array([r["subject"] for r in rows]),
    )
    training = np.array([row["split"] == "background" for row in rows])
    training = training if training.any() else np.array([row["role"] == "enrol" for row in rows])
    codes = x @ np.linalg.pinv(NMF(60, init="nndsvd", random_state=0).fit(x[training]).components_)
    fisher = LinearDiscriminantAnalysis(solver="eigen", shrinkage="auto").fit(
        codes[training], subjects[training]
    )
    for split in TRIALS:
        enrolled, probes, labels = protocol(
            rows, fisher.transform(codes - codes[training].mean(0)), split
        )
        yield (
            (normalize(probes) @ normalize([np.mean(own, 0) for own in enrolled]).T).reshape(-1, 1),
            labels,
        )


def eer(scores, labels):
    far, hits, _ = roc_curve(labels, scores)
    return np.interp(1, far + hits, far)


def normalised(train, labels, other, equalise):
    """`train` and `other`, z-scored or equalised as `train` says."""
    if not equalise:
        return [(x - train.mean(0)) / train.std(0) for x in (train, other)]
    best = np.sort(stats.zscore(min(train.T, key=lambda column: eer(column, labels))))
    return [
        np.stack([np.interp(c, np.sort(t), best) for c, t in zip(x.T, train.T, strict=True)], 1)
        for x in (train, other)
    ]


def main(root):
    warnings.filterwarnings("ignore", module="sklearn")
    with (root / "samples.csv").open() as file:
        rows = list(csv.DictReader(file))
    voices, faces = ([row for row in rows if row["modality"] == name] for name in ("voice", "face"))
    with Parallel(-1) as parallel:
        parts = list(
            zip(voice_trials(root, voices, parallel), face_trials(root, faces), strict=True)
        )
    random, splits = np.random.default_rng(0), []
    for count, pair in zip(TRIALS.values(), parts, strict=True):
        sizes = (True, count // 4), (False, count - count // 4)
        drawn = [
            np.vstack([random.choice(x[own == label], n) for label, n in sizes]) for x, own in pair
        ]
        splits.append((np.hstack(drawn), np.arange(count) < count // 4))
    (dev, labels), (test, truth) = splits
    for columns in (slice(1, 10), [0, 10, 11]):
        inputs = normalised(dev[:, columns], labels, test[:, columns], True)
        svm = SVC(gamma="auto", cache_size=1000).fit(inputs[0], labels)
        fused = [
            np.hstack(
                Parallel(-1, "threading")(map(delayed(svm.decision_function), np.array_split(x, 8)))
            )
            for x in inputs
        ]
        dev, test = np.c_[dev, fused[0]], np.c_[test, fused[1]]
    print(*(f"{100 * eer(test[:, column], truth):.2f}" for column in (0, 11, 10, 12)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
