"""A sweep's jobs, ranked by their out-of-fold dev performance."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl
import torch
from torch import Tensor

from fusion.io.spreadsheets import spreadsheet_safe
from fusion.metrics.bootstrap import interval
from fusion.metrics.measures import Measures
from fusion.report.grid import Grid, number, percent

FILES = ("leaderboard.csv", "leaderboard.pdf", "leaderboard.png")
SHOWN_ROWS = 60
# Figures are rounded, so that the number of threads cannot reorder equal jobs.
DIGITS = 6


@dataclass(frozen=True)
class Entry:
    """A job has `measures` and their `replicates`, or else a `cause` of failure."""

    overrides: list[str]
    job: int | None = None
    measures: Measures = field(default_factory=dict)
    replicates: dict[str, Tensor] = field(default_factory=dict)
    cause: str = ""

    @property
    def settings(self) -> dict[str, str]:
        pairs = (line.partition("=") for line in self.overrides)
        return {key.lstrip("+"): value.strip("'") for key, _, value in pairs}


class Leaderboard:
    def __init__(self, entries: list[Entry], measure: str) -> None:
        self.measure, self.failed = measure, [entry for entry in entries if entry.cause]
        self.ranked = sorted(
            (entry for entry in entries if not entry.cause),
            key=lambda entry: [round(entry.measures[key], DIGITS) for key in (measure, "cllr")],
        )
        self.further = [] if measure in ("eer", "cllr") else [measure]
        keys = dict.fromkeys(key for entry in entries for key in entry.settings)
        self.varied = [key for key in keys if len({e.settings.get(key) for e in entries}) > 1]

    def as_good_as_best(self, entry: Entry) -> bool:
        its, best = (e.replicates[self.measure] for e in (entry, self.ranked[0]))
        shared = min(len(its), len(best))
        return round(interval(its[:shared] - best[:shared], -torch.inf)[0], DIGITS) <= 0

    def frame(self) -> pl.DataFrame:
        rows = [self._row(entry, rank) for rank, entry in enumerate(self.ranked + self.failed, 1)]
        frame = pl.DataFrame(rows, infer_schema_length=None)
        frame = frame.with_columns(pl.col(pl.Float64).round(DIGITS))
        return frame.with_columns(_numeric(frame[key]) for key in self.varied)

    def _row(self, entry: Entry, rank: int) -> dict[str, object]:
        low, high = entry.measures.get("eer_interval", (None, None))
        return {
            "rank": None if entry.cause else rank,
            "job": entry.job,
            **{key: entry.settings.get(key) for key in self.varied},
            "dev_eer": entry.measures.get("eer"),
            "dev_eer_low": low,
            "dev_eer_high": high,
            "dev_cllr": entry.measures.get("cllr"),
            **{f"dev_{key}": entry.measures.get(key) for key in self.further},
            "as_good_as_best": None if entry.cause else int(self.as_good_as_best(entry)),
            "failure": entry.cause or None,
        }

    def text(self) -> str:
        rows = [
            [
                str(entry.job),
                *(entry.settings.get(key, "") for key in self.varied),
                percent(entry.measures["eer"], entry.measures["eer_interval"]),
                *(number(entry.measures[key]) for key in ("cllr", *self.further)),
                "*" * self.as_good_as_best(entry),
            ]
            for entry in self.ranked[:SHOWN_ROWS]
        ]
        note = f"Ranked by out-of-fold dev {self.measure}. *: not significantly worse than the top."
        measures = "dev EER %", "dev Cllr", *(f"dev {key}" for key in self.further)
        grid = Grid("", ["Job", *self.varied, *measures, ""], rows, note)
        failures = [f"Failed: {self._described(e)}: {e.cause}\n" for e in self.failed]
        return "".join([grid.text() if rows else "", *failures])

    def _described(self, entry: Entry) -> str:
        return " ".join(f"{key}={v}" for key, v in entry.settings.items() if key in self.varied)

    def write(self, folder: Path) -> None:
        from fusion.plot.canvas import styled
        from fusion.report.sweep_figure import sweep_panels

        frame = self.frame()
        spreadsheet_safe(frame).write_csv(folder / FILES[0])
        with styled():
            figure = sweep_panels(frame.drop_nulls("rank"), self.varied, f"dev_{self.measure}")
            for name in FILES[1:]:
                figure.savefig(folder / name, dpi=110, bbox_inches="tight")


def _numeric(column: pl.Series) -> pl.Series:
    for dtype in (pl.Int64, pl.Float64):
        with suppress(pl.exceptions.InvalidOperationError):
            return column.cast(dtype)
    return column
