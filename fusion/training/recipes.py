"""Letting dev trials choose what a back end does."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from fusion.datasets.protocol import Protocol
from fusion.matchers.back_end import AUTO, CHOICES, BackEnd, Recipe
from fusion.metrics.roc import Roc
from fusion.tensors import sample_per_class

TRIALS = 10_000  # Of each class.


@torch.no_grad()
def choose_recipe(
    back_ends: Sequence[BackEnd], dev: Protocol, score: Callable[[Protocol], Tensor]
) -> Recipe:
    """Each open setting in turn gets the value of least minimum Cllr, twice over if one changes.

    `back_ends` are the matcher's and its held-out copies', which `score` uses.
    """
    rows = sample_per_class(dev.genuine, TRIALS, 0)
    sample, genuine = dev.take(rows), dev.genuine[rows]
    costs: dict[Recipe, float] = {}

    def cost(recipe: Recipe) -> float:
        if recipe not in costs:
            for back_end in back_ends:
                back_end.use(recipe)
            costs[recipe] = Roc(score(sample)[:, 0], genuine).min_cllr()
        return costs[recipe]

    best = back_ends[0].usual_recipe()
    open_settings = [name for name, given in back_ends[0].settings().items() if given == AUTO]
    for name in 2 * open_settings[::-1]:
        best = min([best, *(best._replace(**{name: value}) for value in CHOICES[name])], key=cost)
    return best
