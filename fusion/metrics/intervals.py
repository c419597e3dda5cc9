"""The bootstrap's values of each measure, and the intervals that they give."""

from collections.abc import Mapping

import torch
from torch import Tensor

from fusion.metrics.bootstrap import Bootstrap, interval
from fusion.metrics.costs import OperatingPoint, log_loss_bits, only_against
from fusion.metrics.measures import FIXED_FARS, KINDS_OF_EER, Measures, trials_of_rates
from fusion.metrics.roc import crossing, lowest_frr
from fusion.trials import GENUINE

#: Chosen by simulation, so that intervals cover 95% of the time for 10 to 40 very unequal people.
UNSEEN_PEOPLE = 15
OF_IMPOSTORS = ("far", "fmr", "far_zero_effort", "iapar")


def resample(
    bootstrap: Bootstrap,
    labels: Tensor,
    systems: Mapping[str, Tensor],
    accepts: Mapping[str, Tensor],
    measures: Mapping[str, Measures],
    points: Mapping[str, OperatingPoint],
) -> dict[str, dict[str, Tensor]]:
    """The replicates of the `measures` of each system, from one pass over the draws."""
    labels, columns, values = labels[bootstrap.rows], {}, {}
    for name, found in measures.items():
        columns[name, "eer"] = scores = systems[name][bootstrap.rows]
        for key in KINDS_OF_EER.keys() & found.keys():
            columns[name, key] = only_against(scores, labels, KINDS_OF_EER[key])
        values[name, "cllr"] = log_loss_bits(scores, bootstrap.genuine)
        if name in accepts:
            wrong = (accepts[name][bootstrap.rows] != (labels == GENUINE)).float()
            values[name, "hter"] = wrong
            for key, counted in trials_of_rates(scores, labels).items():
                values[name, key] = wrong.where(counted, torch.nan)
    curves, means = bootstrap.run(list(columns.values()), list(values.values()))

    drawn: dict[str, dict[str, Tensor]] = {name: {} for name in measures}
    for (name, key), curve in zip(columns, curves, strict=True):
        drawn[name][key] = crossing(*curve)
        if key == "eer":
            drawn[name] |= {f"frr_at_far_{far}": lowest_frr(*curve, far) for far in FIXED_FARS}
            drawn[name] |= {cost: at.dcf(*curve).amin(-1) for cost, at in points.items()}
    for (name, key), (impostor, genuine) in zip(values, means, strict=True):
        if key == "hter":
            drawn[name] |= {"far": impostor, "frr": genuine}
        both = (impostor + genuine) / 2
        drawn[name][key] = impostor if key in OF_IMPOSTORS else genuine if key == "fnmr" else both
    return {
        name: {
            key: bootstrap.spread(found[key], replicates)
            for key, replicates in drawn[name].items()
            if found[key] is not None
        }
        for name, found in measures.items()
    }


def intervals(
    measures: Measures, replicates: Mapping[str, Tensor], people: int, counts: Mapping[str, int]
) -> Measures:
    """`counts` has the trials behind any rate that is not of all impostor or all genuine ones."""
    found = {}
    for key, drawn in replicates.items():
        low, high = interval(drawn, highest=torch.inf if key == "cllr" else 1)
        if key != "cllr":
            usual = measures["impostor_trials" if key == "far" else "genuine_trials"]
            trials = counts.get(key, usual)
            high = min(1.0, max(high, _least_limit(measures[key], high, people, trials)))
            if measures[key] == 1:  # As little is shown by no success as by no error.
                low = max(0.0, 1 - _least_limit(0, 0, people, trials))
        found[f"{key}_interval"] = [low, high]
    return found


def _least_limit(rate: float, high: float, people: int, trials: int) -> float:
    """An upper limit that allows for people worse than any in the sample, who cannot be drawn."""
    if rate == 0:  # The rule of three. One person's trials tend to succeed or fail together.
        return 3 / (people or trials)
    return (high**2 + UNSEEN_PEOPLE * rate / people**2) ** 0.5 if people else high
