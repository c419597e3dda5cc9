"""What a reader came for: the result, the best single score, and whether the gain is real."""

from typing import NamedTuple

from fusion.evaluation.results import Results
from fusion.metrics.digits import rounded
from fusion.metrics.measures import Measures
from fusion.model.tree import FUSED
from fusion.report.grid import number
from fusion.splits import EVAL


class Finding(NamedTuple):
    label: str
    value: str
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.label}: {self.value}" + f" ({self.detail})" * bool(self.detail)


class Answer(NamedTuple):
    findings: list[Finding]
    decisions: list[str]


def answer(results: Results) -> Answer:
    summary = results.outcomes[EVAL].summary
    if not summary or not summary.measures:
        return Answer([], [])
    measures, (lead, *others) = summary.measures, summary.ranked()
    if model := results.model:
        steps = {step.name for step in model.network_.tree.steps}
        rivals = [name for name in others if name not in steps and len(others) > 1]
        labels = "Fused EER" if lead == FUSED else f"EER of {lead}", "Best single score"
    else:
        rivals, labels = others, (f"EER of {lead}", "Best of the others")
    findings = [_rate(f"{labels[0]} on eval", measures[lead])]
    for rival in rivals[:1]:
        findings.append(_rate(f"{labels[1]}, {rival}", measures[rival]))
        findings.append(_gain(measures[lead], measures[rival]))
    decided = [lead] if model else [n for n in results.headline if n in measures]
    points = {name: results.own_points.get(name, results.operating_point) for name in decided}
    lines = [
        f"{name} on eval, at {point}: {_errors(measures[name])}"
        for name, point in points.items()
        if "far" in measures[name]
    ]
    return Answer(findings, lines)


def _rate(label: str, measures: Measures) -> Finding:
    value, *limits = rounded(measures["eer"], measures.get("eer_interval"), 100)
    details = [f"95% interval {' to '.join(limits)}"] if limits else []
    if measures["missing"]:
        details.append(f"{measures['missing']:,} trials have no score")
    return Finding(label, f"{value}%", "; ".join(details))


def _gain(lead: Measures, rival: Measures) -> Finding:
    if lead["eer"] == rival["eer"] == 0:
        return Finding("Gain", "none", "both separate these trials without error")
    interval = rival.get("eer_versus", {}).get("interval")
    value, *limits = rounded(rival["eer"] - lead["eer"], interval, 100)
    if not interval or not limits:
        return Finding("Gain", f"{value} points", "not tested, as there is no bootstrap")
    low, high = interval
    verdict = "significant" if low > 0 else "a significant loss" if high < 0 else "not significant"
    return Finding("Gain", f"{value} points, {verdict}", f"paired interval {' to '.join(limits)}")


def _errors(measures: Measures) -> str:
    def rate(key: str) -> str:
        value, *limits = rounded(measures[key], measures.get(f"{key}_interval"), 100)
        return f"{value}%" + f" ({' to '.join(limits)})" * bool(limits)

    accepted = f"FAR {rate('far')}"
    if measures.get("iapar") is not None:
        accepted = f"spoofs accepted (IAPAR) {rate('iapar')}"
        if measures["far_zero_effort"] is not None:
            accepted = f"FAR of other people {rate('far_zero_effort')}, {accepted}"
    cllr = f"Cllr {number(measures['cllr'])} (minimum {number(measures['min_cllr'])})"
    return f"{accepted}, FRR {rate('frr')}, {cllr}"
