"""What a model makes of its inputs."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from matplotlib.axes import Axes
from torch import Tensor
from torch.nn.functional import pad

from fusion.errors import InputError
from fusion.evaluation import breakdown
from fusion.metrics.roc import eer
from fusion.model.tree import FUSED
from fusion.plot.canvas import CLASSES, COLOURS, GREY, INK, Model, drawing_on, fusion_of, short
from fusion.plot.distributions import span
from fusion.tensors import permutation
from fusion.training.fusion_model import Scores
from fusion.training.given_trials import as_trials

MAX_BARS, MAX_DOTS, GRID, MARGIN = 20, 400, 90, 0.08


@torch.no_grad()
def contributions(model: Model, trials: Scores, ax: Axes | None = None) -> Axes:
    """The fused EER with each input withheld. The dashed line withholds nothing."""
    trials = as_trials(trials, inputs=(fusion := fusion_of(model)).inputs)
    labelled = trials.take(trials.labelled)
    without = breakdown.contributions(fusion.network_.tree, trials)
    return withheld_bars(without, eer(fusion.decide(labelled).steps[FUSED], labelled.genuine), ax)


def withheld_bars(without: Mapping[str, float], fused: float, ax: Axes | None) -> Axes:
    ordered = sorted(without, key=lambda name: without[name])[-MAX_BARS:]
    rates = [100 * without[name] for name in ordered]
    with drawing_on(ax) as ax:
        bars = ax.barh(range(len(ordered)), rates, 0.6, color=COLOURS[0])
        ax.bar_label(bars, fmt="%.2f", padding=3, fontsize=8)
        ax.set_yticks(range(len(ordered)), map(short, ordered), parse_math=False)
        ax.axvline(100 * fused, color=INK, linewidth=1, linestyle="--")
        ax.set(xlim=(0, 1.12 * max([*rates, 100 * fused]) or 1))
        ax.set_xlabel("Fused EER with this input withheld, %")
    return ax


@torch.no_grad()
def plane(
    model: Model, trials: Scores, inputs: Sequence[str] | None = None, ax: Axes | None = None
) -> Axes:
    """Where the model accepts in the plane of two inputs, by default the two it would miss most.

    Any other input takes the value that these two predict, and quality is typical.
    """
    network = fusion_of(model).network_
    trials = as_trials(trials, inputs=network.tree.inputs)
    tree, rows = network.tree, trials.figure_rows
    if inputs is None:
        inputs = breakdown.strongest(tree.inputs, breakdown.contributions(tree, trials), {})
    if len(inputs) != 2 or len(set(inputs) & set(tree.inputs)) != 2:
        raise InputError(f"a plane needs two of the model's inputs: {', '.join(tree.inputs)}")
    scores, labels = trials.columns(tree.inputs)[rows].double(), trials.labels[rows]
    pair, dots = [tree.inputs.index(name) for name in inputs], _dots(labels)
    drawn = torch.cat(list(dots.values()))
    xs, ys = (_ticks(scores[drawn, column]) for column in pair)
    grid = torch.cartesian_prod(ys, xs).flip(1)
    decisions = network.decide(_completed(grid, pair, scores[drawn]))
    llr, accept = (
        values.view(GRID, GRID).double().cpu().numpy()
        for values in (decisions.steps[FUSED], decisions.accept)
    )
    x, y = xs.cpu().numpy(), ys.cpu().numpy()
    with drawing_on(ax) as ax:
        ax.contourf(x, y, accept, [0.5, 1.5], colors=["#e3eff8"])
        if llr.min() < llr.max():
            ax.contour(x, y, llr, 6, colors=GREY, linewidths=0.4, linestyles="solid")
        for kind, own in dots.items():
            (name, colour), points = CLASSES[kind], scores[own][:, pair].T.cpu().numpy()
            ax.plot(*points, "o", color=colour, markersize=2.5, mew=0, alpha=0.7, label=name)
        if (threshold := _boundary(llr, accept)) is not None:
            ax.contour(x, y, llr, [threshold], colors=INK, linewidths=1.5, linestyles="solid")
        ax.set(xlim=(x[0], x[-1]), ylim=(y[0], y[-1]))
        ax.set_xlabel(short(inputs[0]), parse_math=False)
        ax.set_ylabel(short(inputs[1]), parse_math=False)
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize=8, markerscale=2)
    return ax


def _dots(labels: Tensor) -> dict[int, Tensor]:
    """A few rows of each class that occurs."""
    rows = {kind: (labels == kind).nonzero()[:, 0] for kind in CLASSES}
    if not len(labels):
        raise InputError("a plane needs labelled trials")
    return {k: r[permutation(len(r), 0, r.device)[:MAX_DOTS]] for k, r in rows.items() if len(r)}


def _ticks(scores: Tensor) -> Tensor:
    low, high = span(scores)
    margin = MARGIN * (high - low)
    return scores.new_tensor(np.linspace(low - margin, high + margin, GRID))


def _completed(grid: Tensor, pair: list[int], scores: Tensor) -> Tensor:
    """Every input at each point of the grid, by least squares. One with no scores is missing."""
    table = grid.new_full((len(grid), scores.shape[1]), torch.nan)
    for column in range(scores.shape[1]):
        known = scores[scores[:, [*pair, column]].isfinite().all(1)]
        if len(known):
            weights = pad(known[:, pair], (1, 0), value=1.0).pinverse() @ known[:, column]
            table[:, column] = pad(grid, (1, 0), value=1.0) @ weights
    table[:, pair] = grid
    return table


def _boundary(llr: np.ndarray, accept: np.ndarray) -> float | None:
    """The ratio between rejection and acceptance, whose contour is smoother than the decisions'."""
    if accept.min() == accept.max():
        return None
    return (llr[accept == 0].max() + llr[accept == 1].min()) / 2
