import numpy as np
import polars as pl
import pytest
from scipy.optimize import LinearConstraint, minimize
from scipy.special import expit
from scipy.stats import multivariate_normal
from sklearn.datasets import make_circles
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC
from sklearn.utils import compute_sample_weight

import fusion
from fusion.model.fusers.svm.monotone import LowerTail
from fusion.solvers.newton import LOGISTIC, minimise, signed_rows, smooth_hinge, solve_definite
from fusion.solvers.repeats import distinct_trials
from tests.support import tensor, two_classes

DATA = {
    "overlapping": two_classes(500, 1500),
    "rings": make_circles(1500, noise=0.2, factor=0.4, random_state=0),
    "nine inputs": two_classes(300, 900, inputs=9, gap=0.7),
}


def assert_matches_libsvm(ours, x, labels, cost, device):
    """`cost` is each trial's C."""
    theirs = SVC(kernel=ours.kernel, gamma=ours.gamma_, coef0=1).fit(x, labels, cost)
    expected, found = theirs.decision_function(x), ours(tensor(x, device)).detach().cpu().numpy()
    gram = None if ours.kernel == "linear" else ours.basis(ours.basis.centres)
    our_norm = (ours.weight @ (ours.weight if gram is None else gram @ ours.weight)).item()
    their_norm = theirs.dual_coef_[0] @ (expected[theirs.support_] - theirs.intercept_)
    objective, reference = (
        norm / 2 + cost @ np.maximum(0, 1 - (2.0 * labels - 1) * values)
        for norm, values in ((our_norm, found), (their_norm, expected))
    )
    assert objective == pytest.approx(reference, rel=0.01)
    assert np.mean((found > 0) == (expected > 0)) >= 0.995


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
    ours = fusion.KernelSVM(C, kernel, gamma).fit(tensor(x, device), tensor(labels, device))
    assert_matches_libsvm(ours, x, labels, np.full(len(x), float(C)), device)


@pytest.mark.parametrize(("C", "gamma"), [(1, 0.1), (10, 0.5)])
def test_the_programs_svm_and_its_folds_match_libsvm(C, gamma, programs, tmp_path):
    x, labels = DATA["nine inputs"]
    pl.DataFrame(x).with_columns(label=labels).write_csv(tmp_path / "all.csv")
    settings = "f1.kernel=rbf", f"f1.C={C}", f"f1.gamma={gamma}"
    model = fusion.load(programs.train("data.dev=all.csv", "data.eval=all.csv", *settings)).fusion
    [whole], [first_fold] = model.network_.tree.steps, model.held_out_.trees[0].steps
    seen = whole.prepare(tensor(x)).detach().numpy()
    for step, rows in ((whole, slice(None)), (first_fold, model.held_out_.fold.numpy() != 0)):
        cost = compute_sample_weight("balanced", labels[rows])
        cost *= C * len(x) / cost.sum()
        assert_matches_libsvm(step.fuser, seen[rows], labels[rows], cost, "cpu")


@pytest.mark.parametrize("kernel", ["poly", "linear"])
def test_an_overflow_is_an_error_and_never_a_model(kernel):
    x, labels = two_classes()
    with pytest.raises(fusion.InputError, match="the fit (overflowed|is singular)"):
        fusion.KernelSVM(kernel=kernel).fit(1e160 * x, labels)


def test_a_failed_factorisation_is_an_error():
    with pytest.raises(fusion.InputError, match="singular"):
        solve_definite(tensor([[1.0, 2], [2, 1]]), tensor([[1.0], [1]]))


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
    assert tuned.gamma_ == 2 and ((tuned(tensor(x)) > 0).numpy() == labels).mean() > 0.9
    assert fusion.KernelSVM(0.25, gamma="auto", max_centres=200).fit(x, labels).C_ == 0.25
    assert fusion.KernelSVM("auto", gamma=0.7, max_centres=200).fit(x, labels).gamma_ == 0.7


def test_a_huge_input_does_not_break_the_polynomial_kernel():
    x, labels = two_classes()
    x[:, 0] += 99_999
    assert fusion.eer(fusion.KernelSVM(kernel="poly").fit(x, labels)(tensor(x)), labels) < 0.1


@pytest.mark.parametrize("settings", [{"C": -1}, {"C": "x"}, {"kernel": "sigmoid"}, {"gamma": 0}])
def test_bad_settings_are_named(settings):
    with pytest.raises(fusion.InputError, match=f"svm: {next(iter(settings))} must be"):
        fusion.KernelSVM(**settings)


def test_the_monotone_svm_minimises_the_hinge_loss_with_non_negative_weights():
    x, labels = two_classes(60, 140, inputs=2)
    svm = fusion.KernelSVM(0.5, "monotone").fit(x, labels)
    rows = np.c_[np.ones(200), svm.basis(tensor(x)).detach()] * (2 * labels[:, None] - 1)

    def objective(w):
        return w[1:] @ w[1:] / 2 + 0.5 * np.maximum(0, 1 - rows @ w).sum()

    def negated_dual(alpha):
        weights = np.maximum(0, alpha @ rows[:, 1:])
        return weights @ weights / 2 - alpha.sum(), rows[:, 1:] @ weights - 1

    balance = LinearConstraint(rows[:, 0], 0, 0)
    dual = minimize(
        negated_dual, np.zeros(200), jac=True, bounds=[(0, 0.5)] * 200, constraints=balance
    )
    ours = np.r_[svm.bias.item(), svm.weight.detach()]
    assert ours[1:].min() > -1e-9 and objective(ours) == pytest.approx(-dual.fun, rel=0.01)


def test_tail_evidence_is_the_log_of_a_smoothed_distribution():
    x, at = np.random.default_rng(0).gamma(2, size=(5000, 1)), np.linspace(-1, 6, 30)[:, None]
    expected = np.log(expit((at - x.T) / (0.2 * x.std())).mean(1))
    found = LowerTail().fit(tensor(x))(tensor(at))[:, 0]
    assert found.tolist() == pytest.approx(expected, abs=0.06)


def test_a_class_of_far_more_weight_does_not_strand_the_solver():
    x, labels = two_classes(1000, 1000, 2, gap=3)
    cost = tensor(np.where(labels, 0.15, 0.03))
    rows = signed_rows(0.1 * tensor(x), tensor(labels))
    assert ((rows @ minimise(rows, cost, smooth_hinge(0.1))) > 0).double().mean() > 0.9


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_repeated_trials_count_as_often_as_they_occur(kernel, device):
    x, labels = DATA["overlapping"]
    ours = fusion.KernelSVM(1, kernel).fit(tensor(x.round(), device), tensor(labels, device))
    assert_matches_libsvm(ours, x.round(), labels, np.ones(len(x)), device)


def test_unlike_trials_are_never_taken_for_repeats(device):
    # The first two have the same weighted sum of scores and class.
    x = tensor([[0, 0, 0.5], [0, 0, 0], [0, 0, 0], [0, 0, 0.5]], device)
    genuine = tensor([False, True, False, False], device)
    rows, places = distinct_trials(x, genuine)
    assert rows.tolist() == [0, 1, 2] and places.tolist() == [0, 1, 2, 0]


@pytest.mark.parametrize("non_negative", [0, 3])
def test_a_batch_of_problems_has_the_solutions_of_each(non_negative, device):
    x, labels = DATA["overlapping"]
    rows = signed_rows(tensor(x * [1, -1, 1], device), tensor(labels, device))
    costs = tensor(np.random.default_rng(0).integers(3, size=(4, len(x))) / 2, device)
    together = minimise(rows, costs, LOGISTIC, non_negative=non_negative)
    for cost, found in zip(costs, together, strict=True):
        alone = minimise(rows, cost, LOGISTIC, non_negative=non_negative)
        assert found.tolist() == pytest.approx(alone.tolist(), abs=1e-3)


def test_the_mixture_fuser_gives_the_likelihood_ratio_of_each_class():
    random, labels = np.random.default_rng(0), np.repeat([1, 0, 2], [3000, 1000, 3000])
    means = np.array([[-3, 0], [0, 0], [0, -3]])
    x, at = random.normal(size=(7000, 2)) + means[labels], random.normal(-1, 0.7, (50, 2))
    other, genuine, spoof = (multivariate_normal(mean).pdf(at) for mean in means)
    found = fusion.MixtureFusion().fit(x, labels)(tensor(at))
    assert found.tolist() == pytest.approx(np.log(genuine / (other / 4 + 3 * spoof / 4)), abs=0.35)
