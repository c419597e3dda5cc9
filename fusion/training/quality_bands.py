"""Thresholds that hold at every quality, since an impostor chooses how long he speaks."""

import torch
from torch import Tensor

from fusion.metrics.roc import far_threshold
from fusion.model.network import FusionNetwork
from fusion.tensors import quantiles, sorted_values
from fusion.training.calibration import HeldOut

BANDS, LEAST_IMPOSTORS = 8, 500  # Each band has about as many impostors as any other.
ALLOWED_FAR = 1.5  # In any band, as a multiple of the FAR of dev's own trials.
RIDGE = 0.01
ROUNDING = 1e-9


def calibrate_bands(network: FusionNetwork, dev: HeldOut, far: float) -> None:
    """Order the trials by the ratio that their quality gives an impostor, and cut them in bands."""
    if not network.tree.measures:
        return
    offset, slope, rise = network.terms(dev.scores).unbind(1)
    excess = offset + slope * dev.outputs()[:, -1] - network.threshold - rise
    rows = ~dev.genuine & ~excess.isnan()
    excess, conditions = excess[rows], network.tree.conditions(dev.scores, dev.quality)[rows]

    centred = conditions - conditions.mean(0)
    covariance = centred.T @ centred / len(centred)
    covariance.diagonal().add_(RIDGE)
    network.poorness = torch.linalg.solve(covariance, centred.T @ excess / len(centred))
    network.band_edges = _edges(sorted_values(conditions @ network.poorness))

    allowed, band = ALLOWED_FAR * max(far, 1 / len(excess)), network.band(conditions)
    members = (sorted_values(excess[band == n]) for n in range(1 + len(network.band_edges)))
    network.band_rises = excess.new_tensor([far_threshold(m, allowed) for m in members]).relu()


def _edges(ascending: Tensor) -> Tensor:
    """Each lies halfway between two values, so that rounding moves no trial across it."""
    bands = min(BANDS, 1 + len(ascending) // LEAST_IMPOSTORS)
    marks = quantiles(ascending, [band / bands for band in range(1, bands)])
    # A mark among the poorest trials, if they are all alike, must cut below them.
    after = torch.searchsorted(ascending, marks + ROUNDING)
    after = after.where(after < len(ascending), torch.searchsorted(ascending, marks - ROUNDING))
    after = after[after > 0].unique()
    return (ascending[after - 1] + ascending[after]) / 2
