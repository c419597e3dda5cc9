"""What a run prints. The answer comes last, where the terminal leaves it in view."""

from dataclasses import replace

from fusion.evaluation.results import Results
from fusion.report.answer import answer
from fusion.report.grid import NONE, Grid
from fusion.report.groups import group_grids
from fusion.report.summary import accounting, differences, headline, patterns, remarks, unusable
from fusion.splits import EVAL


def terminal_text(results: Results) -> str:
    grids = [unusable(results), accounting(results), patterns(results), _ranges(headline(results))]
    if results.model is None and len(results.headline) > 1:
        grids.append(differences(results).folded()[0])
    grids += [rates for rates, _ in group_grids(results.outcomes[EVAL].summary)]
    findings, decisions = answer(results)
    tables = (grid.text() for grid in grids if grid.rows)
    return "\n".join([*remarks(results), "", *tables, *map(str, findings), *decisions])


def _ranges(grid: Grid) -> Grid:
    """With one row for each family, which gives the range of its members' values."""
    shown, families = grid.folded()
    rows = [
        [label, *map(_range, list(zip(*members, strict=True))[1:])]
        for label, members in families.items()
    ]
    return replace(shown, rows=rows + shown.rows)


def _range(cells: tuple[str, ...]) -> str:
    values = sorted((cell.split()[0] for cell in cells if cell != NONE), key=float)
    return f"from {values[0]} to {values[-1]}" if values else NONE
