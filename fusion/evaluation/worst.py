"""The trials that a system gets most wrong, and the people that it gets wrong most often."""

from typing import Any

import polars as pl
import torch
from torch import Tensor

from fusion.evaluation.results import Outcome
from fusion.metrics.roc import Roc
from fusion.trials import GENUINE, IDS, IMPOSTOR, SPOOF, Trials

SHOWN = 5
CANDIDATES = 200  # Chimeric trials may repeat, and a repeat is not listed.
KINDS = {GENUINE: "genuine", IMPOSTOR: "other person", SPOOF: "spoof"}
#: Each way to be wrong about a person: in which trials, and under which id.
FAULTS = {
    "rejected": (GENUINE, "claim"),
    "imitated by others": (IMPOSTOR, "claim"),
    "accepted as others": (IMPOSTOR, "subject"),
    "spoofed": (SPOOF, "claim"),
}

Rows = list[dict[str, Any]]


def worst_cases(outcome: Outcome) -> dict[str, Any]:
    """For the system that the others are compared with. With no threshold, at that of its EER."""
    if not outcome.summary or (name := outcome.summary.reference) is None:
        return {}
    trials, scores = outcome.trials, outcome.systems[name]
    accept = outcome.accepts.get(name)
    if accept is None:
        known = trials.labelled
        accept = scores >= Roc(scores[known], trials.genuine[known]).eer_threshold()
    return {
        "system": name,
        "threshold": "dev" if name in outcome.accepts else "eval EER",
        "trials": _worst_trials(trials, scores, accept),
        "people": _worst_people(trials, accept),
    }


def _worst_trials(trials: Trials, scores: Tensor, accept: Tensor) -> Rows:
    """The lowest genuine scores and the highest of the others. `row` counts from 1."""
    found: Rows = []
    ids = [name for name in IDS if name in trials.ids]
    for kind, called in KINDS.items():
        rows = ((trials.labels == kind) & ~scores.isnan()).nonzero()[:, 0]
        ranked = scores[rows].topk(min(CANDIDATES, len(rows)), largest=kind != GENUINE).indices
        distinct: dict[tuple, dict[str, Any]] = {}
        for row in rows[ranked].tolist():
            named = {name: trials.ids[name][row] for name in ids}
            result = {"score": float(scores[row]), "accepted": bool(accept[row])}
            trial = {"kind": called, "row": row + 1} | named | result
            distinct.setdefault((*named.values(), result["score"]) if ids else (row,), trial)
            if len(distinct) == SHOWN:
                break
        found += distinct.values()
    return found


def _worst_people(trials: Trials, accept: Tensor) -> Rows:
    found: Rows = []
    wrong = accept != trials.genuine
    for fault, (kind, role) in FAULTS.items():
        rows: Rows = []
        for modality in trials.chimeric_modalities or [""]:
            if (column := f"{modality}.{role}" if modality else role) in trials.ids:
                counts = _errors_of_each(trials.ids[column], trials.labels == kind, wrong)
                rows += [{"fault": fault, "modality": modality or None} | row for row in counts]
        found += sorted(rows, key=lambda row: -row["errors"] / row["trials"])[:SHOWN]
    return found


def _errors_of_each(people: pl.Series, mask: Tensor, wrong: Tensor) -> Rows:
    counted, errors = torch.stack([mask, wrong]).cpu().numpy()
    counts = (
        pl.LazyFrame({"person": people, "wrong": errors, "counted": counted})
        .filter("counted", pl.col("person").is_not_null())
        .group_by("person")
        .agg(errors=pl.col("wrong").sum(), trials=pl.len())
        .filter(pl.col("errors") > 0)
    )
    rate = pl.col("errors") / pl.col("trials")
    return counts.sort(rate, "person", descending=[True, False]).head(SHOWN).collect().to_dicts()
