"""The table of trials that matchers write and fusion reads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import polars as pl
import torch
from torch import Tensor

from fusion.errors import InputError
from fusion.tensors import sample_per_class

UNLABELLED, IMPOSTOR, GENUINE, SPOOF = -1, 0, 1, 2
IDS = ("claim", "model", "subject", "probe")
QUALITY = "quality."  # How the name of every quality measure begins.
PROBLEM = r"^(.+\.)?problem$"  # The ids that say why a probe is refused.
FIGURE_TRIALS = 50_000  # Of each class.


@dataclass(frozen=True)
class Trials:
    """Scores (trials, names), NaN where missing, with a label and optional ids for each trial.

    `ids` may hold `claim`, `subject`, `probe` and side information, all as text. Chimeric trials
    also have `<modality>.claim` and `<modality>.subject`. `accounting` counts what happened to
    the rows on their way here, and `notes` says what else the user should know. `quality` has
    measures of the samples, such as `quality.probe_seconds`, each (trials,) and NaN where unknown.
    """

    names: list[str]
    scores: Tensor
    labels: Tensor
    ids: pl.DataFrame = field(default_factory=pl.DataFrame)
    accounting: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    quality: dict[str, Tensor] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.scores.shape != (len(self.labels), len(self.names)):
            raise InputError(
                f"scores of shape {tuple(self.scores.shape)} do not fit "
                f"{len(self.labels)} labels and {len(self.names)} names"
            )

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def genuine(self) -> Tensor:
        return self.labels == GENUINE

    @property
    def labelled(self) -> Tensor:
        return self.labels.to(torch.int8) != UNLABELLED

    @property
    def chimeric_modalities(self) -> list[str]:
        return [c.removesuffix(".claim") for c in self.ids.columns if c.endswith(".claim")]

    @property
    def refused(self) -> Tensor:
        """Which trials have a probe that was given but is unusable. They must be rejected."""
        refused = torch.zeros_like(self.labels, dtype=torch.bool)
        for reasons in self.ids.select(pl.col(PROBLEM)):
            refused |= torch.from_numpy(reasons.is_not_null().to_numpy()).to(refused.device)
        return refused

    def by_name(self) -> dict[str, Tensor]:
        return dict(zip(self.names, self.scores.unbind(1), strict=True))

    def require(self, names: Sequence[str]) -> None:
        if absent := [name for name in names if name not in self.names]:
            raise InputError(
                f"there is no score named {', '.join(absent)}; the trials have "
                f"{', '.join(self.names)}"
            )

    def columns(self, names: Sequence[str]) -> Tensor:
        """The named scores, in that order."""
        self.require(names)
        if list(names) == self.names:
            return self.scores
        return self.scores[:, [self.names.index(name) for name in names]]

    def measures(self, names: Sequence[str]) -> Tensor:
        """The named measures of quality (trials, names), NaN for one that these trials lack."""
        table = self.scores.new_full((len(self), len(names)), torch.nan, dtype=torch.float64)
        for column, name in enumerate(names):
            table[:, column] = self.quality.get(name, torch.nan)
        return table

    def take(self, rows: Tensor) -> "Trials":
        """The trials that a mask or a vector of row numbers picks."""
        if rows.dtype == torch.bool:
            if rows.all():
                return self
            rows = rows.nonzero()[:, 0]
        ids = self.ids[rows.cpu().numpy()] if self.ids.width else self.ids
        return replace(self._map(lambda values: values[rows]), ids=ids)

    def to(self, device: torch.device | str) -> "Trials":
        return self._map(lambda values: values.to(device))

    def _map(self, change: Callable[[Tensor], Tensor]) -> "Trials":
        quality = {name: change(values) for name, values in self.quality.items()}
        return replace(
            self, scores=change(self.scores), labels=change(self.labels), quality=quality
        )

    @cached_property
    def figure_rows(self) -> Tensor:
        """Row numbers of enough labelled trials for a figure."""
        labelled = self.labelled.nonzero()[:, 0]
        return labelled[sample_per_class(self.genuine[labelled], FIGURE_TRIALS, 0)]

    @cached_property
    def people(self) -> Tensor | None:
        """Person numbers (trials, modalities, 2) of the claim and the subject, if there are ids.

        Where only one of the two is known, it stands for both.
        """
        pairs = []
        for prefix in [f"{modality}." for modality in self.chimeric_modalities] or [""]:
            known = [prefix + c for c in ("claim", "subject") if prefix + c in self.ids.columns]
            if not known:
                return None
            both = self.ids.select(a=pl.coalesce(known), b=pl.coalesce(known[::-1]))
            pairs.append(number_names(both["a"], both["b"]))
        return torch.stack(pairs, 1).to(self.labels.device)

    @property
    def unit(self) -> str:
        """What folds and the bootstrap treat as independent."""
        if self.people is None:
            return "rows"
        if self.chimeric_modalities:
            return "people of " + " and ".join(self.chimeric_modalities)
        known = [c + "s" for c in ("claim", "subject") if c in self.ids.columns]
        return "people" if len(known) == 2 else known[0]


def number_names(*columns: pl.Series) -> Tensor:
    """Numbers (rows, columns) for text, by alphabetical order over all the columns."""
    texts = [column.cast(pl.String).fill_null("") for column in columns]
    names = pl.Enum(pl.concat([text.unique() for text in texts]).unique().sort())
    numbers = [text.cast(names).to_physical().cast(pl.Int32) for text in texts]
    return torch.stack([torch.from_numpy(n.to_numpy(writable=True)) for n in numbers], 1)
