"""A run's results as tables and sentences."""

from fusion.evaluation.results import Results
from fusion.metrics.measures import FIXED_FARS, Measures
from fusion.metrics.roc import MIN_FALSE_ACCEPTS
from fusion.model.tree import FUSED
from fusion.report.folding import abridged
from fusion.report.grid import NONE, Grid, number, percent, rate, verdict
from fusion.splits import EVAL

TOO_FEW = "too few"
SHOWN_PROBLEMS = 10


def _of(results: Results, split: str = EVAL) -> dict[str, Measures]:
    summary = results.summaries().get(split)
    return summary.measures if summary else {}


def headline(results: Results) -> Grid:
    splits = {split: _of(results, split) for split in results.summaries()}
    names = dict.fromkeys(name for measures in splits.values() for name in measures)
    rows = [[name, *(rate(m.get(name, {}), "eer") for m in splits.values())] for name in names]
    if EVAL in splits:
        rows = [[*row, number(splits[EVAL].get(row[0], {}).get("min_dcf"))] for row in rows]
    prior = results.operating_point.dcf_prior
    costs = [f"minDCF, prior {prior:g}"] * (EVAL in splits)
    units = [found.unit for found in results.summaries().values() if found.replicates]
    note = f"In brackets: 95% intervals from a bootstrap over {units[-1]}." if units else ""
    return Grid(
        "Equal error rates", ["System", *(f"{s} EER %" for s in splits), *costs], rows, note
    )


def decisions(results: Results) -> Grid:
    rates, counts = ("far", "frr", "hter"), ("false_accepts", "false_rejects")
    rows = [
        [name, *(rate(found, key) for key in rates), *(f"{found[key]:,}" for key in counts)]
        for name, found in _of(results).items()
        if "far" in found
    ]
    header = ["System", "FAR %", "FRR %", "HTER %", "False accepts", "False rejects"]
    point = results.thresholds_are_for()
    note = f"The threshold is for {point}. A trial with no score is rejected."
    return Grid("Decisions on eval", header, rows, note)


def _rates(results: Results, headings: dict[str, str]) -> tuple[list[str], list[list[str]]]:
    """The header and rows of those rates that any system has."""
    measures = _of(results)
    keys = [key for key in headings if any(m.get(key) is not None for m in measures.values())]
    rows = [[name, *(rate(found, key) for key in keys)] for name, found in measures.items()]
    return ["System", *(headings[key] for key in keys)], rows if keys else []


def against_spoofs(results: Results) -> Grid:
    headings = {
        "eer_zero_effort": "EER %, other people",
        "eer_spoof": "EER %, spoofs",
        "far_zero_effort": "FAR %, other people",
        "iapar": "IAPAR %, spoofs",
    }
    note = "Other people are zero-effort impostors. Elsewhere, EER and FAR count both kinds."
    return Grid("Spoofs and other people on eval", *_rates(results, headings), note)


def _comparisons(results: Results) -> Grid:
    """Only where these differ from FAR and FRR."""
    header, rows = _rates(results, {"fmr": "FMR %", "fnmr": "FNMR %"})
    differ = any(m["missing"] or "iapar" in m for m in _of(results).values())
    note = "At the same threshold, without spoofs and without the trials that have no score."
    return Grid("Completed comparisons on eval", header, rows if differ else [], note)


def _at_fixed_fars(results: Results) -> Grid:
    keys = [f"frr_at_far_{far}" for far in FIXED_FARS]
    rows = [
        [name, *(TOO_FEW if found[key] is None else rate(found, key) for key in keys)]
        for name, found in _of(results).items()
    ]
    note = f"'{TOO_FEW}': the impostor trials allow fewer than {MIN_FALSE_ACCEPTS} false accepts."
    fixed = "FAR" if any("eer_spoof" in found for found in _of(results).values()) else "FMR"
    header = ["System", *(f"FNMR % at {fixed} {100 * far:g}%" for far in FIXED_FARS)]
    return Grid(f"False non-matches at fixed {fixed}s", header, rows, note)


def _further(results: Results) -> Grid:
    plain = {
        "cllr": "Cllr",
        "min_cllr": "min Cllr",
        "dcf": "DCF",
        "min_dcf": "min DCF",
        "min_a_dcf": "min a-DCF",
        "auc": "AUC",
    }
    rates = {
        "hull_eer": "Hull EER %",
        "rank1": "Rank-1 %",
        "failure_to_acquire": "No score %",
    }
    measures = _of(results)
    keys = [key for key in plain | rates if any(key in found for found in measures.values())]
    rows = [
        [name, *((percent if key in rates else number)(found.get(key)) for key in keys)]
        for name, found in measures.items()
    ]
    note = (
        "Cllr and DCF read a score as a log-likelihood ratio; the minima hold for any score. "
        f"DCF is at a prior of {results.operating_point.dcf_prior:g}."
    )
    header = ["System", *((plain | rates)[key] for key in keys)]
    return Grid("Further measures on eval", header, rows, note)


def differences(results: Results) -> Grid:
    found = {name: m["eer_versus"] for name, m in _of(results).items() if "eer_versus" in m}
    rows = [
        [name, versus["system"], percent(versus["difference"], versus["interval"]), verdict(versus)]
        for name, versus in found.items()
    ]
    header = ["System", "Against", "EER difference, points", "Verdict"]
    return Grid("Paired comparisons on eval", header, rows, "Both systems are resampled together.")


def patterns(results: Results) -> Grid:
    rows = [
        [
            ", ".join(abridged(found["missing"], list(_of(results)))) or "nothing",
            f"{found['trials']:,}",
            *(percent(found[key]) for key in ("eer", "far", "frr")),
            number(found["cllr"]),
        ]
        for found in _of(results).get(FUSED, {}).get("patterns", [])
    ]
    header = ["Missing", "Trials", "EER %", "FAR %", "FRR %", "Cllr"]
    return Grid("By missing scores, on eval", header, rows)


def _stolen(results: Results) -> Grid:
    found = _of(results).get(FUSED, {}).get("far_with_stolen", {})
    rows = [[name, percent(far)] for name, far in found.items()]
    note = "The impostor presents the claimed person's own sample of one modality."
    return Grid("Impostors with a stolen modality", ["Stolen", "FAR %"], rows, note)


def accounting(results: Results) -> Grid:
    counts = [outcome.accounting for outcome in results.outcomes.values()]
    rows = [
        [kind, *(f"{found[kind]:,}" if kind in found else NONE for found in counts)]
        for kind in dict.fromkeys(kind for split in counts for kind, n in split.items() if n)
    ]
    return Grid("Accounting of trials", ["Trials", *results.outcomes], rows)


def details(results: Results) -> list[Grid]:
    makers = (
        decisions,
        _comparisons,
        differences,
        _at_fixed_fars,
        _further,
        patterns,
        _stolen,
        accounting,
    )
    return [grid for make in (*makers, unusable) if (grid := make(results)).rows]


def remarks(results: Results) -> list[str]:
    unmeasured = (
        "Eval is not measured, since that needs scored trials labelled genuine and impostor."
    )
    return list(dict.fromkeys([*results.notes, *[unmeasured] * (not _of(results))]))


def unusable(results: Results) -> Grid:
    rows = [[sample, reason] for sample, reason in results.problems.items()]
    note = f"summary.json lists all {len(rows):,}." if len(rows) > SHOWN_PROBLEMS else ""
    return Grid("Unusable samples", ["Unusable sample", "Reason"], rows[:SHOWN_PROBLEMS], note)
