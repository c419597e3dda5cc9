"""The report's figures, with no pyplot and no layout engine: most of matplotlib's cost."""

from collections.abc import Iterator
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fusion import plot
from fusion.evaluation.breakdown import strongest
from fusion.evaluation.results import Results
from fusion.metrics.summary import Summary
from fusion.model.tree import FUSED
from fusion.plot.inputs import withheld_bars
from fusion.report.folding import unfolded
from fusion.splits import EVAL
from fusion.training.fusion_model import FusionModel

MAX_HISTOGRAMS, MAX_CALIBRATED = 16, 8
CAPTIONS = {
    "det": "DET curves on eval. The dots are EERs, and the axes begin at no errors.",
    "plane": "The two strongest scores, with a sample of eval. The fusion accepts in the shaded "
    "part; grey lines join equal ratios. Any other score has the value that these two predict.",
    "contributions": "What each input contributes on eval. The dashed line withholds nothing.",
    "calibration": "Calibration on eval: a well calibrated system follows the dotted line.",
    "cmc": "Closed-set identification on eval.",
    "topology": "The fusion tree. Each step normalises its inputs and then fuses them.",
    "histograms": "Eval scores. Each class is drawn to the same height.",
    "groups": "Each group's EER on eval, with any 95% interval. The dashed line is of all trials.",
}


class Picture(NamedTuple):
    name: str
    caption: str
    figure: Figure


def _axes(height: float = 3.9, left: float = 0.1, right: float = 0.78) -> Axes:
    return Figure((6.4, height)).add_axes((left, 0.5 / height, right - left, 1 - 0.6 / height))


def _picture(kind: str, axes: Axes, number: int | None = None) -> Picture:
    assert isinstance(axes.figure, Figure)
    return Picture(f"{kind}_{number}" if number else kind, CAPTIONS[kind], axes.figure)


def pictures(results: Results) -> Iterator[Picture]:
    summary, model = results.outcomes[EVAL].summary, results.model
    if summary and summary.measures:
        yield from _of_results(summary, results)
    if model:
        height = max(2, min(0.3 * len(model.inputs) + 0.6, 12))
        axes = Figure((6.4, height)).add_axes((0.28, 0.02, 0.71, 0.96))
        yield _picture("topology", plot.topology(model, axes))
    if summary and summary.measures:
        yield _picture("histograms", _histograms(summary, model))


def _of_results(summary: Summary, results: Results) -> Iterator[Picture]:
    names, measures, model = unfolded(summary.ranked()), summary.measures, results.model
    yield _picture("det", plot.det(summary, names, _axes()))
    for number, (column, groups) in enumerate(summary.groups.items(), 1):
        axes = _axes(1.2 + 0.25 * len(groups), 0.2, 0.97)
        yield _picture("groups", plot.groups(summary, column, names[0], axes), number)
    without = measures.get(FUSED, {}).get("eer_without", {})
    if model and len(model.inputs) > 1:
        alone = {name: found["eer"] for name, found in measures.items()}
        inputs = strongest(model.inputs, without, alone)
        yield _picture("plane", plot.plane(model, summary.trials, inputs, _axes()))
    if without:
        shown = {name: without[name] for name in unfolded(list(without))}
        axes = _axes(min(1.6 + 0.35 * len(shown), 3.9), 0.2, 0.97)
        yield _picture("contributions", withheld_bars(shown, measures[FUSED]["eer"], axes))
    if ratios := [name for name in names[:MAX_CALIBRATED] if name in results.headline]:
        yield _picture("calibration", plot.calibration(summary, ratios, _axes()))
    if "cmc" in measures[names[0]]:
        yield _picture("cmc", plot.cmc(summary, names, _axes()))


def _histograms(summary: Summary, model: FusionModel | None) -> Axes:
    read = {name for step in model.network_.tree.steps for name in step.inputs} if model else ()
    names = [name for name in summary.ranked() if name in read] or summary.ranked()
    names, panels = names[:MAX_HISTOGRAMS], 2 if set(names) <= set(read) else 1
    height, width = 0.66 * len(names) + 0.9, 0.84 / panels
    figure = Figure((12, height))
    first, *others = (
        figure.add_axes((0.15 + place * width, 0.35 / height, width - 0.03, 1 - 0.8 / height))
        for place in range(panels)
    )
    for second in others:
        plot.histograms(summary, names, second, normalised_by=model).tick_params(labelleft=False)
        first.set_title("Before normalisation", loc="left")
        second.set_title("After normalisation", loc="left")
    return plot.histograms(summary, names, first)
