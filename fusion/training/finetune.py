"""Gradient descent on the hinge loss, stopped early on held-out people."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

from fusion.solvers.newton import balancing_weights

CHECK_EVERY = 5
PATIENCE = 4  # Checks.
#: The margin of the hinge, as a log-likelihood ratio.
MARGIN = 2.0


def hinge_loss(llr: Tensor, genuine: Tensor) -> Tensor:
    """The mean over the scored trials, in which each class counts half."""
    scored = ~llr.isnan()
    llr, genuine = llr[scored], genuine[scored]
    return (
        balancing_weights(genuine) * (1 - torch.where(genuine, llr, -llr) / MARGIN).relu()
    ).mean()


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
    groups = [{"params": [own], "lr": learning_rate / own.numel() ** 0.5} for own in tensors]
    optimiser = torch.optim.Adam(groups)
    least, best_step, best = torch.inf, 0, []
    for step in range(steps + 1):
        if step % CHECK_EVERY == 0 or step == steps:
            with torch.no_grad():
                loss = float(held_out_loss())
            if loss < least or not step:
                least, best_step, best = loss, step, [own.detach().clone() for own in tensors]
            if step == steps or step - best_step >= PATIENCE * CHECK_EVERY:
                break
        with torch.enable_grad():
            training_loss(step).backward(inputs=tensors)
        optimiser.step()
        optimiser.zero_grad()
    for tensor, value in zip(tensors, best, strict=True):
        tensor.data.copy_(value)
    return best_step
