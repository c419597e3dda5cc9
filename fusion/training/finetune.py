"""Gradient descent on the hinge loss, stopped early on held-out people."""

from typing import Any
from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

from fusion.model.tree import Tree
from fusion.solvers.calibration import fit_line
from fusion.solvers.newton import balancing_weights
from fusion.splits import Folds
from fusion.tensors import sample_per_class
from fusion.training.calibration import HeldOut

CHECK_EVERY = 5
PATIENCE = 4  # Checks.
#: The margin of the hinge, as a log-likelihood ratio.
MARGIN = 2.0
BATCH_TRIALS = 2000  # Of each class.


def hinge_loss(llr: Tensor, genuine: Tensor) -> Tensor:
    """The mean over the scored trials, in which each class counts half."""
    scored = ~llr.isnan()
    llr, genuine = llr[scored], genuine[scored]
    margins = torch.where(genuine, llr, -llr) / MARGIN
    return (balancing_weights(genuine) * (1 - margins).relu()).mean()


def finetune_trees(
    tree: Tree, dev: HeldOut, examples: Any, steps: int, rate: float
) -> int:
    """All the trees move in step, and stop together where the folds' held-out loss is least."""
    if not steps:
        return 0
    fused = dev(scores, folds.held_out)[:, -1]
    offset, slope = fit_line(fused[~fused.isnan()], genuine[~fused.isnan()])
    trees = nn.ModuleList([tree, *dev.trees])
    training = [mask.nonzero()[:, 0] for mask in (torch.ones_like(genuine), *folds.training)]

    def training_loss(step: int) -> Tensor:
        losses = []
        for tree, rows in zip(trees, training, strict=True):
            batch = rows[sample_per_class(genuine[rows], BATCH_TRIALS, step)]
            losses.append(hinge_loss(offset + slope * tree(scores[batch])[:, -1], genuine[batch]))
        return torch.stack(losses).sum()

    def held_out_loss() -> Tensor:
        return hinge_loss(offset + slope * dev(scores, folds.held_out)[:, -1], genuine)

    return descend(trees.parameters(), training_loss, held_out_loss, steps, rate)


def descend(
    parameters: Iterable[nn.Parameter],
    training_loss: Callable[[int], Tensor],
    held_out_loss: Callable[[], Tensor],
    steps: int,
    learning_rate: float,
) -> int:
    """Leave the parameters where the held-out loss was least, and return that step.

    The rate is per tensor, not per element, so that a step moves a wide layer no further than a
    narrow one.
    """
    tensors = [tensor for tensor in parameters if tensor.numel()]
    groups = [{"params": [t], "lr": learning_rate / t.numel() ** 0.5} for t in tensors]
    optimiser = torch.optim.Adam(groups)
    least, best_step, best = torch.inf, 0, []
    for step in range(steps + 1):
        if step % CHECK_EVERY == 0 or step == steps:
            with torch.no_grad():
                loss = float(held_out_loss())
            if loss < least or not step:
                least, best_step, best = loss, step, [t.detach().clone() for t in tensors]
            if step == steps or step - best_step >= PATIENCE * CHECK_EVERY:
                break
        with torch.enable_grad():
            training_loss(step).backward(inputs=tensors)
        optimiser.step()
        optimiser.zero_grad()
    for tensor, value in zip(tensors, best, strict=True):
        tensor.data.copy_(value)
    return best_step
