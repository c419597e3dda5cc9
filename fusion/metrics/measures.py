"""One system's measures on a set of trials."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from fusion.metrics.costs import OperatingPoint, against_kind, cllr, min_a_dcf
from fusion.metrics.roc import Roc, resolves
from fusion.trials import GENUINE, IMPOSTOR, SPOOF

FIXED_FARS = (0.01, 0.001, 0.0001)
KINDS_OF_EER = {"eer_zero_effort": IMPOSTOR, "eer_spoof": SPOOF}

Measures = dict[str, Any]


def cost_points(point: OperatingPoint, priors: Sequence[float]) -> dict[str, OperatingPoint]:
    """The operating point, and its costs at each further prior, by the key of their minDCF."""
    costs = {"miss_cost": point.miss_cost, "false_accept_cost": point.false_accept_cost}
    further = {f"min_dcf_at_prior_{p:g}": OperatingPoint(prior=p, **costs) for p in priors}
    return {"min_dcf": point} | further


def score_measures(roc: Roc, trials: int, points: dict[str, OperatingPoint]) -> Measures:
    genuine, impostor, point = len(roc.genuine), len(roc.impostor), points["min_dcf"]
    at_bayes = roc.rates(roc.genuine.new_tensor([point.bayes_threshold]))
    return {
        "eer": roc.eer(),
        "hull_eer": roc.hull_eer(),
        "auc": roc.auc(),
        "cllr": cllr(roc),
        "min_cllr": roc.min_cllr(),
        "dcf": float(point.dcf(*at_bayes)),
        **{key: float(at.dcf(*roc.curve).min()) for key, at in points.items()},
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


def trials_of_rates(scores: Tensor, labels: Tensor) -> dict[str, Tensor]:
    """Which trials count in ISO's rates. FMR and FNMR are of completed comparisons, and no
    spoofs. FAR is split into that of other people, and the IAPAR."""
    scored, others, spoofs = ~scores.isnan(), labels == IMPOSTOR, labels == SPOOF
    masks = {"fmr": scored & others, "fnmr": scored & (labels == GENUINE)}
    return masks | ({"far_zero_effort": others, "iapar": spoofs} if spoofs.any() else {})


def iso_rates(scores: Tensor, accept: Tensor, labels: Tensor) -> Measures:
    wrong, rates = accept != (labels == GENUINE), {}
    for key, counted in trials_of_rates(scores, labels).items():
        total = int(counted.count_nonzero())
        rates[key] = int((wrong & counted).count_nonzero()) / total if total else None
    return rates


def spoof_measures(scores: Tensor, labels: Tensor) -> Measures:
    rocs = {name: against_kind(scores, labels, kind) for name, kind in KINDS_OF_EER.items()}
    measures = {name: roc.eer() for name, roc in rocs.items() if roc}
    return measures | ({"min_a_dcf": min_a_dcf(scores, labels)} if len(measures) == 2 else {})
