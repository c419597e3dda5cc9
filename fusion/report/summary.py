"""A run's results as tables and sentences."""

from collections.abc import Iterator

from fusion.datasets.sample import DEV, EVAL
from fusion.evaluation.results import Results
from fusion.metrics.summary import FIXED_FARS, MIN_FALSE_ACCEPTS, Measures
from fusion.model.topology import FUSED
from fusion.report.grid import NONE, Grid, number, percent

TOO_FEW = "too few"


def _of(results: Results, split: str = EVAL) -> dict[str, Measures]:
    summary = results.summaries().get(split)
    return summary.measures if summary else {}


def _rate(measures: Measures, key: str) -> str:
    return percent(measures.get(key), measures.get(f"{key}_interval"))


def headline(results: Results) -> Grid:
    splits = {split: _of(results, split) for split in results.summaries()}
    names = dict.fromkeys(name for measures in splits.values() for name in measures)
    rows = [[name, *(_rate(own.get(name, {}), "eer") for own in splits.values())] for name in names]
    units = [own.unit for own in results.summaries().values() if own.replicates]
    note = f"In brackets: 95% intervals from a bootstrap over {units[-1]}." if units else ""
    return Grid("Equal error rates", ["System", *(f"{s} EER %" for s in splits)], rows, note)


def decisions(results: Results) -> Grid:
    rows = [
        [
            name,
            *(_rate(own, key) for key in ("far", "frr", "hter")),
            f"{own['false_accepts']:,}",
            f"{own['false_rejects']:,}",
        ]
        for name, own in _of(results).items()
        if "far" in own
    ]
    header = ["System", "FAR %", "FRR %", "HTER %", "False accepts", "False rejects"]
    note = (
        f"The threshold was set for {results.operating_point}. A trial with no score is rejected."
    )
    return Grid("Decisions on eval", header, rows, note)


def _at_fixed_fars(results: Results) -> Grid:
    keys = [f"frr_at_far_{far}" for far in FIXED_FARS]
    rows = [
        [name, *(TOO_FEW if own[key] is None else _rate(own, key) for key in keys)]
        for name, own in _of(results).items()
    ]
    note = f"'{TOO_FEW}': the impostor trials allow fewer than {MIN_FALSE_ACCEPTS} false accepts."
    header = ["System", *(f"FRR % at FAR {100 * far:g}%" for far in FIXED_FARS)]
    return Grid("False rejects at fixed FARs", header, rows, note)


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
        "eer_zero_effort": "Zero-effort EER %",
        "eer_spoof": "Spoof EER %",
        "rank1": "Rank-1 %",
        "failure_to_acquire": "No score %",
    }
    measures = _of(results)
    keys = [key for key in plain | rates if any(key in own for own in measures.values())]
    rows = [
        [name, *((percent if key in rates else number)(own.get(key)) for key in keys)]
        for name, own in measures.items()
    ]
    note = "Cllr and DCF read a score as a log-likelihood ratio; the minima hold for any score."
    return Grid(
        "Further measures on eval", ["System", *((plain | rates)[k] for k in keys)], rows, note
    )


def verdict(difference: Measures, higher: str, lower: str) -> str:
    low, high = difference["interval"]
    return higher if low > 0 else lower if high < 0 else "not significant"


def differences(results: Results) -> Grid:
    found = {name: own["eer_versus"] for name, own in _of(results).items() if "eer_versus" in own}
    rows = [
        [
            name,
            own["system"],
            percent(own["difference"], own["interval"]),
            verdict(own, "worse", "better"),
        ]
        for name, own in found.items()
    ]
    header = ["System", "Against", "EER difference, points", "Verdict"]
    return Grid("Paired comparisons on eval", header, rows, "Both systems are resampled together.")


def patterns(results: Results) -> Grid:
    rows = [
        [
            ", ".join(own["missing"]) or "nothing",
            f"{own['trials']:,}",
            *(percent(own[key]) for key in ("eer", "far", "frr")),
            number(own["cllr"]),
        ]
        for own in _of(results).get(FUSED, {}).get("patterns", [])
    ]
    return Grid(
        "By missing scores, on eval", ["Missing", "Trials", "EER %", "FAR %", "FRR %", "Cllr"], rows
    )


def _stolen(results: Results) -> Grid:
    found = _of(results).get(FUSED, {}).get("far_with_stolen", {})
    rows = [[name, percent(far)] for name, far in found.items()]
    note = "The impostor presents the claimed person's own sample of one modality."
    return Grid("Impostors with a stolen modality", ["Stolen", "FAR %"], rows, note)


def accounting(results: Results) -> Grid:
    counts = [outcome.accounting for outcome in results.outcomes.values()]
    rows = [
        [kind, *(f"{own[kind]:,}" if kind in own else NONE for own in counts)]
        for kind in dict.fromkeys(kind for own in counts for kind, count in own.items() if count)
    ]
    return Grid("Accounting of trials", ["Trials", *results.outcomes], rows)


def details(results: Results) -> list[Grid]:
    makers = decisions, differences, _at_fixed_fars, _further, patterns, _stolen, accounting
    return [grid for make in makers if (grid := make(results)).rows]


def remarks(results: Results) -> list[str]:
    return list(dict.fromkeys([*results.notes, *_cautions(results)]))


def _cautions(results: Results) -> Iterator[str]:
    if not _of(results):
        yield "Eval is not measured, since that needs scored trials labelled genuine and impostor."
    far, impostors = (
        results.operating_point.far,
        _of(results, DEV).get(FUSED, {}).get("impostor_trials"),
    )
    if far and impostors and far * impostors < MIN_FALSE_ACCEPTS:
        yield (
            f"{impostors:,} dev impostor trials are too few to support a FAR of {100 * far:g}%; "
            "the true FAR may be higher."
        )


def terminal_text(results: Results) -> str:
    grids = [accounting(results), patterns(results), headline(results)]
    if results.model is None and len(results.headline) > 1:
        grids.append(differences(results))
    lines = [*remarks(results), "", *(grid.text() for grid in grids if grid.rows)]
    for name in results.headline:
        if "far" in (own := _of(results).get(name, {})):
            lines.append(
                f"{name} on eval, at {results.operating_point}: FAR {percent(own['far'])}%, "
                f"FRR {percent(own['frr'])}%, Cllr {number(own['cllr'])} "
                f"(minimum {number(own['min_cllr'])})"
            )
    return "\n".join(lines)
