"""What a user is judged on: each measure, and a smooth loss that stands for it in training."""

import math

import torch
from torch import Tensor
from torch.nn.functional import softplus

from fusion.errors import InputError, require_choice
from fusion.metrics.bootstrap import Bootstrap
from fusion.metrics.costs import A_DCF_WEIGHTS, OperatingPoint, cllr, min_a_dcf
from fusion.metrics.roc import Roc
from fusion.tensors import LOG2_E
from fusion.trials import GENUINE, IMPOSTOR, SPOOF

TITLES = {
    "hinge": "the hinge loss",
    "cllr": "Cllr",
    "dcf": "DCF",
    "a_dcf": "min a-DCF",
    "frr": "FRR",
}
HINGE_MARGIN = 2.0  # As a log-likelihood ratio.
MOST_LOG_ODDS = 12.0


class Objective:
    """Every objective gives each trial a weight, which is what an error on it would cost.

    The classes' total weights imply a threshold, and a trial's margin is how far its ratio lies on
    the right side of that. Log-likelihood ratios must not be NaN here.
    """

    def __init__(self, name: str, point: OperatingPoint) -> None:
        require_choice("settings", "objective", name, tuple(TITLES))
        if name == "frr" and point.far is None:
            raise InputError("frr is at a target FAR; give operating_point.far too")
        self.name, self.point = name, point

    def __str__(self) -> str:
        at = (
            f" at a FAR of {100 * self.point.far:g}%"
            if self.name == "frr" and self.point.far
            else ""
        )
        return TITLES[self.name] + at

    def weights(self, llr: Tensor, labels: Tensor) -> Tensor:
        """(trials,). Summed over the errors, they give the DCF, the a-DCF or about the FRR."""
        genuine = labels == GENUINE
        if self.name == "a_dcf":
            miss, accept, spoof_accept = A_DCF_WEIGHTS
            kinds, totals = labels.long(), llr.new_tensor([accept, miss, spoof_accept])
            counts = torch.bincount(kinds, minlength=len(totals))
            totals = totals * (counts > 0)
            return (totals / counts / (totals[IMPOSTOR] + totals[SPOOF]).clamp(max=miss))[kinds]
        miss = accept = 0.5
        if self.name == "dcf":
            miss, accept = (weight / min(self.point.weights) for weight in self.point.weights)
        elif self.name == "frr":
            # At the threshold, the ratio is the rate at which false accepts buy off misses.
            threshold = self.point.threshold(Roc(llr, genuine))
            miss, accept = 1.0, math.exp(min(max(threshold, -MOST_LOG_ODDS), MOST_LOG_ODDS))
        return torch.where(genuine, miss / genuine.sum().to(llr), accept / (~genuine).sum().to(llr))

    def training_losses(self, margins: Tensor) -> Tensor:
        """For a target FAR, the logistic loss did better on the fusion suite than a soft count."""
        return LOG2_E * softplus(-margins) if self.name == "frr" else self.losses(margins)

    def losses(self, margins: Tensor) -> Tensor:
        if self.name == "hinge":
            return (1 - margins / HINGE_MARGIN).relu()
        return LOG2_E * softplus(-margins) if self.name == "cllr" else torch.sigmoid(-margins)

    def loss(self, llr: Tensor, labels: Tensor) -> Tensor:
        """The training loss of the trials that have a ratio."""
        llr, labels = llr[~llr.isnan()], labels[~llr.isnan()]
        weights = self.weights(llr.detach(), labels)
        return weights @ self.training_losses(margins(llr, labels, weights))

    def measure(self, llr: Tensor, labels: Tensor) -> float:
        """Of the trials that have a ratio. Lower is better."""
        llr, labels = llr[~llr.isnan()].detach(), labels[~llr.isnan()]
        roc = Roc(llr, labels)
        if self.name == "cllr":
            return cllr(roc)
        if self.name == "dcf":
            return float(self.point.dcf(*roc.rates(llr.new_tensor([self.point.bayes_threshold]))))
        if self.name == "frr":
            return roc.frr_at(self.point.far or 0)
        return min_a_dcf(llr, labels) if self.name == "a_dcf" else float(self.loss(llr, labels))

    def resampled(self, llr: Tensor, labels: Tensor, bootstrap: Bootstrap) -> tuple[float, Tensor]:
        """The measure and its replicates. A cost's vary as the errors at its threshold do."""
        scored, genuine = ~llr.isnan(), labels == GENUINE
        weights = self.weights(llr[scored], labels[scored])
        margin = margins(llr[scored], labels[scored], weights)
        costs = weights * (self.losses(margin) if self.name in ("hinge", "cllr") else margin < 0)
        class_sizes = torch.where(genuine, (genuine & scored).sum(), (~genuine & scored).sum())
        costs = torch.full_like(llr, torch.nan).masked_scatter(scored, costs) * class_sizes
        [class_means] = bootstrap.run([], [costs[bootstrap.rows]])[1]
        measure = self.measure(llr, labels)
        return measure, bootstrap.spread(measure, class_means.sum(0))


def log_odds(weights: Tensor, genuine: Tensor) -> Tensor:
    """The threshold of least cost for log-likelihood ratios."""
    return (weights[~genuine].sum() / weights[genuine].sum()).log()


def margins(llr: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    genuine = labels == GENUINE
    return (llr - log_odds(weights, genuine)) * (2 * genuine - 1)
