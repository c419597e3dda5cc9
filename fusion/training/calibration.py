"""A network's calibration and thresholds, from dev trials that each fold's tree never saw."""

import math
from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from fusion.metrics.costs import OperatingPoint
from fusion.metrics.roc import Roc, far_at, far_threshold, resolves
from fusion.model.network import REACH, FusionNetwork, presence
from fusion.model.tree import Tree
from fusion.registry import RegisteredModule, empty_buffer
from fusion.solvers.calibration import fit_line, fit_lines
from fusion.solvers.newton import balancing_weights
from fusion.splits import out_of_fold
from fusion.tensors import group_reduce, permutation, sample_per_class, sorted_values
from fusion.training.examples import Examples

MIN_COMPLETE = 20  # Of each class. With fewer, incomplete trials stand in for complete ones.
MASKED_TRIALS, MASKED_PER_INPUT = 4000, 250  # Of each class, to calibrate incomplete trials.
#: The false accepts that incomplete trials may add, as a share of those of complete trials: by
#: lacking whole matchers, as users' trials do, and by lacking some of a matcher's scores.
EXTRA_FARS = (0.5, 0.2)
#: Who picks his pattern is played by this many impostors, or by enough for FALSE_ACCEPTS to pass.
ATTACKERS, FALSE_ACCEPTS = 4000, 40
EXHAUSTIVE_UNITS = 4  # Up to here every pattern is tried.
PATTERNS_AT_ONCE = 16
#: A target FAR is met with this many standard errors over people to spare, as measured at LOW_FAR.
STANDARD_ERRORS, LOW_FAR = 2, 0.01
WHOLE_FAR = 1.3  # The most that the final tree may let in on dev, as a multiple of the folds' FAR.
RANK_STEP = 1e-3  # A stored distribution gives any FAR or FRR to within this share of itself.


class HeldOut(RegisteredModule, name="held_out"):
    """What recalibration needs: each fold's tree, and dev scores without their ids.

    `fold` says which tree never saw each trial, and `unit` what the folds hold out. The scores
    may be a sample, but `low_genuine` and `high_impostors` stand for all the complete trials.
    Among them are `degraded` impostors, who only set the thresholds of poor quality.
    `far_error_` is the relative standard error that the choice of people puts into a low FAR.
    """

    far_error_: float | None = None

    def __init__(self, trees: Sequence[Tree], unit: str) -> None:
        super().__init__()
        self.trees, self.unit = cast(Sequence[Tree], nn.ModuleList(trees)), unit
        self.scores, self.genuine, self.fold = (empty_buffer() for _ in range(3))
        self.quality, self.degraded = empty_buffer(), empty_buffer()
        self.low_genuine, self.high_impostors = empty_buffer(), empty_buffer()

    @property
    def impostors(self) -> int:
        return int(self.high_impostors[1].sum())

    def keep(self, examples: Examples, limit: int, seed: int) -> None:
        """At most `limit` held-out trials of each class, and as many degraded impostors."""
        held = examples.folds.held_out >= 0
        kinds = held & ~examples.degraded, held & examples.degraded & ~examples.genuine
        pools = [kind.nonzero()[:, 0] for kind in kinds]
        rows = [pool[sample_per_class(examples.genuine[pool], limit, seed)] for pool in pools]
        kept = examples.take(torch.cat(rows))
        self.scores, self.quality, self.degraded = kept.scores, kept.quality, kept.degraded
        self.genuine, self.fold = kept.genuine, kept.folds.held_out.char()

    def forward(self, scores: Tensor, quality: Tensor, fold: Tensor) -> Tensor:
        """Step outputs (trials, steps), each from its fold's tree; NaN for a trial of no fold."""
        return out_of_fold(self.trees, fold, scores, quality)

    def outputs(self, rows: Tensor | slice = slice(None), scores: Tensor | None = None) -> Tensor:
        """The same for the trials that are kept, or for other `scores` in their place."""
        scores = self.scores[rows] if scores is None else scores
        return self(scores, self.quality[rows], self.fold[rows])


def calibrate_complete(
    network: FusionNetwork,
    dev: HeldOut,
    scores: Tensor,
    fused: Tensor,
    genuine: Tensor,
    around: float = 0.0,
) -> None:
    """Set the ratio's line and limits, and keep the fused scores' distributions in `dev`.

    The line is truest `around` one ratio.
    """
    rows = _complete(scores, ~fused.isnan(), genuine)
    network.line = fit_line(fused[rows], genuine[rows], around)
    roc = Roc(fused[rows], genuine[rows])
    dev.low_genuine, dev.high_impostors = _ranked(-roc.genuine.flip(0)), _ranked(roc.impostor)
    # If none of n impostors reached a score, that is all they show: it is about n times rarer.
    limits = -math.log1p(len(roc.genuine)), math.log1p(len(roc.impostor))
    network.limits = scores.new_tensor(limits)


def far_error(fused: Tensor, genuine: Tensor, people: Tensor | None) -> float:
    """How much more a low FAR varies than it would if false accepts fell on people by chance."""
    if people is None:
        return 0.0
    rows = ~genuine & ~fused.isnan()
    fused, variance = fused[rows], 0.0
    count = min(max(FALSE_ACCEPTS, round(LOW_FAR * len(fused))), len(fused))
    passed = (fused >= fused.topk(count).values[-1]).double()
    surplus = passed - passed.mean()
    for ids in people[rows].long().unbind(1):
        claim, subject = ids.unbind(1)
        parts = torch.cat([surplus, surplus * (claim != subject)])
        by_person = group_reduce(parts, torch.cat([claim, subject]), int(ids.max()) + 1)
        variance += float(by_person.square().sum() - parts.square().sum())
    return math.sqrt(max(variance, 0)) / float(passed.sum())


def _ranked(ascending: Tensor) -> Tensor:
    """(scores, how many each stands for): the highest one by one, then in ever longer runs."""
    count = math.ceil(math.log(len(ascending)) / RANK_STEP) + 1
    ranks = np.unique(np.exp(RANK_STEP * np.arange(count)).astype(int).clip(max=len(ascending))) - 1
    repeats = ascending.new_tensor(np.diff(ranks, append=len(ascending)).tolist())
    return torch.stack([ascending.flip(0)[repeats.new_tensor(ranks.tolist()).long()], repeats])


def _dev_roc(network: FusionNetwork, dev: HeldOut) -> Roc:
    """Of the complete trials' ratios, before they are limited."""
    genuine, impostor = (
        s.repeat_interleave(n.long()) for s, n in (dev.low_genuine, dev.high_impostors)
    )
    fused = torch.cat([-genuine, impostor])
    is_genuine = torch.arange(len(fused), device=fused.device) < len(genuine)
    return Roc(network.line[0] + network.line[1] * fused, is_genuine)


def gallery_rise(network: FusionNetwork, dev: HeldOut, size: int) -> float:
    """By how much the threshold must rise for a stranger to pass as one of `size` people no more
    often than as one person. It is never less than Bayes's rule asks."""
    if size == 1:
        return 0.0
    impostor, threshold = _dev_roc(network, dev).impostor, float(network.threshold)
    far = far_at(impostor, threshold)
    return max(far_threshold(impostor, far / size) - far_threshold(impostor, far), math.log(size))


def set_threshold(network: FusionNetwork, dev: HeldOut, point: OperatingPoint) -> float:
    """Set the threshold of complete trials, and return their FAR."""
    roc = _dev_roc(network, dev)
    if point.far and dev.far_error_:
        point = OperatingPoint(far=point.far / math.exp(STANDARD_ERRORS * dev.far_error_))
    threshold = point.threshold(roc)
    # Bayes's threshold is for the ratio as it is given, after limiting.
    if point.prior is not None:
        inner = float(np.clip(threshold, *network.limits.tolist()))
        room = 1 - abs(threshold - inner) / REACH
        threshold = inner + (threshold - inner) / max(room, 1e-300)
    far = point.far or far_at(roc.impostor, threshold)
    if point.prior is None:
        threshold = max(threshold, _least_threshold(network, dev, WHOLE_FAR * far))
    network.threshold = network.line.new_tensor([threshold])
    return far


def _least_threshold(network: FusionNetwork, dev: HeldOut, far: float) -> float:
    """That of the final tree on its own training impostors, whom it can only flatter.

    If many impostors share nearly one score, the folds' trees may put it on the other side.
    """
    rows = ~dev.genuine & ~dev.degraded & ~dev.scores.isnan().any(1)
    if not resolves(far, int(rows.sum())):
        return -math.inf
    fused = network.tree(dev.scores[rows], dev.quality[rows])[:, -1]
    return far_threshold(sorted_values(network.line[0] + network.line[1] * fused), far)


def calibrate_incomplete(network: FusionNetwork, dev: HeldOut, far: float) -> None:
    """Set the lines and the margins of trials that lack scores, given the FAR of complete ones.

    The margins hold against an impostor who tries the patterns of missing scores in turn.
    """
    network.input_lines, network.margins = network.line.repeat(2, 1), torch.ones_like(network.line)
    if (count := len(network.leaders)) == 1:
        return
    usable = _complete(dev.scores, ~dev.scores.isnan().all(1) & ~dev.degraded, dev.genuine)
    network.input_lines = _input_lines(network.leaders, dev, usable)
    impostors = (usable & ~dev.genuine).nonzero()[:, 0]
    wanted = max(ATTACKERS, round(FALSE_ACCEPTS / far))
    impostors = impostors[permutation(len(impostors), 0, impostors.device)[:wanted]]
    # He withholds whole matchers, or single scores.
    attacks = dict.fromkeys([tuple(network.leaders), tuple(range(count))])
    beaten = [_margins_beaten(network, dev, impostors, units) for units in attacks]
    margins = [far_threshold(b, extra * far) for b, extra in zip(beaten, EXTRA_FARS, strict=False)]
    # Rounding differs between batches, and must not lift a tied score over the threshold.
    network.margins = network.line.new_tensor([margins[0], margins[-1]]).nan_to_num().relu() + 1e-9


def _complete(scores: Tensor, scored: Tensor, genuine: Tensor) -> Tensor:
    complete = scored & ~scores.isnan().any(1)
    for side in (genuine, ~genuine):
        if (complete & side).sum() < (scored & side).sum().clamp(1, MIN_COMPLETE):
            return scored
    return complete


def _input_lines(leaders: list[int], dev: HeldOut, usable: Tensor) -> Tensor:
    """Fitted on dev trials with inputs withheld at random, alike for both classes."""
    sides = [(usable & side).nonzero()[:, 0] for side in (dev.genuine, ~dev.genuine)]
    count, distinct = MASKED_TRIALS + MASKED_PER_INPUT * len(leaders), max(map(len, sides))
    turns = permutation(max(count, distinct), 0, usable.device)[:count]
    rows = torch.cat([side[turns % len(side)] for side in sides])
    withheld = torch.from_numpy(_random_patterns(leaders, count)).to(rows.device).repeat(2, 1)
    scores = dev.scores[rows].masked_fill(withheld, torch.nan)
    fused = dev.outputs(rows, scores)[:, -1]
    kept = ~fused.isnan()
    genuine, conditions = dev.genuine[rows][kept], presence(scores[kept])
    return fit_lines(fused[kept], genuine, balancing_weights(genuine), conditions, distinct)


def _random_patterns(leaders: list[int], count: int) -> np.ndarray:
    """Mostly with few inputs missing, or few present. In half, a matcher's scores go together."""
    random = np.random.default_rng(0)
    luck = random.random((count, len(leaders)))
    if any(leaders):
        luck[::2] = luck[::2, leaders]
    lowest, highest = luck.min(1, keepdims=True), luck.max(1, keepdims=True)
    return luck < lowest + (highest - lowest) * random.beta(0.5, 0.5, lowest.shape)


def _margins_beaten(
    network: FusionNetwork, dev: HeldOut, rows: Tensor, units: Sequence[int]
) -> Tensor:
    """Ascending, the largest margin that each impostor overcomes by withholding units of inputs."""
    scores, (distinct, unit) = dev.scores[rows], rows.new_tensor(units).unique(return_inverse=True)
    low, high = (dev.scores[side].nanmedian(0)[0] for side in (~dev.genuine, dev.genuine))
    position = ((scores - low) / (high - low)).nan_to_num(0, 0, 0)
    if len(distinct) <= EXHAUSTIVE_UNITS:
        patterns = [number >> unit & 1 == 1 for number in range(2 ** len(distinct) - 1)]
    else:  # He withholds those that look least genuine first.
        rank = group_reduce(position.T, unit, len(distinct), "mean").argsort(0).argsort(0)[unit].T
        patterns = [rank < withheld for withheld in range(len(distinct))]
    best = scores.new_full((len(rows),), -torch.inf)
    for start in range(0, len(patterns), PATTERNS_AT_ONCE):
        batch = patterns[start : start + PATTERNS_AT_ONCE]
        tried = torch.cat([scores.masked_fill(pattern, torch.nan) for pattern in batch])
        offset, slope, rise = network.terms(tried).unbind(1)
        llr = offset + slope * dev.outputs(rows.repeat(len(batch)), tried)[:, -1]
        beaten = ((llr - network.threshold) / rise).view(len(batch), -1)
        best = best.maximum(beaten.where(~beaten.isnan(), -torch.inf).amax(0))
    # One who passes with all his scores beats any margin, but is in the complete trials' FAR.
    return sorted_values(best.where(best < torch.inf, -torch.inf))
