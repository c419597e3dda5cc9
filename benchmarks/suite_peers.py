"""What users would otherwise fuse with. Each peer is class-balanced and sees z-scores."""

from collections.abc import Callable

import numpy as np
import torch
from lightgbm import LGBMClassifier
from scipy.special import logsumexp
from sklearn.linear_model import LogisticRegression
from sklearn.mixture import GaussianMixture
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from fusion.trials import GENUINE, Trials

SVM_TRIALS = 13_500  # libsvm's time grows with their square.

Scorer = Callable[[np.ndarray], np.ndarray]


def logistic(x: np.ndarray, labels: np.ndarray) -> Scorer:
    return LogisticRegression(class_weight="balanced").fit(x, labels == GENUINE).decision_function


def rbf_svm(x: np.ndarray, labels: np.ndarray) -> Scorer:
    """On a sample that keeps the genuine trials first, since they are the scarce ones."""
    genuine = labels == GENUINE
    order = np.random.default_rng(0).permutation(len(x))
    kept = order[genuine[order]][: SVM_TRIALS // 2]
    kept = np.concatenate([kept, order[~genuine[order]][: SVM_TRIALS - len(kept)]])
    return SVC(class_weight="balanced").fit(x[kept], genuine[kept]).decision_function


def mixture(x: np.ndarray, labels: np.ndarray) -> Scorer:
    """Nandakumar et al. (2008), with a mixture for spoofs too and its size chosen by BIC."""

    def density(rows: np.ndarray) -> Scorer:
        fits = [GaussianMixture(size, random_state=0).fit(rows) for size in (1, 2, 4)]
        return min(fits, key=lambda fit: fit.bic(rows)).score_samples

    genuine = density(x[labels == GENUINE])
    kinds, counts = np.unique(labels[labels != GENUINE], return_counts=True)
    impostors, shares = [density(x[labels == kind]) for kind in kinds], counts / counts.sum()
    return lambda z: genuine(z) - logsumexp([d(z) for d in impostors], 0, shares[:, None])


def lightgbm(x: np.ndarray, labels: np.ndarray) -> Scorer:
    trees = LGBMClassifier(
        n_estimators=200,
        num_leaves=8,
        learning_rate=0.05,
        monotone_constraints=[1] * x.shape[1],
        class_weight="balanced",
        verbose=-1,
    ).fit(x, labels == GENUINE)
    return lambda z: trees.booster_.predict(z, raw_score=True)


PEERS = {"Logistic": logistic, "RBF SVM": rbf_svm, "Mixture": mixture, "LightGBM": lightgbm}


def peer_scores(name: str, dev: Trials, test: Trials) -> torch.Tensor:
    prepare = StandardScaler()
    scorer = PEERS[name](prepare.fit_transform(dev.scores.numpy()), dev.labels.numpy())
    return torch.from_numpy(scorer(prepare.transform(test.scores.numpy())))
