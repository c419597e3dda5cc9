"""Every measure of several systems on the same trials, with intervals over people."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.special import ndtr

from fusion.errors import InputError
from fusion.metrics.bootstrap import Bootstrap, interval
from fusion.metrics.costs import OperatingPoint, against_kind, cllr, log_loss_bits, min_a_dcf
from fusion.metrics.roc import Roc, crossing, lowest_frr, require_both_classes, resolves
from fusion.trials import IMPOSTOR, SPOOF, Trials

FIXED_FARS = (0.01, 0.001, 0.0001)
CURVE_POINTS = 2000
#: Chosen by simulation, so that intervals cover 95% of the time for 10 to 40 very unequal people.
UNSEEN_PEOPLE = 15

Measures = dict[str, Any]


@dataclass
class Summary:
    """`replicates` holds the bootstrap's values of each system's headline measures."""

    measures: dict[str, Measures]
    unit: str
    curves: dict[str, tuple[Tensor, Tensor]]
    replicates: dict[str, dict[str, Tensor]] = field(default_factory=dict)

    def difference(self, first: str, second: str, measure: str = "eer") -> Measures:
        """`first` minus `second`, with its paired interval."""
        a, b = (self.replicates[name][measure] for name in (first, second))
        change = self.measures[first][measure] - self.measures[second][measure]
        return {"difference": change, "interval": interval(a - b, -torch.inf)}

    def compare(self, reference: str) -> None:
        """Record by how much each other system's EER exceeds that of `reference`."""
        for name in self.replicates.keys() - {reference}:
            difference = self.difference(name, reference)
            self.measures[name]["eer_versus"] = {"system": reference} | difference


def summarise(
    trials: Trials,
    systems: Mapping[str, Tensor],
    accepts: Mapping[str, Tensor] | None = None,
    operating_point: OperatingPoint | None = None,
    replicates: int = 1000,
) -> Summary:
    """Measure `systems`' scores, and the decisions in `accepts`, on labelled trials.

    A system that lacks scores for a whole class is left out.
    """
    genuine, accepts = trials.genuine, accepts or {}
    require_both_classes(int(genuine.sum()), int((~genuine).sum()))
    summary = Summary({}, trials.unit, {})
    for name, scores in systems.items():
        scores = scores.contiguous()
        try:
            roc = Roc(scores, genuine)
        except InputError:
            continue
        summary.curves[name] = _thinned(*roc.curve)
        summary.measures[name] = _of_scores(roc, len(trials), operating_point or OperatingPoint())
        if name in accepts:
            summary.measures[name] |= decision_measures(accepts[name], genuine)
        if (trials.labels == SPOOF).any():
            summary.measures[name] |= _against_spoofs(scores, trials.labels)
    if replicates and summary.measures:
        _add_intervals(summary, Bootstrap(trials, replicates), systems, accepts)
    return summary


def _thinned(far: Tensor, frr: Tensor) -> tuple[Tensor, Tensor]:
    """Enough corners to draw the curve on probit axes."""
    levels = ndtr(torch.linspace(-5.5, 5.5, CURVE_POINTS, dtype=far.dtype, device=far.device))
    kept = (levels * (len(far) - 1)).round().long().unique_consecutive()
    return far[kept], frr[kept]


def _of_scores(roc: Roc, trials: int, point: OperatingPoint) -> Measures:
    genuine, impostor = len(roc.genuine), len(roc.impostor)
    at_bayes = roc.rates(roc.genuine.new_tensor([point.bayes_threshold]))
    return {
        "eer": roc.eer(),
        "hull_eer": roc.hull_eer(),
        "auc": roc.auc(),
        "cllr": cllr(roc),
        "min_cllr": roc.min_cllr(),
        "dcf": float(point.dcf(*at_bayes)),
        "min_dcf": float(point.dcf(*roc.curve).min()),
        **{
            f"frr_at_far_{far}": roc.frr_at(far) if resolves(far, impostor) else None
            for far in FIXED_FARS
        },
        "genuine_trials": genuine,
        "impostor_trials": impostor,
        "missing": trials - genuine - impostor,
        "failure_to_acquire": (trials - genuine - impostor) / trials,
    }


def decision_measures(accept: Tensor, genuine: Tensor) -> Measures:
    """Over all the trials: one with no score is a rejection. A rate with no trials is None."""
    masks = accept & ~genuine, ~accept & genuine, ~genuine, genuine
    accepts, rejects, impostors, clients = (int(mask.count_nonzero()) for mask in masks)
    far, frr = accepts / impostors if impostors else None, rejects / clients if clients else None
    hter = None if far is None or frr is None else (far + frr) / 2
    counts = {"false_accepts": accepts, "false_rejects": rejects}
    return {"far": far, "frr": frr, "hter": hter, **counts}


def _against_spoofs(scores: Tensor, labels: Tensor) -> Measures:
    kinds = {"eer_zero_effort": IMPOSTOR, "eer_spoof": SPOOF}
    rocs = {name: against_kind(scores, labels, kind) for name, kind in kinds.items()}
    measures = {name: roc.eer() for name, roc in rocs.items() if roc}
    return measures | ({"min_a_dcf": min_a_dcf(scores, labels)} if len(measures) == 2 else {})


def _add_intervals(
    summary: Summary,
    bootstrap: Bootstrap,
    systems: Mapping[str, Tensor],
    accepts: Mapping[str, Tensor],
) -> None:
    summary.unit = bootstrap.unit
    scores = [systems[name][bootstrap.rows] for name in summary.measures]
    decided = [name for name in summary.measures if name in accepts]
    values = [log_loss_bits(column, bootstrap.genuine) for column in scores]
    curves, means = bootstrap.run(scores, values + [accepts[n][bootstrap.rows] for n in decided])
    accepted = dict(zip(decided, means[len(scores) :], strict=True))
    for (name, measures), curve, loss in zip(summary.measures.items(), curves, means, strict=False):
        drawn = {"eer": crossing(*curve), "cllr": loss.mean(0)}
        drawn |= {f"frr_at_far_{far}": lowest_frr(*curve, far) for far in FIXED_FARS}
        if name in accepted:
            far, frr = accepted[name][0], 1 - accepted[name][1]
            drawn |= {"far": far, "frr": frr, "hter": (far + frr) / 2}
        kept = [key for key in drawn if measures[key] is not None]
        summary.replicates[name] = {
            key: bootstrap.spread(measures[key], drawn[key]) for key in kept
        }
        for key, replicates in summary.replicates[name].items():
            low, high = interval(replicates, highest=torch.inf if key == "cllr" else 1)
            if key != "cllr":
                trials = measures["impostor_trials" if key == "far" else "genuine_trials"]
                high = min(
                    1.0, max(high, _least_limit(measures[key], high, bootstrap.people, trials))
                )
            measures[f"{key}_interval"] = [low, high]


def _least_limit(rate: float, high: float, people: int, trials: int) -> float:
    """An upper limit that allows for people worse than any in the sample, who cannot be drawn."""
    if rate == 0:  # The rule of three. One person's trials tend to succeed or fail together.
        return 3 / (people or trials)
    return (high**2 + UNSEEN_PEOPLE * rate / people**2) ** 0.5 if people else high
