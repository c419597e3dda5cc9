"""The worst trials and people as tables."""

from typing import Any

from fusion.report.grid import NONE, Grid, number, percent
from fusion.trials import IDS


def worst_grids(worst: dict[str, Any]) -> list[Grid]:
    return [_trials(worst), _people(worst)] if worst else []


def _trials(worst: dict[str, Any]) -> Grid:
    ids = [name for name in IDS if name in worst["trials"][0]]
    rows = [
        [
            trial["kind"],
            *(trial[name] or NONE for name in ids),
            f"{trial['row']:,}",
            number(trial["score"]),
            "accepted" if trial["accepted"] else "rejected",
        ]
        for trial in worst["trials"]
    ]
    header = ["Trial", *map(str.capitalize, ids), "Row", "Score", "Decision"]
    note = f"The lowest genuine scores, and the highest others. Rows are of scores.csv.{_at(worst)}"
    return Grid(f"Worst trials of {worst['system']}", header, rows, note, text_columns=1 + len(ids))


def _people(worst: dict[str, Any]) -> Grid:
    rows = [
        [
            row["fault"].capitalize(),
            row["person"] + f" ({row['modality']})" * bool(row["modality"]),
            f"{row['errors']:,} of {row['trials']:,}",
            percent(row["errors"] / row["trials"]),
        ]
        for row in worst["people"]
    ]
    header, title = ["Most often", "Person", "Errors", "%"], f"Worst people of {worst['system']}"
    return Grid(title, header, rows, _at(worst).strip(), text_columns=2)


def _at(worst: dict[str, Any]) -> str:
    return " With no dev, the threshold is that of eval's EER." * (worst["threshold"] != "dev")
