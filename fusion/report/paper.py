"""The paper's tables, with our figures beside its own."""

from collections.abc import Mapping

from fusion.evaluation.paper import IDENTIFICATION, PAPER, QUESTIONS, TABLES
from fusion.metrics.summary import Summary
from fusion.model.tree import FUSED
from fusion.report.grid import NONE, Grid, number, percent, rate, verdict

PREFACE = (
    "Our figures are on eval, with 95% intervals. The paper's are on its own data (Switchboard-I "
    "and XM2VTS; CLEAR'06 in Table 1), so they show the same method, not the same experiment."
)


def tables(summary: Summary, rank1: Mapping[float, Mapping[str, float]]) -> list[Grid]:
    """`summary` has each recipe under its name, and `rank1` is by probe duration."""
    grids = [_identification(rank1)]
    for title, names in TABLES.items():
        rows = [[n, rate(summary.measures.get(n, {}), "eer"), str(PAPER[n] or NONE)] for n in names]
        grids.append(Grid(title, ["System", "EER %", "Paper"], rows))
    return grids + [_answer(question, pairs, summary) for question, pairs in QUESTIONS.items()]


def _identification(rank1: Mapping[float, Mapping[str, float]]) -> Grid:
    systems = "spectral", "face", FUSED
    rows = [
        [f"{name}, {seconds:g} s", number(rates.get(name), scale=100, digits=1), str(paper)]
        for seconds, rates in rank1.items()
        for name, paper in zip(systems, IDENTIFICATION.get(seconds, [NONE] * 3), strict=True)
    ]
    note = "" if any(rank1.values()) else "This needs a corpus whose probes meet every claim."
    return Grid("Table 1: closed-set identification", ["System", "Rank-1 %", "Paper"], rows, note)


def _answer(question: str, pairs: list[tuple[str, str]], summary: Summary) -> Grid:
    rows = []
    for first, second in pairs:
        if {first, second} <= summary.measures.keys():
            found = summary.difference(first, second)
            paper = number((PAPER[first] or 0) - (PAPER[second] or 0))
            change = percent(found["difference"], found["interval"])
            rows.append([f"{first} minus {second}", change, verdict(found), paper])
    return Grid(question, ["Comparison", "Paired EER difference", "Verdict", "Paper"], rows)
