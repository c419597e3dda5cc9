"""A curve for each system: DET, CMC and calibration."""

from collections.abc import Mapping

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from torch import Tensor
from torch.special import ndtri

from fusion.errors import InputError
from fusion.metrics.costs import against_kind
from fusion.metrics.identification import cmc_curves
from fusion.metrics.summary import Summary, thinned
from fusion.plot.canvas import CLASSES, COLOURS, GREY, INK, Systems, chosen, drawing_on, short
from fusion.trials import IMPOSTOR, SPOOF

DET_TICKS = (0.001, 0.01, 0.1, 1, 5, 20, 50)  # Per cent.
DET_TOP, DET_GAP = 0.6, 0.3  # In probits.
LEAST_COUNT = 3  # Of each class, for a ratio to be observed.


def _lines(ax: Axes, curves: Mapping[str, tuple]) -> dict[str, Line2D]:
    """The first in black beneath the others, so that equal curves all show; any excess in grey."""
    names = list(curves)
    lines: dict[str, Line2D] = {}
    for name in names[len(COLOURS) + 1 :]:
        ax.plot(*curves[name], color="#cccccc", linewidth=0.7, zorder=1)
    for name, colour in zip(names, (INK, *COLOURS), strict=False):
        [lines[name]] = ax.plot(*curves[name], color=colour, linewidth=1.2 if lines else 2.6)
    return lines


def _legend(ax: Axes, lines: Mapping[str, Line2D]) -> None:
    place = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    ax.legend(lines.values(), map(short, lines), fontsize=8, **place)  # type: ignore[call-overload]


def det(summary: Summary, systems: Systems = None, ax: Axes | None = None) -> Axes:
    """DET curves on probit axes, with a dot at each EER. The axes' first tick is for no errors.

    With spoofs, the first system also has a curve for them and one for other people.
    """
    names, labels = chosen(summary, systems), summary.trials.labels
    zero = min(
        0.3 / max(summary.measures[names[0]][f"{c}_trials"] for c in ("genuine", "impostor")), 1e-3
    )

    def probits(*rates: Tensor | float) -> np.ndarray:
        stacked = torch.stack([torch.as_tensor(r, device=labels.device) for r in rates]).double()
        return ndtri(stacked.clamp(zero, 1 - zero)).cpu().numpy()

    with drawing_on(ax) as ax:
        lines = _lines(ax, {name: tuple(probits(*summary.curves[name])) for name in names})
        for name, line in lines.items():
            eer, size = summary.measures[name]["eer"], 2 + 2.2 * line.get_linewidth()
            ax.plot(*probits(eer, eer), "o", color=line.get_color(), markersize=size)
        kinds = {SPOOF: "--", IMPOSTOR: ":"} if "min_a_dcf" in summary.measures[names[0]] else {}
        for kind, dashes in kinds.items():
            if roc := against_kind(summary.scores[names[0]], labels, kind):
                [line] = ax.plot(*probits(*thinned(*roc.curve)), dashes, color=INK, linewidth=1.1)
                lines[f"{names[0]}: {CLASSES[kind][0]}"] = line
        _legend(ax, lines)
        places = probits(*(tick / 100 for tick in (0, *DET_TICKS)))
        ticks = {places[0]: "0"} | {
            place: f"{tick:g}"
            for place, tick in zip(places[1:], DET_TICKS, strict=True)
            if place > places[0] + DET_GAP
        }
        ax.set_xticks(list(ticks), ticks.values())
        ax.set_yticks(list(ticks), ticks.values())
        limits = places[0] - 0.12, DET_TOP
        ax.plot(limits, limits, color="#cccccc", linewidth=0.6, zorder=1)
        ax.set(xlim=limits, xlabel="False accept rate, %" if kinds else "False match rate (FMR), %")
        ax.set(ylim=limits, ylabel="False non-match rate (FNMR), %")
        ax.grid(color="#eeeeee")
    return ax


def cmc(summary: Summary, systems: Systems = None, ax: Axes | None = None) -> Axes:
    """The share of probes whose own subject is among the best so many claims."""
    names = chosen(summary, systems)
    if "cmc" in summary.measures[names[0]]:
        rates = {name: summary.measures[name]["cmc"] for name in names}
    elif not (rates := cmc_curves(summary.trials, {name: summary.scores[name] for name in names})):
        raise InputError("a CMC needs trials in which every probe meets every claim")
    with drawing_on(ax) as ax:
        curves = {n: (np.arange(1, len(r) + 1), 100 * np.array(r)) for n, r in rates.items()}
        _legend(ax, _lines(ax, curves))
        ax.set(xlabel="Rank", ylabel="Identification rate, %")
        ax.set_ylim(min(ax.get_ylim()[0], 95), 100 + 0.03 * max(100 - ax.get_ylim()[0], 5))
        ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    return ax


def calibration(summary: Summary, systems: Systems = None, ax: Axes | None = None) -> Axes:
    """The log-likelihood ratio observed among the trials of each stated ratio."""
    names, rows = chosen(summary, systems), summary.trials.figure_rows
    edges, curves, genuine = np.linspace(-10.5, 10.5, 22), {}, summary.trials.genuine[rows]
    for name in names:
        llr = summary.scores[name][rows].detach()
        sides = [llr[side & ~llr.isnan()].cpu().numpy() for side in (genuine, ~genuine)]
        counts = np.array([np.histogram(side, edges)[0] for side in sides])
        seen = (counts >= LEAST_COUNT).all(0)
        shares = counts[:, seen] / np.array([[len(side)] for side in sides])
        curves[name] = (edges[1:] - 0.5)[seen], np.log(shares[0] / shares[1]), "o-"
    with drawing_on(ax) as ax:
        ax.set(xticks=range(-10, 11, 5), xlabel="Stated log-likelihood ratio")
        ax.set(yticks=range(-10, 11, 5), ylabel="Observed log-likelihood ratio")
        ax.plot([-10, 10], [-10, 10], color=GREY, linewidth=0.6, linestyle=":")
        if any(len(curve[0]) for curve in curves.values()):
            _legend(ax, _lines(ax, curves))
        else:
            ax.text(-10, 10, "The classes overlap too little\nto observe a ratio.", va="top")
    return ax
