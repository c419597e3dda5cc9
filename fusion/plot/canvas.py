"""What the figures share: their style, their axes, and the checks of what they are given."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import matplotlib
from matplotlib.axes import Axes

from fusion.errors import InputError
from fusion.metrics.summary import Summary
from fusion.training.fusion_model import FusionModel
from fusion.trials import GENUINE, IMPOSTOR, SPOOF
from fusion.verifier.system import System

INK, GREY = "#222222", "#999999"
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7f5539")
CLASSES = {
    IMPOSTOR: ("other people", "#d55e00"),
    SPOOF: ("spoofs", "#009e73"),
    GENUINE: ("genuine", "#0072b2"),
}
MAX_NAME = 26

Model = System | FusionModel
Systems = str | Sequence[str] | None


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


@contextmanager
def drawing_on(ax: Axes | None) -> Iterator[Axes]:
    if ax is None:
        from matplotlib import pyplot  # It is slow to import, and the report has no use for it.

        ax = pyplot.subplots(layout="constrained")[1]
    with matplotlib.rc_context({"text.parse_math": False, "legend.frameon": False}):
        yield ax


def short(name: str) -> str:
    return name if len(name) <= MAX_NAME else f"{name[: MAX_NAME - 1]}…"


def chosen(summary: Summary, systems: Systems) -> list[str]:
    """The named systems, or else all, best first."""
    if not isinstance(summary, Summary):
        raise InputError(f"plot what fusion.summarise returns, not a {type(summary).__name__}")
    names = [systems] if isinstance(systems, str) else list(systems or summary.ranked())
    if not summary.measures:
        raise InputError("no system has both genuine and impostor scores to plot")
    if unknown := [name for name in names if name not in summary.measures]:
        known = ", ".join(summary.measures)
        raise InputError(f"there is no system named '{unknown[0]}'; choose from {known}")
    return names


def fusion_of(model: Model) -> FusionModel:
    fusion = model.fusion if isinstance(model, System) else model
    if not hasattr(fusion, "network_"):
        raise InputError("plot a fitted FusionModel, or the system that fusion.load returns")
    return fusion
