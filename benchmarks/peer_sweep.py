"""A cross-validated grid of two-step SVM fusions in scikit-learn, on all cores."""

from itertools import product

import numpy as np
from joblib import Parallel, delayed
from sklearn.svm import SVC

from benchmarks.peer_recipe import eer, normalised

#: The columns that the first step reads, and those that join it in the second.
TOPOLOGIES = {"two_step_A": (slice(0, 10), [10]), "two_step_B": (slice(1, 10), [0, 10])}
NORMALIZERS = ("zscore", "histogram")
FIRST_COSTS, SECOND_COSTS = (0.01, 0.1, 1, 10), (0.1, 1, 10)


def out_of_fold(x, labels, training, held_out, normalizer, C):
    x, scores = normalised(x, labels, x[:1], normalizer == "histogram")[0], np.zeros(len(x))
    for fold, rows in enumerate(training):
        svm = SVC(C=C, gamma="auto", class_weight="balanced", cache_size=1000).fit(
            x[rows], labels[rows]
        )
        scores[held_out == fold] = svm.decision_function(x[held_out == fold])
    return scores


def second_steps(x, data, topology, normalizer, C):
    """One first step serves all the second steps that follow it."""
    first, others = TOPOLOGIES[topology]
    inputs = np.c_[out_of_fold(x[:, first], *data, normalizer, C), x[:, others]]
    return [eer(out_of_fold(inputs, *data, normalizer, second), data[0]) for second in SECOND_COSTS]


def best_eer(x, labels, training, held_out):
    jobs = product(TOPOLOGIES, NORMALIZERS, FIRST_COSTS)
    return np.min(
        Parallel(-1)(delayed(second_steps)(x, (labels, training, held_out), *job) for job in jobs)
    )
