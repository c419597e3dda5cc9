"""What a source of data hands to training and evaluation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import torch

from fusion.io.cache import Cache
from fusion.matchers.base import Matcher
from fusion.training.matching import Matching
from fusion.trials import Trials
from fusion.verifier import System


@dataclass(frozen=True)
class Workspace:
    cache: Cache
    device: torch.device
    seed: int


@dataclass(frozen=True)
class Dataset:
    """The trials of each split.

    Attributes:
        gallery: Closed-set eval trials for identification, if the eval trials are chimeric.
        populations: The scores that come from each set of people, if there are several.
        absent: Scores of matchers whose modality the corpus lacks.
        folds: Cross-validate dev in this many parts, for want of an eval split.
    """

    splits: dict[str, Trials]
    notes: list[str] = field(default_factory=list)
    matching: Matching | None = None
    gallery: Trials | None = None
    populations: dict[str, list[str]] = field(default_factory=dict)
    absent: list[str] = field(default_factory=list)
    folds: int | None = None


class Source(Protocol):
    def files(self) -> list[Path]:
        """The user's files that the trials come from."""

    def for_training(
        self, matchers: Mapping[str, Matcher], workspace: Workspace, splits: Sequence[str]
    ) -> Dataset: ...

    def for_evaluation(self, system: System | None, workspace: Workspace) -> Dataset: ...
