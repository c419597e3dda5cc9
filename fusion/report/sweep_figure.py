"""How a sweep's measure depends on each parameter."""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from fusion.plot.canvas import COLOURS, short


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
        colours = [COLOURS[0] if good else "#aaaaaa" for good in rows["as_good_as_best"]]
        axes.scatter(values, scale * rows[measure].to_numpy(), s=18, c=colours, alpha=0.8)
    return figure
