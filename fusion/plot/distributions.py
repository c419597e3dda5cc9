"""The scores of each class."""

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from torch import Tensor

from fusion.errors import InputError
from fusion.metrics.summary import Summary
from fusion.model.tree import Tree
from fusion.plot.canvas import CLASSES, Model, Systems, chosen, drawing_on, fusion_of, short

BINS, ROW_HEIGHT, OPACITY = 80, 0.72, 0.55


def histograms(
    summary: Summary,
    systems: Systems = None,
    ax: Axes | None = None,
    *,
    normalised_by: Model | None = None,
) -> Axes:
    """A row for each system, on its own scale, with each class drawn to the same height.

    After a model's normalisers the rows share a scale. The summary must have its steps' scores too.
    """
    names, rows = chosen(summary, systems), summary.trials.figure_rows
    scores = {name: column[rows].detach() for name, column in summary.scores.items()}
    if normalised_by is not None:
        scores = _normalised(fusion_of(normalised_by).network_.tree, scores)
        names = [name for name in names if name in scores]
    labels, shared = summary.trials.labels[rows], normalised_by is not None
    classes = {style: labels == kind for kind, style in CLASSES.items() if (labels == kind).any()}
    spans = np.array([span(scores[name]) for name in names])
    with drawing_on(ax) as ax:
        for row, name in enumerate(names):
            low, high = (spans.min(), spans.max()) if shared else spans[row]
            edges = np.linspace(low, high, BINS + 1)
            at = np.repeat(edges if shared else np.linspace(0, 1, len(edges)), 2)
            for (_, colour), mask in classes.items():
                counts = np.histogram(scores[name][mask].cpu().numpy(), edges)[0]
                outline = np.pad(np.repeat(ROW_HEIGHT * counts / max(counts.max(), 1), 2), 1)
                ax.fill(at, outline - row, color=colour, alpha=OPACITY, linewidth=0)
            for x, value, side in () if shared else ((0, low, "left"), (1, high, "right")):
                ax.text(x, -row - 0.03, f"{value:z.3g}", ha=side, va="top", fontsize=7)
        ax.set_ylim(0.7 - len(names), 0.8)
        ax.set_yticks(0.3 - np.arange(len(names)), map(short, names), parse_math=False)
        ax.tick_params(left=False, bottom=shared, labelbottom=shared)
        ax.spines[["left", "top", "right", *["bottom"] * (not shared)]].set_visible(False)
        patches = [Patch(color=colour, alpha=OPACITY, label=name) for name, colour in classes]
        ax.legend(handles=patches, loc="lower right", bbox_to_anchor=(1, 1), ncols=3, fontsize=8)
    return ax


def span(scores: Tensor) -> tuple[float, float]:
    """Where all but the strays lie. It is never empty."""
    finite = scores[scores.isfinite()].cpu().numpy()
    low, high = np.quantile(finite, [0.001, 0.999]) if len(finite) else (0, 1)
    return low, high if high > low else low + max(1, abs(low))


@torch.no_grad()
def _normalised(tree: Tree, scores: dict[str, Tensor]) -> dict[str, Tensor]:
    """The inputs of each step that the scores are enough for, with distances turned round."""
    columns: dict[str, Tensor] = {}
    for step in tree.steps:
        if set(step.inputs) <= scores.keys():
            columns.update(zip(step.inputs, step.normalizer(step.gather(scores)).T, strict=True))
    if not columns:
        raise InputError(f"to normalise, summarise the model's inputs: {', '.join(tree.inputs)}")
    return columns
