"""Gradient descent on an objective, stopped early on held-out people."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

from fusion.metrics.objectives import Objective, margins
from fusion.model.tree import Tree
from fusion.solvers.calibration import fit_line, fit_weighted_line
from fusion.solvers.selection import ALIGNING_TRIALS, alignment, clearly_better
from fusion.tensors import group_reduce, permutation, sample_per_class
from fusion.training.calibration import HeldOut
from fusion.training.examples import Examples

CHECK_EVERY = 5
PATIENCE = 6  # Checks.
BATCH_TRIALS = 2000
#: Trials up to about this margin are all likely to be drawn, and any other this much less so.
NEAR_MARGIN, FAR_TRIALS_CHANCE = 2.0, 0.01


def finetune_trees(
    tree: Tree, dev: HeldOut, examples: Examples, objective: Objective, steps: int, rate: float
) -> int:
    """All the trees move in step, and stop together where the folds' held-out loss is least."""
    if not steps:
        return 0
    fused = dev(examples.scores, examples.quality, examples.folds.held_out)[:, -1]
    examples, fused = examples.take(~fused.isnan()), fused[~fused.isnan()]
    offset, slope = fit_line(fused, examples.genuine)
    llr = offset + slope * fused
    weights = objective.weights(llr, examples.labels)
    rows, weights = _hard_trials(margins(llr, examples.labels, weights), weights)
    everything, examples, fused = examples, examples.take(rows), fused[rows]
    genuine, folds = examples.genuine, examples.folds
    if genuine.all() or not genuine.any():
        return 0
    sign = 2 * genuine - 1

    # The line moves too, or the first steps would bend the trees only to shift the threshold.
    offset, slope = fit_weighted_line(fused, genuine, weights)
    correction = nn.Parameter(fused.new_zeros(2))
    trees = nn.ModuleList([tree, *dev.trees])
    batches = [(examples.take(m), weights[m]) for m in (torch.ones_like(genuine), *folds.training)]

    def training_loss(step: int) -> Tensor:
        losses = []
        for tree, (batch, weight) in zip(trees, batches, strict=True):
            fused = tree(batch.scores, batch.quality)[:, -1]
            odds = offset + correction[0] + slope * correction[1].exp() * fused
            losses.append(weight @ objective.training_losses(odds * (2 * batch.genuine - 1)))
        return torch.stack(losses).sum()

    def held_out_losses() -> Tensor:
        """Of each fold, after recalibration."""
        fused = dev(examples.scores, examples.quality, folds.held_out)[:, -1]
        offset, slope = fit_weighted_line(fused, genuine, weights)
        losses = weights * objective.losses(sign * (offset + slope * fused))
        return group_reduce(losses, folds.held_out, len(folds.training))

    kept = descend([*trees.parameters(), correction], training_loss, held_out_losses, steps, rate)
    if kept:
        _realign(tree, dev, everything)
    return kept


def _realign(tree: Tree, dev: HeldOut, examples: Examples) -> None:
    """Each tree has drifted by itself, but the folds' threshold must suit the whole."""
    sample = examples.take(sample_per_class(examples.genuine, ALIGNING_TRIALS, 0))
    fused = torch.stack([one(sample.scores, sample.quality)[:, -1] for one in (tree, *dev.trees)])
    lines = alignment(fused[1:], fused[0], sample.genuine, sample.folds)
    for fold_tree, (offset, slope) in zip(dev.trees, lines.T, strict=True):
        last = fold_tree.steps[-1]
        old_offset, old_slope = last.alignment if len(last.alignment) else (0, 1)
        last.alignment = torch.stack([offset + slope * old_offset, slope * old_slope])


def _hard_trials(margin: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """A batch, and weights that make it stand for all the trials.

    At a low FAR, a few impostors in thousands carry the loss, and a uniform batch would miss them.
    This is priority sampling (Duffield, Lund and Thorup, 2007).
    """
    if len(margin) <= BATCH_TRIALS:
        return torch.arange(len(margin), device=margin.device), weights
    importance = weights * (torch.sigmoid(NEAR_MARGIN - margin) + FAR_TRIALS_CHANCE)
    luck = (permutation(len(margin), 0, margin.device) + 1) / len(margin)
    priorities, rows = (importance / luck).topk(BATCH_TRIALS + 1)
    chance = (importance / priorities[-1]).clamp(max=1)
    return rows[:-1], (weights / chance)[rows[:-1]]


def descend(
    parameters: Iterable[nn.Parameter],
    training_loss: Callable[[int], Tensor],
    held_out_losses: Callable[[], Tensor],
    steps: int,
    learning_rate: float,
) -> int:
    """Leave the parameters where the held-out loss was least, and return that step.

    If that loss comes in parts, one for each fold, they must clearly have fallen. The rate is per
    tensor, not per element, so that a step moves a wide layer no further than a narrow one.
    """
    tensors = [tensor for tensor in parameters if tensor.numel()]
    groups = [{"params": [t], "lr": learning_rate / t.numel() ** 0.5} for t in tensors]
    optimiser = torch.optim.Adam(groups)
    with torch.no_grad():
        first = held_out_losses().reshape(-1)
    least, least_step = first.sum(), 0
    best_step, best = 0, [tensor.detach().clone() for tensor in tensors]
    for step in range(1, steps + 1):
        with torch.enable_grad():
            training_loss(step - 1).backward(inputs=tensors)
        optimiser.step()
        optimiser.zero_grad()
        if step % CHECK_EVERY and step < steps:
            continue
        with torch.no_grad():
            losses = held_out_losses().reshape(-1)
        if losses.sum() < least:
            least, least_step = losses.sum(), step
            if clearly_better(losses, first):
                best_step, best = step, [tensor.detach().clone() for tensor in tensors]
        elif step - least_step >= PATIENCE * CHECK_EVERY:
            break
    for tensor, value in zip(tensors, best, strict=True):
        tensor.data.copy_(value)
    return best_step
