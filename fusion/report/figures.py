"""The plots. They use no pyplot and no layout engine, which is most of matplotlib's cost."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import matplotlib
import numpy as np
import polars as pl
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor
from torch.special import ndtri

from fusion.metrics.summary import Summary

GENUINE_COLOUR, IMPOSTOR_COLOUR, INK = "#0072b2", "#d55e00", "#222222"
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7f5539")
DET_TICKS = (0.01, 0.1, 1, 5, 20, 50)  # Per cent.
MAX_NAME = 26


@contextmanager
def styled() -> Iterator[None]:
    """Users' names are never read as mathematics, and equal figures give equal files."""
    style = {
        "text.parse_math": False,
        "text.usetex": False,
        "font.size": 9,
        "svg.fonttype": "none",
        "svg.hashsalt": "fusion",
        "pdf.fonttype": 42,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
    }
    with matplotlib.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def short(name: str) -> str:
    return name if len(name) <= MAX_NAME else f"{name[: MAX_NAME - 1]}…"


def _single(
    xlabel: str, ylabel: str, left: float = 0.1, right: float = 0.72
) -> tuple[Figure, Axes]:
    figure = Figure((6.4, 4.2))
    axes = figure.add_axes((left, 0.12, right - left, 0.85), xlabel=xlabel, ylabel=ylabel)
    return figure, axes


def _lines(axes: Axes, curves: Mapping[str, tuple], leading: Sequence[str]) -> None:
    """The leading systems and the first few others in colour, and the rest in grey."""
    named = list(dict.fromkeys([*leading, *curves]))[: len(COLOURS) + 1]
    for name in curves.keys() - set(named):
        axes.plot(*curves[name], color="#cccccc", linewidth=0.7, zorder=1)
    lines = {
        name: axes.plot(*curves[name], color=colour, linewidth=2 if name == named[0] else 1.2)[0]
        for name, colour in zip(named, (INK, *COLOURS), strict=False)
        if name in curves
    }
    axes.legend(lines.values(), map(short, lines), loc=(1.01, 0.55), fontsize=8)


def det(summary: Summary, order: Sequence[str]) -> Figure:
    figure, axes = _single("False accept rate, %", "False reject rate, %")
    curves = {}
    for name in order:
        points = ndtri(torch.stack(summary.curves[name]).clamp(1e-6, 1 - 1e-6))
        curves[name] = tuple(points.cpu().numpy())
    _lines(axes, curves, order[:1])
    ticks = ndtri(torch.tensor(DET_TICKS, device="cpu") / 100).numpy()
    labels = [f"{tick:g}" for tick in DET_TICKS]
    axes.set_xticks(ticks, labels)
    axes.set_yticks(ticks, labels)
    axes.plot([-4, 1], [-4, 1], color="#999999", linewidth=0.6, linestyle=":")
    axes.set(xlim=(-3.9, 0.6), ylim=(-3.9, 0.6))
    axes.grid(color="#eeeeee")
    return figure


def cmc(summary: Summary, order: Sequence[str]) -> Figure:
    figure, axes = _single("Rank", "Identification rate, %")
    rates = {name: 100 * np.array(summary.measures[name]["cmc"]) for name in order}
    _lines(axes, {n: (np.arange(1, len(r) + 1), r) for n, r in rates.items()}, order[:1])
    axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    return figure


def histograms(
    panels: Mapping[str, Mapping[str, Tensor]], names: Sequence[str], genuine: Tensor
) -> Figure:
    """A panel for each title, with a row for each name. In the first, each row has its scale."""
    height, width = 0.62 * len(names) + 0.9, 0.82 / len(panels)
    figure = Figure((10.4, height))
    for place, (title, columns) in enumerate(panels.items()):
        left = 0.17 + place * width
        axes = figure.add_axes((left, 0.35 / height, width - 0.03, 1 - 0.8 / height))
        axes.set(title=title, ylim=(0.7 - len(names), 0.8), yticks=[])
        axes.spines["left"].set_visible(False)
        axes.tick_params(left=False)
        spans = np.array([_span(columns[name]) for name in names])
        for row, name in enumerate(names):
            low, high = (spans.min(), spans.max()) if place else spans[row]
            edges = np.linspace(low, high if high > low else low + max(1, abs(low)), 81)
            at = np.repeat(edges if place else np.linspace(0, 1, len(edges)), 2)
            for side, colour in ((~genuine, IMPOSTOR_COLOUR), (genuine, GENUINE_COLOUR)):
                counts = np.histogram(columns[name][side].cpu().numpy(), edges)[0]
                outline = np.pad(np.repeat(0.72 * counts / max(counts.max(), 1), 2), 1)
                axes.fill(at, outline - row, color=colour, alpha=0.55, linewidth=0)
            for x, value, side_of in () if place else ((0, low, "left"), (1, high, "right")):
                axes.text(x, -row - 0.03, f"{value:.3g}", ha=side_of, va="top", fontsize=7)
    first = figure.axes[0]
    first.set_yticks(0.3 - np.arange(len(names)), map(short, names))
    first.set_xticks([])
    first.spines["bottom"].set_visible(False)
    figure.text(0.01, 1 - 0.2 / height, "impostor", color=IMPOSTOR_COLOUR)
    figure.text(0.08, 1 - 0.2 / height, "genuine", color=GENUINE_COLOUR)
    return figure


def _span(scores: Tensor) -> np.ndarray:
    finite = scores[scores.isfinite()].cpu().numpy()
    return np.quantile(finite, [0.001, 0.999]) if len(finite) else np.array([0, 1])


def calibration(ratios: Mapping[str, Tensor], genuine: Tensor) -> Figure:
    """The log-likelihood ratio observed among the trials of each stated ratio."""
    figure, axes = _single("Stated log-likelihood ratio", "Observed log-likelihood ratio")
    edges, curves = np.linspace(-10.5, 10.5, 22), {}
    for name, llr in ratios.items():
        sides = [llr[side & ~llr.isnan()].cpu().numpy() for side in (genuine, ~genuine)]
        counts = np.array([np.histogram(side, edges)[0] for side in sides])
        seen = (counts >= 3).all(0)
        shares = counts[:, seen] / np.array([[len(side)] for side in sides])
        curves[name] = (edges[1:] - 0.5)[seen], np.log(shares[0] / shares[1])
    axes.set(xticks=range(-10, 11, 5), yticks=range(-10, 11, 5))
    axes.plot([-10, 10], [-10, 10], color="#999999", linewidth=0.6, linestyle=":")
    _lines(axes, {name: (*curve, "o-") for name, curve in curves.items()}, [])
    return figure


def contributions(without: Mapping[str, float], fused: float) -> Figure:
    figure, axes = _single("Fused EER with this input withheld, %", "", left=0.3, right=0.97)
    ordered = sorted(without, key=lambda name: without[name])[-20:]
    bars = axes.barh(range(len(ordered)), [100 * without[n] for n in ordered], color=GENUINE_COLOUR)
    axes.bar_label(bars, fmt="%.2f", padding=3, fontsize=8)
    axes.set_yticks(range(len(ordered)), map(short, ordered))
    axes.axvline(100 * fused, color=INK, linewidth=1, linestyle="--")
    axes.margins(x=0.12)
    return figure


def sweep_panels(board: pl.DataFrame, parameters: Sequence[str], measure: str) -> Figure:
    """A panel for each parameter. Blue jobs are not significantly worse than the best."""
    across = min(max(len(parameters), 1), 3)
    down = math.ceil(max(len(parameters), 1) / across)
    figure = Figure((3.9 * across, 3 * down))
    figure.subplots_adjust(0.2 / across, 0.2 / down, 0.98, 1 - 0.05 / down, 0.28, 0.4)
    scale, label = (
        (100, "dev EER, %") if measure == "dev_eer" else (1, measure.replace("_", " ", 1))
    )
    for place, name in enumerate(parameters or ["job"], 1):
        rows = board.drop_nulls(name).sort(name)
        values = rows[name].to_list()
        axes = figure.add_subplot(down, across, place, xlabel=name, ylabel=label)
        if not rows[name].dtype.is_numeric() or len(set(values)) <= 6:
            values = [short(str(value)) for value in values]
            axes.tick_params("x", labelsize=7)
            axes.margins(x=0.2)
        elif 0 < 30 * values[0] < values[-1]:
            values = np.log10(values).tolist()
            axes.set_xlabel(f"log10 {name}")
        colours = [GENUINE_COLOUR if good else "#aaaaaa" for good in rows["as_good_as_best"]]
        axes.scatter(values, scale * rows[measure].to_numpy(), s=18, c=colours, alpha=0.8)
    return figure
