"""What a program is told of a trial."""

import math
from dataclasses import dataclass
from itertools import permutations

import numpy as np
import torch
from torch import Tensor

from fusion.model.network import FusionNetwork

ORDERS = 24  # All that four matchers have.


@dataclass(frozen=True)
class Verdict:
    """A trial is accepted if `llr`, the natural-log likelihood ratio, reaches its `threshold`.

    The ratio and any of the `scores` are NaN if missing. `problems` has the reason for each
    modality that was refused, and `contributions` each matcher's share of the ratio.
    """

    llr: float
    accept: bool
    scores: dict[str, float]
    problems: dict[str, str]
    threshold: float
    contributions: dict[str, float]


def contributions(
    network: FusionNetwork, scores: Tensor, quality: Tensor
) -> list[dict[str, float]]:
    """Shapley's values: the mean of what each matcher adds, over the orders in which they come."""
    leaders = list(dict.fromkeys(network.leaders))
    turns = _turns(len(leaders))
    # (orders, matchers that have come, inputs): the inputs of those that are still to come.
    turn_of_input = turns[:, None, [leaders.index(leader) for leader in network.leaders]]
    withheld = torch.from_numpy(turn_of_input > np.arange(len(leaders))[:, None])
    tried = scores[:, None, None].masked_fill(withheld.to(scores.device), torch.nan)
    ratios = network(tried.flatten(0, 2), quality.repeat_interleave(turns.size, 0))
    ratios = ratios.nan_to_num().view(len(scores), *turns.shape).cpu().numpy()
    added_in_turn = np.diff(ratios, prepend=0)
    shares = np.take_along_axis(added_in_turn, turns[None], 2).mean(1)
    names = [network.tree.inputs[leader].split(".")[0] for leader in leaders]
    return [dict(zip(names, row, strict=True)) for row in shares.tolist()]


def _turns(matchers: int) -> np.ndarray:
    """When each matcher comes (orders, matchers): in every order, or else in random ones."""
    if math.factorial(matchers) <= ORDERS:
        return np.array(list(permutations(range(matchers))))
    return np.random.default_rng(0).random((ORDERS, matchers)).argsort(1)
