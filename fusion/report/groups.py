"""Results for each value of the columns that `by` names."""

from collections.abc import Callable, Iterator

from fusion.metrics.measures import Measures
from fusion.metrics.summary import Summary
from fusion.report.folding import unfolded
from fusion.report.grid import NONE, Grid, percent, rate, verdict

RATES = {"eer": "EER %", "far": "FAR %", "iapar": "IAPAR %", "frr": "FRR %"}
#: The rates that would be of other trials than a group's own, if it borrows a class.
BORROWED = {"genuine": ("frr",), "impostor": ("far", "iapar")}


def group_rates(summary: Summary, column: str, cell: Callable[[Measures, str], str] = rate) -> Grid:
    """Of the leading system."""
    lead = summary.ranked()[0]
    groups = summary.measures[lead]["by"][column]
    own = {value: _own_rates(found) for value, found in groups.items()}
    keys = [key for key in RATES if any(found.get(key) is not None for found in own.values())]
    rows = [
        [value, f"{found['trials']:,}", *(cell(found, key) for key in keys)]
        for value, found in own.items()
    ]
    notes = ["All groups share one threshold."] * ("frr" in summary.measures[lead])
    notes += ["FAR is of other people, and IAPAR of spoofs."] * ("iapar" in keys)
    for kind in sorted({found["borrowed"] for found in groups.values()} - {None}):
        notes.append(f"The EER of a group with no {kind} trials is against all of those.")
    if summary.unit != "rows" and any(g.get("resampled") == "rows" for g in groups.values()):
        notes.append("A group of very few people has intervals over its rows.")
    header = [column, "Trials", *(RATES[key] for key in keys)]
    return Grid(f"Results of {lead} by {column}", header, rows, " ".join(notes))


def _own_rates(found: Measures) -> Measures:
    """Where there are spoofs, FAR is of other people alone."""
    if "far_zero_effort" in found:
        found = found | {"far": found["far_zero_effort"]}
        found["far_interval"] = found.get("far_zero_effort_interval")
    return found | dict.fromkeys(BORROWED.get(found["borrowed"], ()))


def group_differences(summary: Summary, column: str) -> Grid:
    lead, *others = unfolded(summary.ranked())
    rows = []
    for value, group in summary.groups[column].items():
        found = [group.measures.get(lead, {}).get("eer_versus_all")]
        found += [group.measures.get(name, {}).get("eer_versus") for name in others]
        rows += [[value, *map(_marked, found)]] if any(found) else []
    header = [column, f"{lead}: group minus all", *(f"{name} minus {lead}" for name in others)]
    note = "In points. *: the 95% interval leaves out zero."
    return Grid(f"Paired EER differences by {column}", header, rows, note)


def _marked(difference: Measures | None) -> str:
    if not difference:
        return NONE
    mark = "" if verdict(difference) == "not significant" else " *"
    return percent(difference["difference"], difference["interval"]) + mark


def group_grids(summary: Summary | None) -> Iterator[tuple[Grid, Grid]]:
    if not summary or not summary.measures:
        return
    for column in summary.groups:
        yield group_rates(summary, column), group_differences(summary, column)
