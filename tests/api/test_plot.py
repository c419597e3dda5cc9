import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.stats import norm

import fusion
from tests.support import as_trials, one_step, score_table


@pytest.fixture(scope="module")
def fitted():
    gaps = {"weak": 0.5, "$a^$": 2.5, "b": 2.0}
    dev, test = (as_trials(score_table(seed=seed, gaps=gaps)) for seed in (0, 1))
    model = one_step("logistic").fit(dev)
    systems = test.by_name() | {"fused": model(test)}
    return model, test, fusion.summarise(test, systems, replicates=20, by="claim")


@pytest.mark.parametrize("name", fusion.plot.__all__)
def test_each_figure_draws_on_the_given_axes_alone(name, fitted):
    model, trials, summary = fitted
    arguments = {"topology": [model], "groups": [summary, "claim"]}
    arguments |= dict.fromkeys(["plane", "contributions"], (fusion.System(model), trials))
    other, given = (figure := Figure()).subplots(2)
    assert getattr(fusion.plot, name)(*arguments.get(name, [summary]), ax=given) is given
    figure.draw_without_rendering()  # Which fails if a name is read as mathematics.
    assert given.has_data() and not other.has_data() and len(figure.axes) == 2


def test_the_det_has_a_dot_at_the_eer_and_needs_no_axes(fitted):
    from matplotlib import pyplot

    summary = fitted[2]
    axes = fusion.plot.det(summary, "b")
    pyplot.close(axes.figure)
    assert axes.lines[1].get_xydata()[0] == pytest.approx(norm.ppf(summary.measures["b"]["eer"]))


def test_a_curve_without_errors_is_in_view():
    trials = as_trials(score_table(gaps={"perfect": 20}))
    summary = fusion.summarise(trials, trials.by_name(), replicates=0)
    axes = fusion.plot.det(summary, ax=Figure().subplots())
    corner = min(axes.lines[0].get_xydata(), key=sum)
    assert axes.get_xlim()[0] < corner[0] == corner[1] == axes.get_xticks()[0]
    assert axes.get_xticklabels()[0].get_text() == "0"


def test_the_plane_is_of_the_strongest_inputs_and_its_line_is_the_threshold():
    trials = as_trials(score_table(gaps={"weak": 0.3, "a": 3, "b": 2}))
    axes = fusion.plot.plane(one_step("logistic").fit(trials), trials, ax=Figure().subplots())
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("a", "b")
    model = one_step("logistic").fit(trials := as_trials(score_table(gaps={"a": 3, "b": 2})))
    axes = fusion.plot.plane(model, trials, ["b", "a"], Figure().subplots())
    b, a = axes.collections[-1].get_paths()[0].vertices.T
    for shift, accepted in ((-0.1, False), (0.1, True)):
        assert np.all(model.decide({"a": a + shift, "b": b + shift}).accept.numpy() == accepted)


def test_bad_input_is_one_line(fitted):
    model, trials, summary = fitted
    for draw, cause in {
        lambda: fusion.plot.det(summary, "nobody"): "no system named 'nobody'",
        lambda: fusion.plot.det(trials): "fusion.summarise",
        lambda: fusion.plot.groups(summary, "sex"): "no results by 'sex'",
        lambda: fusion.plot.plane(model, trials, ["b"]): "two of the model's inputs",
        lambda: fusion.plot.topology(one_step()): "fitted",
    }.items():
        with pytest.raises(fusion.InputError, match=cause):
            draw()
