import numpy as np
import pytest
from sklearn.datasets import make_circles
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

import fusion
from tests.support import tensor, two_classes

DATA = {
    "overlapping": two_classes(500, 1500),
    "rings": make_circles(1500, noise=0.2, factor=0.4, random_state=0),
    "nine inputs": two_classes(300, 900, inputs=9, gap=0.7),
}


def squared_norm(svm):
    gram = None if svm.kernel == "linear" else svm.basis(svm.basis.centres)
    return (svm.weight @ (svm.weight if gram is None else gram @ svm.weight)).item()


@pytest.mark.parametrize(
    ("data", "kernel", "C", "gamma"),
    [
        ("overlapping", "rbf", 1, 0.3),
        ("overlapping", "linear", 1, 0.3),
        ("overlapping", "poly", 0.5, 0.3),
        ("rings", "rbf", 10, 2),
        ("rings", "poly", 1, 1),
        ("nine inputs", "rbf", 1, 0.1),
        ("nine inputs", "rbf", 10, 0.5),
    ],
)
def test_matches_libsvm(data, kernel, C, gamma, device):
    x, labels = DATA[data]
    sign = 2.0 * labels - 1
    theirs = SVC(C=C, kernel=kernel, gamma=gamma, coef0=1).fit(x, labels)
    ours = fusion.KernelSVM(C, kernel, gamma).fit(tensor(x, device), tensor(labels, device))
    expected, found = theirs.decision_function(x), ours(tensor(x, device)).detach().cpu().numpy()
    norm = theirs.dual_coef_[0] @ (expected[theirs.support_] - theirs.intercept_)
    reference = norm / 2 + C * np.maximum(0, 1 - sign * expected).sum()
    objective = squared_norm(ours) / 2 + C * np.maximum(0, 1 - sign * found).sum()
    assert objective == pytest.approx(reference, rel=0.01)
    assert np.mean((found > 0) == (expected > 0)) >= 0.995


def test_logistic_fusion_matches_scikit_learn(device):
    x, labels = DATA["overlapping"]
    theirs = LogisticRegression(class_weight="balanced", tol=1e-10).fit(x, labels)
    found = fusion.LogisticFusion().fit(tensor(x, device), labels)(tensor(x, device))
    assert found.detach().cpu().numpy() == pytest.approx(theirs.decision_function(x), abs=5e-3)


def test_matcher_weights_by_hand(device):
    x = tensor([[1.0, 2], [1, 2], [1, 4], [1, 4], [0, 1], [0, 1], [1, 3], [1, 3]], device)
    weighting = fusion.MatcherWeighting().fit(x, [1] * 4 + [0] * 4)
    assert weighting.weight.tolist() == pytest.approx([3 / 5, 2 / 5])


def test_auto_finds_a_narrow_kernel_and_keeps_a_given_value():
    x = np.random.default_rng(0).uniform(-2, 2, size=(2000, 2))
    labels = np.sin(3 * x[:, 0]) * np.sin(3 * x[:, 1]) > 0
    tuned = fusion.KernelSVM("auto", gamma="auto", max_centres=200).fit(x, labels)
    assert tuned.gamma == 2 and ((tuned(tensor(x)) > 0).numpy() == labels).mean() > 0.9
    assert fusion.KernelSVM(0.25, gamma="auto", max_centres=200).fit(x, labels).C == 0.25
    assert fusion.KernelSVM("auto", gamma=0.7, max_centres=200).fit(x, labels).gamma == 0.7


def test_a_huge_input_does_not_break_the_polynomial_kernel():
    x, labels = two_classes()
    x[:, 0] += 99_999
    assert fusion.eer(fusion.KernelSVM(kernel="poly").fit(x, labels)(tensor(x)), labels) < 0.1


@pytest.mark.parametrize("settings", [{"C": -1}, {"C": "x"}, {"kernel": "sigmoid"}, {"gamma": 0}])
def test_bad_settings_are_named(settings):
    with pytest.raises(fusion.InputError, match=f"svm: {next(iter(settings))} must be"):
        fusion.KernelSVM(**settings)
