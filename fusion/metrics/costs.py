"""The operating point, and measures that weigh errors by their cost."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress

import torch
from torch import Tensor

from fusion.errors import InputError, require_positive
from fusion.metrics.roc import Roc, far_threshold, resolves
from fusion.registry import RegisteredModule
from fusion.tensors import LOG2_E
from fusion.trials import GENUINE, IMPOSTOR, SPOOF

DEFAULT_PRIOR = 0.01
# ASVspoof 5's prior times cost for a miss, a zero-effort false accept and a spoof false accept.
A_DCF_WEIGHTS = (0.9405 * 1, 0.0095 * 10, 0.05 * 10)


class OperatingPoint(RegisteredModule, name="operating_point"):
    """Where to decide: at a target `far`, at the least cost for a `prior`, or else at the EER."""

    def __init__(
        self,
        far: float | None = None,
        prior: float | None = None,
        miss_cost: float = 1.0,
        false_accept_cost: float = 1.0,
    ) -> None:
        super().__init__()
        costs = {"miss_cost": miss_cost, "false_accept_cost": false_accept_cost}
        require_positive("operating_point", **costs)
        for name, value in (("far", far), ("prior", prior)):
            if value is not None and not (isinstance(value, float) and 0 < value < 1):
                raise InputError(f"operating_point: {name} must be between 0 and 1, not {value!r}")
        if far is not None and prior is not None:
            raise InputError("operating_point: give far or prior, not both")
        if far is None and prior is None and miss_cost != false_accept_cost:
            raise InputError("operating_point: costs need a prior; give operating_point.prior too")
        self.far, self.prior = far, prior
        self.miss_cost, self.false_accept_cost = miss_cost, false_accept_cost

    @property
    def dcf_prior(self) -> float:
        return self.prior or DEFAULT_PRIOR

    @property
    def weights(self) -> tuple[float, float]:
        """The expected cost of rejecting every trial, and of accepting every trial."""
        return self.dcf_prior * self.miss_cost, (1 - self.dcf_prior) * self.false_accept_cost

    @property
    def bayes_threshold(self) -> float:
        return math.log(self.weights[1] / self.weights[0])

    def dcf(self, far: Tensor, frr: Tensor) -> Tensor:
        """The detection cost, relative to the better of the two constant decisions."""
        miss, false_accept = self.weights
        return (miss * frr + false_accept * far) / min(self.weights)

    def threshold(self, dev: Roc, calibrated: bool = True) -> float:
        if self.far is not None:
            threshold = far_threshold(dev.impostor, self.far)
            # Between classes that do not overlap, a strict FAR must not ask for less than the EER.
            extrapolated = not resolves(self.far, len(dev.impostor))
            return max(threshold, dev.eer_threshold()) if extrapolated else threshold
        if self.prior is None:
            return dev.eer_threshold()
        if calibrated:
            return self.bayes_threshold
        return float(dev.genuine[self.dcf(*dev.rates(dev.genuine)).argmin()])

    def thresholds(self, systems: Mapping[str, Tensor], genuine: Tensor) -> dict[str, float]:
        """For uncalibrated dev scores. A system that lacks a whole class gets none."""
        found = {}
        for name, scores in systems.items():
            with suppress(InputError):
                found[name] = self.threshold(Roc(scores, genuine), calibrated=False)
        return found

    def cautions(self, impostors: int) -> list[str]:
        """What a user should know of a threshold from that many dev impostor trials."""
        if self.far is None or resolves(self.far, impostors):
            return []
        return [
            f"{impostors:,} dev impostor trials are too few to support a FAR of "
            f"{100 * self.far:g}%, so the threshold is extrapolated, on the safe side."
        ]

    def __str__(self) -> str:
        if self.far is not None:
            return f"a FAR of {100 * self.far:g}% on dev"
        if self.prior is None:
            return "equal error rates on dev"
        costs = f"{self.miss_cost:g} a miss and {self.false_accept_cost:g} a false accept"
        return f"the least cost for a prior of {self.prior:g}, at {costs}"


def require_priors(priors: Sequence[float]) -> None:
    for prior in priors:
        if not (isinstance(prior, float) and 0 < prior < 1):
            raise InputError(f"priors: each must be between 0 and 1, not {prior!r}")


def _bits(against: Tensor) -> Tensor:
    """log₂(1 + eˣ), several times faster than softplus."""
    return against.abs().sigmoid_().log2_().neg_().add_(against.relu(), alpha=LOG2_E)


def log_loss_bits(llr: Tensor, genuine: Tensor) -> Tensor:
    return _bits(torch.where(genuine, -llr, llr).detach())


def cllr(roc: Roc) -> float:
    """The cost of scores read as natural-log likelihood ratios: 0 is perfect, 1 says nothing."""
    return float(_bits(-roc.genuine).mean() + _bits(roc.impostor).mean()) / 2


def min_a_dcf(scores: Tensor, labels: Tensor) -> float:
    """The least normalised a-DCF. A kind of impostor that has no scores costs nothing."""
    miss, *accepts = A_DCF_WEIGHTS
    roc = Roc(scores, labels)
    cost, all_accepted = miss * roc.rates(roc.genuine)[1], 0.0
    for kind, weight in zip((IMPOSTOR, SPOOF), accepts, strict=True):
        if against := against_kind(scores, labels, kind):
            cost = cost + weight * against.rates(roc.genuine)[0]
            all_accepted += weight
    return min(float(cost.min()), miss) / min(miss, all_accepted)


def against_kind(scores: Tensor, labels: Tensor, kind: int) -> Roc | None:
    """The genuine scores against those of one kind of impostor, if it has any."""
    if not ((labels == kind) & ~scores.isnan()).any():
        return None
    return Roc(only_against(scores, labels, kind), labels)


def only_against(scores: Tensor, labels: Tensor, kind: int) -> Tensor:
    """With the scores of the other kind of impostor missing."""
    return scores.where((labels == kind) | (labels == GENUINE), torch.nan)
