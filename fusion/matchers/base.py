from collections.abc import Mapping, Sequence
from dataclasses import astuple
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor

from fusion.frontends.base import FrontEnd, Measures, Problem, Wants
from fusion.frontends.takes import best_takes
from fusion.registry import RegisteredModule
from fusion.tensors import moved


class Matcher(RegisteredModule):
    """Compares samples of one modality.

    Features are one tensor (items, values) per sample: frames, words, or a single row. A sample
    that yields nothing has no rows; the caller leaves it out and reports its scores as missing.
    """

    modality: str
    wants = Wants()
    #: The settings and the weights that `extract` reads, which key its cache. None is all of them.
    feature_settings: ClassVar[tuple[str, ...] | None] = None
    feature_weights: ClassVar[tuple[str, ...] | None] = None
    #: With fewer background subjects than this, `fit` gets dev people too.
    enough_subjects: ClassVar[int] = 1
    #: And with fewer than this in all, it cannot be fitted.
    least_subjects: ClassVar[int] = 1

    def columns(self, name: str) -> list[str]:
        """The names of the scores, for a matcher configured as `name`."""
        return [name]

    def extract(self, samples: Any) -> list[Tensor]:
        """Features of a `Speech` batch, or of a list of images or vectors."""
        raise NotImplementedError

    def encoder_state(self) -> list[Any]:
        """All that `extract` depends on, besides its code and its samples."""
        names = self.settings() if self.feature_settings is None else self.feature_settings
        prefixes = "" if self.feature_weights is None else self.feature_weights
        weights = {name: t for name, t in self.state_dict().items() if name.startswith(prefixes)}
        return [astuple(self.wants), [getattr(self, name) for name in names], weights]

    def check(self, features: Tensor) -> None:
        """Raise an `InputError` if one sample's features do not fit what was learned."""

    def problem(self, features: Tensor) -> Problem | None:
        """Whether a sample is too unlike the training samples for its score to mean anything."""
        return None

    def fit(self, features: Sequence[Tensor], subjects: Sequence[int]) -> Self:
        """Learn from training samples. `features` may read each item from disk on access."""
        return self

    def refit(self, features: Sequence[Tensor], subjects: Sequence[int]) -> Self:
        """Called with `fit`'s samples when gradients have moved the parameters. Learn again
        whatever was derived from them."""
        return self

    def fit_cohort(self, features: Sequence[Tensor], subjects: Sequence[int]) -> Self:
        """Called after either with the same samples, if none of their subjects is ever tested."""
        return self

    def enrol(self, features: Sequence[Tensor]) -> Tensor:
        """One person's template, from at least one sample."""
        raise NotImplementedError

    def forward(self, probes: Sequence[Tensor], templates: Sequence[Tensor]) -> Tensor:
        """Scores (probes, templates, columns), higher for a better match."""
        raise NotImplementedError

    def gallery(self, templates: Sequence[Tensor]) -> Any:
        """What `search` needs of these templates, worked out once for any number of probes."""
        return templates

    def search(self, probes: Sequence[Tensor], gallery: Any) -> Tensor:
        return self(probes, gallery)


class SearchingMatcher(Matcher):
    """One that defines `search`, by default on the templates stacked, and not `forward`."""

    def gallery(self, templates: Sequence[Tensor]) -> Any:
        return torch.stack(list(templates))

    def forward(self, probes: Sequence[Tensor], templates: Sequence[Tensor]) -> Tensor:
        return self.search(probes, self.gallery(templates))


class Extracted(NamedTuple):
    """For each sample, each matcher's features or the front end's problem, and any measures."""

    features: dict[str, list[Tensor | Problem]]
    measures: list[Measures]


@torch.no_grad()
def extract(
    front_end: FrontEnd,
    matchers: Mapping[str, Matcher],
    decoded: Sequence[Any],
    device: torch.device | None = None,
) -> Extracted:
    """All that is kept of samples of one modality. With `device`, they move there once cleaned."""
    cleaned = best_takes(front_end, decoded)
    measures = [{} if isinstance(s, Problem) else front_end.measure(s) for s in cleaned]
    if not (usable := [sample for sample in cleaned if not isinstance(sample, Problem)]):
        return Extracted(dict.fromkeys(matchers, cleaned), measures)
    usable = [moved(sample, device) for sample in usable] if device else usable
    batches = {
        wants: front_end.batch(usable, wants) for wants in {m.wants for m in matchers.values()}
    }
    found = {}
    for name, matcher in matchers.items():
        features = iter(matcher.extract(batches[matcher.wants]))
        found[name] = [s if isinstance(s, Problem) else next(features) for s in cleaned]
    return Extracted(found, measures)


def problem_with(features: Tensor | Problem, name: str, matcher: Matcher) -> Problem | None:
    if isinstance(features, Problem):
        return features
    if not len(features):
        return Problem(f"there is nothing in it for the {name} matcher")
    return matcher.problem(features)


def by_subject(subjects: Sequence[int]) -> list[list[int]]:
    """The positions of each subject's samples."""
    positions: dict[int, list[int]] = {}
    for position, subject in enumerate(subjects):
        positions.setdefault(subject, []).append(position)
    return list(positions.values())


def spread_sample(items: list[Any], limit: int) -> list[Any]:
    """At most `limit` items, evenly spaced."""
    count = min(len(items), limit)
    return [items[i * len(items) // count] for i in range(count)]


def split_by_owner(rows: Tensor, owners: Tensor, count: int) -> list[Tensor]:
    """Rows sorted by owner, as one tensor for each of `count` owners."""
    return list(rows.split(torch.bincount(owners, minlength=count).tolist()))
