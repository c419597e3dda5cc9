"""A measure with its interval, for each value of a side column."""

from matplotlib.axes import Axes

from fusion.errors import InputError
from fusion.metrics.summary import Summary
from fusion.plot.canvas import COLOURS, INK, chosen, drawing_on, short


def groups(
    summary: Summary, column: str, system: str | None = None, ax: Axes | None = None
) -> Axes:
    """One system's EER in each group, with its interval. The dashed line is that of all trials."""
    name = chosen(summary, system)[0]
    if column not in summary.groups:
        raise InputError(f"there are no results by '{column}'; give summarise by=['{column}']")
    found = {
        value: group.measures[name]
        for value, group in summary.groups[column].items()
        if name in group.measures
    }
    rates = [100 * measures["eer"] for measures in found.values()]
    limits = [measures.get("eer_interval", [measures["eer"]] * 2) for measures in found.values()]
    rows = range(len(found))
    with drawing_on(ax) as ax:
        lows, highs = ([100 * ends[side] for ends in limits] for side in (0, 1))
        ax.hlines(rows, lows, highs, color=COLOURS[0], linewidth=1.2)
        ax.plot(rates, rows, "o", color=COLOURS[0], clip_on=False)
        ax.axvline(100 * summary.measures[name]["eer"], color=INK, linewidth=1, linestyle="--")
        ax.set_yticks(rows, map(short, found), parse_math=False)
        ax.set(xlim=(0, None), ylim=(len(found) - 0.4, -0.6))
        ax.set_xlabel(f"EER of {short(name)}, %", parse_math=False)
        ax.set_ylabel(short(column), parse_math=False)
    return ax
