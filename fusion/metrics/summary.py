"""Every measure of several systems on the same trials, with intervals over people."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from html import escape

import polars as pl
import torch
from tabulate import tabulate
from torch import Tensor
from torch.special import ndtr

from fusion.errors import InputError
from fusion.metrics.bootstrap import Bootstrap, interval
from fusion.metrics.costs import OperatingPoint, require_priors
from fusion.metrics.digits import supported
from fusion.metrics.groups import column_named, groups_of, require_columns, side_columns
from fusion.metrics.intervals import intervals, resample
from fusion.metrics.measures import (
    Measures,
    cost_points,
    decision_measures,
    iso_rates,
    score_measures,
    spoof_measures,
    trials_of_rates,
)
from fusion.metrics.roc import Roc, require_both_classes
from fusion.trials import SPOOF, Trials
from fusion.workers import side_by_side

CURVE_POINTS = 2000
SHOWN = {"eer": "EER %", "far": "FAR %", "frr": "FRR %", "iapar": "IAPAR %"}


@dataclass(repr=False)
class Summary:
    """The `measures` of each system, which show as a table.

    Attributes:
        unit: What the bootstrap drew.
        replicates: The bootstrap's values of each system's measures.
        groups: For each column of `by`, a summary of each value. Its measures are also in each
            system's, as `measures[system]["by"][column][value]`.
        reference: The system that the others were compared with, if any.
    """

    trials: Trials
    scores: Mapping[str, Tensor]
    unit: str
    measures: dict[str, Measures] = field(default_factory=dict)
    curves: dict[str, tuple[Tensor, Tensor]] = field(default_factory=dict)
    replicates: dict[str, dict[str, Tensor]] = field(default_factory=dict)
    groups: dict[str, dict[str, "Summary"]] = field(default_factory=dict)
    reference: str | None = None

    def ranked(self) -> list[str]:
        """The systems: any reference, and then by EER."""
        measures = self.measures
        return sorted(measures, key=lambda name: (name != self.reference, measures[name]["eer"]))

    def difference(self, first: str, second: str, measure: str = "eer") -> Measures:
        """`first` minus `second`, with its paired interval."""
        return _difference(self, first, self, second, measure)

    def compare(self, reference: str) -> None:
        """Record by how much each other system's EER exceeds that of `reference`, in groups too."""
        self.reference = reference
        for name, measures in self.measures.items():
            measures.pop("eer_versus", None)
            if name != reference and reference in self.replicates:
                measures["eer_versus"] = {"system": reference} | self.difference(name, reference)
        for groups in self.groups.values():
            for group in groups.values():
                group.compare(reference)

    def to_frame(self) -> pl.DataFrame:
        """A row for each system, and for each of its groups. Rates are fractions."""
        rows = [place | _flat(measures) for place, measures in self._rows()]
        return pl.DataFrame(rows, infer_schema_length=None)

    def _rows(self) -> Iterator[tuple[dict[str, str | None], Measures]]:
        ungrouped: dict[str, str | None] = {"by": None, "value": None} if self.groups else {}
        for name, measures in self.measures.items():
            yield {"system": name} | ungrouped, measures
        for name, measures in self.measures.items():
            for column, groups in measures.get("by", {}).items():
                for value, found in groups.items():
                    yield {"system": name, "by": column, "value": value}, found

    def _table(self, style: str) -> str:
        keys = [key for key in SHOWN if any(key in found for found in self.measures.values())]
        rows = [
            {name: text or "" for name, text in place.items()}
            | {SHOWN[k]: supported(found.get(k), found.get(f"{k}_interval"), 100) for k in keys}
            for place, found in self._rows()
        ]
        return tabulate(rows, "keys", style, disable_numparse=True)

    def _note(self) -> str:
        drawn = f" In brackets: 95% intervals over {self.unit}." if self.replicates else ""
        return f"{len(self.trials):,} trials.{drawn}"

    def __repr__(self) -> str:
        return f"{self._table('simple')}\n{self._note()}"

    def _repr_html_(self) -> str:
        return f"{self._table('html')}\n<p>{escape(self._note())}</p>"


def _difference(one: Summary, first: str, other: Summary, second: str, key: str) -> Measures:
    drawn = one.replicates[first][key] - other.replicates[second][key]
    change = one.measures[first][key] - other.measures[second][key]
    return {"difference": change, "interval": interval(drawn, -torch.inf)}


def _flat(measures: Measures) -> Measures:
    flat: Measures = {}
    for key, value in measures.items():
        if key.endswith("_interval"):
            name = key.removesuffix("_interval")
            flat |= {f"{name}_low": value[0], f"{name}_high": value[1]}
        elif "_versus" in key and isinstance(value, dict):
            flat |= _flat({key: value["difference"], f"{key}_interval": value["interval"]})
            flat |= {"reference": value["system"]} if "system" in value else {}
        elif not isinstance(value, list | dict):
            flat[key] = value
    return flat


def summarise(
    trials: Trials,
    systems: Mapping[str, Tensor],
    accepts: Mapping[str, Tensor] | None = None,
    operating_point: OperatingPoint | None = None,
    replicates: int = 1000,
    *,
    by: str | Sequence[str] = (),
    priors: Sequence[float] = (),
) -> Summary:
    """Measure `systems`' scores, and the decisions in `accepts`, on labelled trials.

    `by` names side columns whose values get results of their own, in which each system is compared
    with the best overall. `priors` are further ones for minDCF. A system that lacks scores for a
    whole class is left out.
    """
    by = [by] if isinstance(by, str) else list(by)
    require_columns(by, side_columns(trials))
    require_priors(priors)
    require_both_classes(int(trials.genuine.sum()), int((~trials.genuine).sum()))
    points, accepts = cost_points(operating_point or OperatingPoint(), priors), accepts or {}
    bootstrap = Bootstrap(trials, replicates) if replicates else None
    summary = _measured(trials, systems, accepts, points, bootstrap)
    for name in by:
        _add_groups(summary, name, accepts, points, bootstrap)
    if by and summary.measures:
        summary.compare(summary.ranked()[0])
    return summary


def _measured(
    trials: Trials,
    systems: Mapping[str, Tensor],
    accepts: Mapping[str, Tensor],
    points: dict[str, OperatingPoint],
    bootstrap: Bootstrap | None,
) -> Summary:
    summary, labels, genuine = Summary(trials, systems, trials.unit), trials.labels, trials.genuine

    def measured(name: str) -> tuple[Measures, tuple[Tensor, Tensor]] | None:
        scores = systems[name].contiguous()
        try:
            roc = Roc(scores, genuine)
        except InputError:
            return None
        measures = score_measures(roc, len(trials), points)
        if name in accepts:
            measures |= decision_measures(accepts[name], genuine)
            measures |= iso_rates(scores, accepts[name], labels)
        if (labels == SPOOF).any():
            measures |= spoof_measures(scores, labels)
        return measures, thinned(*roc.curve)

    for name, found in zip(systems, side_by_side(measured, systems, labels.device), strict=True):
        if found:
            summary.measures[name], summary.curves[name] = found
    if bootstrap and summary.measures:
        summary.unit = bootstrap.unit
        summary.replicates = resample(bootstrap, labels, systems, accepts, summary.measures, points)
        for name, measures in summary.measures.items():
            counted = trials_of_rates(systems[name], labels) if name in accepts else {}
            counts = {key: int(mask.count_nonzero()) for key, mask in counted.items()}
            measures |= intervals(measures, summary.replicates[name], bootstrap.people, counts)
    return summary


def thinned(far: Tensor, frr: Tensor) -> tuple[Tensor, Tensor]:
    """Enough corners to draw the curve on probit axes."""
    levels = ndtr(torch.linspace(-5.5, 5.5, CURVE_POINTS, dtype=far.dtype, device=far.device))
    kept = (levels * (len(far) - 1)).round().long().unique_consecutive()
    return far[kept], frr[kept]


def _unscored(accept: Tensor | None, trials: Trials) -> Measures:
    """A group that a system cannot score must still show, since all its people are rejected."""
    return {"eer": None} | ({} if accept is None else decision_measures(accept, trials.genuine))


def _add_groups(
    whole: Summary,
    by: str,
    accepts: Mapping[str, Tensor],
    points: dict[str, OperatingPoint],
    bootstrap: Bootstrap | None,
) -> None:
    trials, groups = whole.trials, whole.groups.setdefault(by, {})
    classes = {"genuine": trials.genuine, "impostor": ~trials.genuine}
    for value, own in groups_of(trials, column_named(by, side_columns(trials)) or by):
        borrowed = next((name for name, mask in classes.items() if not (own & mask).any()), None)
        rows = own | classes[borrowed] if borrowed else own
        part = replace(trials, ids=pl.DataFrame()).take(rows)
        paired = bootstrap and bootstrap.within(rows)
        draws = paired or (bootstrap and Bootstrap(part, bootstrap.replicates))
        scores = {name: whole.scores[name][rows] for name in whole.measures}
        decisions = {name: accept[rows] for name, accept in accepts.items()}
        group = groups[value] = _measured(part, scores, decisions, points, draws)
        for name in whole.measures:
            measures = group.measures.get(name) or _unscored(decisions.get(name), part)
            measures |= {"trials": int(own.count_nonzero()), "borrowed": borrowed}
            measures |= {"resampled": group.unit} if draws else {}
            for key in ("eer", "far", "frr"):
                if paired and key in group.replicates.get(name, ()):
                    measures[f"{key}_versus_all"] = _difference(group, name, whole, name, key)
            whole.measures[name].setdefault("by", {}).setdefault(by, {})[value] = measures
