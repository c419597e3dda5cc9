"""A network's calibration and thresholds, from dev trials that each fold's tree never saw."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from fusion.metrics.costs import OperatingPoint
from fusion.metrics.roc import Roc, far_threshold
from fusion.model.network import FusionNetwork, presence
from fusion.model.tree import Tree
from fusion.registry import RegisteredModule, empty_buffer
from fusion.solvers.calibration import fit_line, fit_lines
from fusion.tensors import permutation, sorted_values

MIN_COMPLETE = 20  # Of each class. With fewer, incomplete trials stand in for complete ones.
MASKED_TRIALS = 6000  # Of each class, to calibrate incomplete trials.
#: The false accepts that incomplete trials may add, as a share of those of complete trials.
EXTRA_FAR = 0.5
#: That impostor is played by this many dev trials, or by enough for FALSE_ACCEPTS of them to pass.
ATTACKS, FALSE_ACCEPTS = 4000, 30
EXHAUSTIVE_INPUTS = 4  # Up to here every pattern is tried.


class HeldOut(RegisteredModule, name="held_out"):
    """What recalibration needs: each fold's tree, and dev scores without their ids.

    `fold` says which tree never saw each trial, and `unit` what the folds hold out.
    """

    def __init__(self, trees: Sequence[Tree], unit: str) -> None:
        super().__init__()
        self.trees, self.unit = nn.ModuleList(trees), unit
        self.scores, self.genuine, self.fold = (empty_buffer() for _ in range(3))

    def forward(self, scores: Tensor, fold: Tensor) -> Tensor:
        """Step outputs (trials, steps), each from its fold's tree; NaN for a trial of no fold."""
        rows = [(fold == number).nonzero()[:, 0] for number in range(len(self.trees))]
        outputs = torch.cat([tree(scores[r]) for tree, r in zip(self.trees, rows, strict=True)])
        blank = outputs.new_full((len(scores), outputs.shape[1]), torch.nan)
        return blank.index_copy(0, torch.cat(rows), outputs)


def calibrate_complete(
    network: FusionNetwork, scores: Tensor, fused: Tensor, genuine: Tensor, point: OperatingPoint
) -> float:
    """Set the line and the threshold of complete trials, and return their FAR."""
    rows = _complete(scores, ~fused.isnan(), genuine)
    offset, slope = network.line = fit_line(fused[rows], genuine[rows])
    roc = Roc(offset + slope * fused[rows], genuine[rows])
    network.thresholds = scores.new_full((scores.shape[1] + 1,), point.threshold(roc))
    return point.far or float(roc.rates(network.thresholds)[0][0])


def calibrate_incomplete(network: FusionNetwork, dev: HeldOut, far: float) -> None:
    """Set the lines and thresholds of trials that lack scores, given the FAR of complete ones."""
    network.input_lines = torch.zeros_like(network.line).repeat(len(network.thresholds), 1)
    if len(network.tree.inputs) > 1:
        usable = _complete(dev.scores, ~dev.scores.isnan().all(1), dev.genuine)
        network.input_lines = _input_lines(network.tree.inputs, dev, usable)
        impostors = (usable & ~dev.genuine).nonzero()[:, 0]
        wanted = max(ATTACKS, round(FALSE_ACCEPTS / far)) if far else len(impostors)
        impostors = impostors[permutation(len(impostors), 0, impostors.device)[:wanted]]
        _raise_thresholds(network, _best_ratios(network, dev, impostors), far)


def _complete(scores: Tensor, scored: Tensor, genuine: Tensor) -> Tensor:
    complete = scored & ~scores.isnan().any(1)
    for side in (genuine, ~genuine):
        if (complete & side).sum() < (scored & side).sum().clamp(1, MIN_COMPLETE):
            return scored
    return complete


def _input_lines(inputs: Sequence[str], dev: HeldOut, usable: Tensor) -> Tensor:
    """Fitted on dev trials with inputs withheld at random, alike for both classes."""
    sides = [(usable & side).nonzero()[:, 0] for side in (dev.genuine, ~dev.genuine)]
    turns = permutation(max(MASKED_TRIALS, *map(len, sides)), 0, usable.device)[:MASKED_TRIALS]
    rows = torch.cat([side[turns % len(side)] for side in sides])
    withheld = torch.from_numpy(_random_patterns(inputs)).to(rows.device).repeat(2, 1)
    scores = dev.scores[rows].masked_fill(withheld, torch.nan)
    fused = dev(scores, dev.fold[rows])[:, -1]
    kept, distinct = ~fused.isnan(), max(map(len, sides))
    return fit_lines(fused[kept], dev.genuine[rows][kept], presence(scores[kept]), distinct)


def _random_patterns(inputs: Sequence[str]) -> np.ndarray:
    """Any number of inputs is as likely to be missing. In half, a matcher's scores go together."""
    random = np.random.default_rng(0)
    luck = random.random((MASKED_TRIALS, len(inputs)))
    matcher = np.unique([name.split(".")[0] for name in inputs], return_inverse=True)[1]
    if matcher.any():
        luck[::2] = luck[::2, matcher]
    lowest, highest = luck.min(1, keepdims=True), luck.max(1, keepdims=True)
    return luck < random.uniform(lowest, highest)


def _best_ratios(network: FusionNetwork, dev: HeldOut, rows: Tensor) -> Tensor:
    """(trials, inputs): the highest ratio that each trial reaches with 0, 1, ... scores withheld.

    Among many inputs, the impostor withholds those that speak most against him.
    """
    scores, count = dev.scores[rows], dev.scores.shape[1]
    bits = torch.arange(count, device=rows.device)
    if count <= EXHAUSTIVE_INPUTS:
        patterns = [number >> bits & 1 == 1 for number in range(2**count - 1)]
    else:
        low, high = (dev.scores[side].nanmedian(0)[0] for side in (~dev.genuine, dev.genuine))
        variance = (scores - low).abs().nanmedian(0)[0].square().clamp(min=1e-300)
        evidence = (scores - (low + high) / 2) * (high - low) / variance
        rank = evidence.nan_to_num(-torch.inf).argsort(1).argsort(1)
        patterns = [rank < withheld for withheld in range(count)]
    best = torch.full_like(scores, -torch.inf)
    for pattern in patterns:
        tried = scores.masked_fill(pattern, torch.nan)
        llr = network.calibrate(tried, dev(tried, dev.fold[rows])[:, -1]).nan_to_num(-torch.inf)
        column = best[:, int(pattern.sum(-1).max())]
        column.copy_(column.maximum(llr))
    return best


def _raise_thresholds(network: FusionNetwork, best: Tensor, far: float) -> None:
    """Against an impostor who tries the patterns in turn.

    Every number of missing scores gets the same FAR: the highest at which all of them together let
    in only EXTRA_FAR more than complete trials do.
    """
    rejected, ratios = best[:, 0] < network.thresholds[0], best[:, 1:].T.contiguous()
    ascending = torch.stack([sorted_values(row) for row in ratios])
    own_far = 1 - torch.searchsorted(ascending, ratios) / len(best)
    easiest = sorted_values(own_far.amin(0).masked_fill(~rejected, 1))
    level = min(float(easiest[int(EXTRA_FAR * far * len(best))]), far)
    for missing, impostor in enumerate(ascending, 1):
        # Rounding differs between batches, and must not lift a tied score over the threshold.
        threshold = far_threshold(impostor, level) + 1e-9
        network.thresholds[missing] = max(threshold, float(network.thresholds[0]))
