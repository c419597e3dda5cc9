"""Frames, arrays and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import fusion
from tests.support import as_trials, one_step, score_table

TABLE = score_table(12, 4)
FRAME = pd.DataFrame(TABLE.to_dict(as_series=False), index=range(len(TABLE), 0, -1))
X, Y = FRAME[["a", "b", "c"]], FRAME.claim == FRAME.subject


@pytest.fixture(scope="module")
def model():
    return one_step().fit(as_trials(TABLE))


@parametrize_with_checks([fusion.FusionClassifier()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_the_classifier_is_what_train_py_fits(programs, tmp_path):
    TABLE.write_csv(tmp_path / "all.csv")
    table = programs.train("data.dev=all.csv", "data.eval=all.csv").table()
    classifier = fusion.FusionClassifier().fit(X, Y, groups=FRAME[["claim", "subject"]])
    assert classifier.llr(X) == pytest.approx(table["fused"].to_numpy(), abs=1e-6)
    assert (classifier.predict(X) == table["accept"].to_numpy()).all()
    assert fusion.FusionClassifier().fit(X, Y).model_.held_out_.unit == "rows"


def test_a_pipeline_a_grid_and_missing_values():
    holes = X.mask(np.random.default_rng(0).random(X.shape) < 0.15)
    pipeline = make_pipeline(StandardScaler(), fusion.FusionClassifier())
    grid = {"fusionclassifier__C": np.array([0.01, 1])}
    search = GridSearchCV(pipeline, grid, scoring="roc_auc", cv=GroupKFold(3), error_score="raise")
    search.fit(holes, Y, groups=FRAME.claim, fusionclassifier__groups=FRAME.claim)
    assert search.best_score_ > 0.93
    assert cross_val_score(fusion.FusionClassifier("logistic"), X, Y, cv=2).min() > 0.85


@pytest.mark.parametrize("names", [("impostor", "genuine"), ("nontarget", "target"), (-1, 1)])
def test_a_trial_with_no_score_is_never_genuine(names):
    classifier = fusion.FusionClassifier().fit(X.to_numpy(), np.array(names)[Y * 1])
    trials = np.array([[np.nan] * 3, [4, 4, 4], [-1, -1, -1]])
    assert classifier.predict(trials).tolist() == [names[0], names[1], names[0]]


FORMS = {
    "pandas": FRAME,
    "nullable": FRAME.convert_dtypes(),
    "polars": TABLE.select(TABLE.columns[::-1]),
    "lists": TABLE.to_dict(as_series=False),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_table_in_memory_is_as_its_trials(form, model):
    expected = model(as_trials(TABLE))
    assert torch.equal(fusion.System(model)(FORMS[form]), expected)
    assert torch.allclose(
        fusion.read_trials(FORMS[form]).columns(["a", "b", "c"]), torch.tensor(X.values)
    )
    assert torch.allclose(one_step().fit(FORMS[form])(FORMS[form]), expected, atol=0.01)


@torch.no_grad()
def test_arrays_series_and_missing_values(model):
    expected, system = model(as_trials(TABLE)), fusion.System(one_step().fit(TABLE))
    assert torch.equal(model(X.to_numpy()), expected) and torch.equal(
        model(X.values.tolist()), expected
    )
    holes = pd.DataFrame({"a": [1.5, pd.NA], "b": [None, 2], "c": [0, 1]}).convert_dtypes()
    assert torch.equal(model(holes), model([[1.5, np.nan, 0], [np.nan, 2, 1]]))
    assert fusion.eer(X.a, Y) == fusion.eer(TABLE["a"], Y.tolist()) < 0.2
    svm = fusion.KernelSVM().fit(X, Y)
    assert torch.equal(svm(X), svm(torch.tensor(X.values))) and fusion.ZScore().fit(X)(
        X
    ).std() == pytest.approx(1, abs=0.01)
    system.recalibrate(X.to_numpy() + 1, Y)
    assert system(X + 1)[~Y.values].mean() == pytest.approx(
        expected[~Y.values].mean().item(), rel=0.3
    )


@pytest.mark.parametrize(
    ("scores", "cause"),
    [
        (X[["a", "b"]], "no score named c"),
        (X.assign(b="x"), "b: expected numbers"),
        ({"a": [1, 2], "b": [1], "c": [1, 2]}, "b is not one number for each trial"),
        (np.zeros((4, 2)), r"takes \(trials, 3\)"),
        ("eval.csv", "expected numbers"),
    ],
)
def test_a_fault_in_the_scores_is_an_input_error(scores, cause, model):
    with pytest.raises(fusion.InputError, match=cause):
        model(scores)


def test_a_summary_and_the_figures_take_frames(model):
    expected = fusion.summarise(as_trials(TABLE), {"fused": model(TABLE)}).measures["fused"]
    assert fusion.summarise(FRAME, {"fused": model(X).tolist()}).measures["fused"] == expected
    assert fusion.summarise(FRAME).measures["a"]["eer"] == fusion.eer(X.a, Y)
    assert fusion.summarise(TABLE, X.b).measures["score"]["eer"] == fusion.eer(X.b, Y)
    assert len(fusion.plot.contributions(model, FRAME, Figure().add_subplot()).patches) == 3
    assert fusion.plot.plane(model, FRAME, ax=Figure().add_subplot()).get_xlabel().startswith("a")


def test_columns_that_all_begin_with_a_missing_score_go_by_name(model):
    scores = {"a": [None, 3.0], "b": [None, 0.0], "c": [None, -3.0]}
    assert model(dict(reversed(scores.items())))[1] == model(scores)[1]


def test_a_mapping_of_text_is_read_by_name():
    model = one_step().fit(as_trials(score_table()))
    in_order = model({"a": [3.0], "b": [0.0], "c": [-3.0]})
    assert model({"c": ["-3"], "b": ["0"], "a": ["3"]}) == in_order


def test_a_failure_code_is_found_in_a_float32_column():
    table = {"label": [1, 0, 0], "a": np.float32([2.5, -999.9, 0.5])}
    scores = fusion.read_trials(table, missing=-999.9).scores
    assert scores[:, 0].isnan().tolist() == [False, True, False]


def test_trials_may_be_recalibrated_with_labels_of_plus_and_minus_one():
    model, new = one_step().fit(as_trials(score_table())), as_trials(score_table(seed=1))
    model.recalibrate(new)
    expected = model(new)
    model.recalibrate(new, 2 * new.labels - 1)
    assert torch.equal(model(new), expected)
