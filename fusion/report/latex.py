"""`table.tex`: the measures that the user picks, with the digits that their intervals support."""

from collections.abc import Sequence
from dataclasses import replace

from fusion.errors import require_choice
from fusion.evaluation.results import Results
from fusion.metrics.digits import supported
from fusion.metrics.measures import FIXED_FARS, Measures, cost_points
from fusion.report.grid import Grid
from fusion.report.groups import group_rates
from fusion.splits import DEV, EVAL

RATES = {
    "eer": "EER",
    "dev_eer": "Dev EER",
    "hull_eer": "Hull EER",
    "eer_zero_effort": "Zero-effort EER",
    "eer_spoof": "Spoof EER",
    "far": "FAR",
    "frr": "FRR",
    "hter": "HTER",
    "fmr": "FMR",
    "fnmr": "FNMR",
    "far_zero_effort": "Zero-effort FAR",
    "iapar": "IAPAR",
    **{f"frr_at_far_{far}": f"FNMR at {100 * far:g}%" for far in FIXED_FARS},
    "failure_to_acquire": "No score",
    "rank1": "Rank-1",
}
PLAIN = {
    "min_dcf": "minDCF",
    "dcf": "DCF",
    "min_a_dcf": "min a-DCF",
    "cllr": "Cllr",
    "min_cllr": "min Cllr",
    "auc": "AUC",
}
AT_THRESHOLD = {"far", "frr", "hter", "fmr", "fnmr", "far_zero_effort", "iapar"}


def require_measures(keys: Sequence[str]) -> None:
    for key in keys or [None]:  # type: ignore[list-item]
        require_choice("settings", "measures", key, (*RATES, *PLAIN))


def table_tex(results: Results, keys: Sequence[str], priors: Sequence[float]) -> str:
    """Of eval, or of dev if eval has no labels. A measure that no system has is left out."""
    summaries = results.summaries()
    split = EVAL if EVAL in summaries or DEV not in summaries else DEV
    summary, dev = summaries.get(split), summaries[DEV].measures if DEV in summaries else {}
    measures = {
        name: found | {f"dev_{key}": value for key, value in dev.get(name, {}).items()}
        for name, found in (summary.measures if summary else {}).items()
    }
    headings = {
        key: heading
        for key, heading in _headings(results, keys, priors).items()
        if any(found.get(key) is not None for found in measures.values())
    }
    rows = [[name, *(_cell(found, key) for key in headings)] for name, found in measures.items()]
    drawn = summary and summary.replicates and f"In brackets: 95% intervals over {summary.unit}."
    note = " ".join([*_conditions(results, list(headings)), drawn or ""]).strip()
    grids = [Grid(f"Results on {split}", ["System", *headings.values()], rows, note)]
    if summary and summary.measures:
        for column in summary.groups:
            grid = group_rates(summary, column, _cell)
            grids.append(replace(grid, note=f"{grid.note} {drawn or ''}"))
    return "% Needs \\usepackage{booktabs}\n" + "\n".join(grid.latex() for grid in grids)


def _cell(measures: Measures, key: str) -> str:
    return supported(measures.get(key), measures.get(f"{key}_interval"), 100 if key in RATES else 1)


def _headings(results: Results, keys: Sequence[str], priors: Sequence[float]) -> dict[str, str]:
    point = results.operating_point
    headings: dict[str, str] = {}
    for key in keys:
        if key == "min_dcf":
            points = cost_points(point, priors)
            if priors and point.prior in (None, *priors):
                del points[key]
            headings |= {name: f"minDCF\nprior {at.dcf_prior:g}" for name, at in points.items()}
        elif key == "dcf":
            headings[key] = f"DCF\nprior {point.dcf_prior:g}"
        else:
            headings[key] = f"{RATES[key]}\n%" if key in RATES else PLAIN[key]
    return headings


def _conditions(results: Results, keys: list[str]) -> list[str]:
    point, sentences = results.operating_point, []
    if AT_THRESHOLD.intersection(keys):
        sentences.append(f"The threshold is for {results.thresholds_are_for()}.")
    if any(key.startswith("frr_at_far") for key in keys):
        sentences.append("FNMR at x% is where x% of the scored impostor trials pass.")
    if any(key.startswith(("dcf", "min_dcf")) for key in keys):
        costs = f"{point.miss_cost:g} and a false accept {point.false_accept_cost:g}"
        sentences.append(f"DCF is normalised; a miss costs {costs}.")
    if "min_a_dcf" in keys:
        priors = "0.9405 (target), 0.0095 (other person) and 0.05 (spoof)"
        sentences.append(f"The a-DCF has priors of {priors}, and costs of 1, 10 and 10.")
    return sentences
