"""From any system's vectors to scores: centring, whitening within people, and adaptive S-norm."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from fusion.errors import InputError, require_choice, require_count, require_positive
from fusion.matchers import scoring
from fusion.matchers.base import spread_sample
from fusion.registry import RegisteredModule, empty_buffer, empty_parameter
from fusion.tensors import as_tensor, block_rows, group_reduce

AUTO = "auto"
#: From this many people on, the cohort is their means. With fewer, it is their vectors.
COHORT_PEOPLE, MAX_COHORT_VECTORS, MIN_COHORT = 300, 2000, 20
COHORT_ROWS = 512  # Fewer at a time would not make up for reading the cohort.
DENSE_SHARE = 0.1  # With more of all possible pairs listed, it is quicker to score them all.


class Recipe(NamedTuple):
    """`whiten` is from 0 (not at all) to nearly 1. A `top` of 0 means no S-norm."""

    centre: bool
    whiten: float
    top: int


CHOICES: dict[str, tuple] = {
    "centre": (False, True),
    "whiten": (0, 0.05, 0.2, 0.5, 0.8),
    "top": (0, 100, 300),
}
USUAL = Recipe(centre=True, whiten=0, top=300)  # WeSpeaker's, for want of dev trials.


class BackEnd(RegisteredModule, name="back_end"):
    """Until it is fitted, it gives the plain cosine.

    Each setting is as in `Recipe`, or `auto` to let dev trials choose.

    Attributes:
        recipe_: What is in use.
    """

    recipe_: Sequence[Any] = Recipe(False, 0, 0)

    def __init__(self, centre: Any = AUTO, whiten: Any = AUTO, top: Any = AUTO) -> None:
        super().__init__()
        require_choice("back_end", "centre", centre, (AUTO, True, False))
        if whiten not in (AUTO, 0):
            require_positive("back_end", most=0.999, whiten=whiten)
        if top not in (AUTO, 0):
            require_count("back_end", least=2, top=top)
        self.centre, self.whiten, self.top = centre, whiten, top
        self.mean, self.nuisance = empty_parameter(), empty_parameter()
        self.training_mean, self.axes, self.variances, self.cohort = (
            empty_buffer() for _ in range(4)
        )

    @torch.no_grad()
    def fit(self, vectors: Any, subjects: Sequence[Any]) -> Self:
        """Learn from vectors (samples, values) of people who will not be tested."""
        vectors, numbers = _checked(vectors), dict[Any, int]()
        people = [numbers.setdefault(subject, len(numbers)) for subject in _listed(subjects)]
        if len(people) != len(vectors):
            raise InputError(f"{len(vectors)} vectors have {len(people)} subjects")
        self.training_mean = vectors.mean(0)
        power, axes = scoring.principal_axes(scoring.within_class(vectors, people))
        self.axes = axes.to(vectors)
        self.variances = (power * vectors.shape[1] / power.sum().clamp(min=1e-30)).to(vectors)
        if len(numbers) >= COHORT_PEOPLE:
            owners = torch.tensor(people, device=vectors.device)
            self.cohort = group_reduce(vectors, owners, len(numbers), "mean")
        else:
            self.cohort = vectors[spread_sample(list(range(len(vectors))), MAX_COHORT_VECTORS)]
        return self.use(self.usual_recipe())

    def usual_recipe(self) -> Recipe:
        return USUAL._replace(**{n: given for n, given in self.settings().items() if given != AUTO})

    @torch.no_grad()
    def use(self, recipe: Recipe) -> Self:
        top = min(recipe.top, len(self.cohort)) if len(self.cohort) >= MIN_COHORT else 0
        self.recipe_ = recipe._replace(top=top)
        lost = 1 - scoring.whitening_gains(self.variances, 1 - recipe.whiten)
        self.mean = nn.Parameter(self.training_mean * recipe.centre)
        self.nuisance = nn.Parameter((lost.sqrt()[:, None] * self.axes)[lost > 0])
        return self

    def description(self) -> str:
        centre, whiten, top = self.recipe_
        steps = ["centring"] * centre + [f"whitening at {whiten:g}"] * bool(whiten)
        steps += [f"S-norm by the top {top} of {len(self.cohort):,}"] * bool(top)
        return ", ".join(steps) or "the plain cosine"

    def project(self, vectors: Tensor) -> Tensor:
        """Centred, whitened and of unit length."""
        vectors = (
            vectors.to(self.mean) - self.mean if len(self.mean) else vectors.to(self.mean.device)
        )
        return normalize(scoring.damped(vectors, self.nuisance) if len(self.nuisance) else vectors)

    def with_spread(self, units: Tensor) -> Tensor:
        """Rows (n, values + 2) that end with the mean and deviation of their cohort scores."""
        if not (top := self.recipe_[2]):
            return pad(pad(units, (0, 1)), (0, 1), value=1.0)
        cohort = self.project(self.cohort).T
        blocks = units.split(max(COHORT_ROWS, block_rows(len(self.cohort), units)))
        spreads = [torch.stack(scoring.adaptive_spread(b @ cohort, top), 1) for b in blocks]
        return torch.cat([units, torch.cat(spreads)], 1)

    def compare(self, probes: Tensor, templates: Tensor, pairs: Tensor | None = None) -> Tensor:
        """Scores of rows from `with_spread`: (probes, templates), or one for each of `pairs`."""
        if probes.shape[1] != templates.shape[1]:
            raise InputError("the probe's vector and the template's differ in length")
        if pairs is None:
            by_probe = scoring.Spread(*probes[:, -2:].T[..., None])
            by_template = scoring.Spread(*templates[:, -2:].T)
            return scoring.s_normalised(probes[:, :-2] @ templates[:, :-2].T, by_probe, by_template)
        (rows, row), (columns, column) = (side.unique(return_inverse=True) for side in pairs.T)
        if len(pairs) > DENSE_SHARE * len(rows) * len(columns):
            return self.compare(probes[rows], templates[columns])[row, column]
        scores = []
        for block in pairs.split(block_rows(probes.shape[1], probes)):
            a, b = probes.index_select(0, block[:, 0]), templates.index_select(0, block[:, 1])
            spreads = (scoring.Spread(*side[:, -2:].T) for side in (a, b))
            scores.append(scoring.s_normalised(torch.linalg.vecdot(a[:, :-2], b[:, :-2]), *spreads))
        return torch.cat(scores)

    def forward(self, vectors: Any, pairs: Any = None) -> Tensor:
        """The score of each of `pairs` (trials, 2) of row numbers, or of all against all."""
        rows = self.with_spread(self.project(_checked(vectors)))
        return self.compare(
            rows, rows, pairs if pairs is None else as_tensor(pairs).to(rows.device)
        )


def _checked(vectors: Any) -> Tensor:
    vectors = as_tensor(vectors)
    if vectors.dim() != 2 or not vectors.is_floating_point() or not vectors.sum().isfinite():
        raise InputError("vectors must be finite floats of shape (samples, values)")
    return vectors


def _listed(subjects: Any) -> list[Any]:
    return subjects.tolist() if hasattr(subjects, "tolist") else list(subjects)
