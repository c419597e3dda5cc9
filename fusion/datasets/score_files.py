"""Trials from other systems' score files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from fusion.errors import InputError, blaming, require_count
from fusion.io.scores.reader import read_trials
from fusion.io.scores.reading import as_list, as_path
from fusion.metrics.roc import require_both_classes
from fusion.splits import DEV, EVAL, halve
from fusion.trials import Trials

NO_LABELS = (
    "its trials have no labels; name their column label, give data.key=FILE, or give a file for "
    "each class, as {genuine:FILE,impostor:FILE}"
)


@dataclass(frozen=True)
class ScoreFiles:
    """`dev` and `eval` are files as `read_trials` takes them. `key` may be {dev: A, eval: B}."""

    dev: Any = None
    eval: Any = None
    key: Any = None
    format: Any = "auto"
    key_format: str | Sequence[str] = "auto"
    columns: Sequence[str] | None = None
    missing: Any = None
    folds: int | None = None

    def __post_init__(self) -> None:
        if isinstance(self.key, Mapping) and set(self.key) - {DEV, EVAL}:
            raise InputError("data.key must be a file, a list of files, or {dev:FILE,eval:FILE}")
        if self.folds is not None:
            require_count("data", least=2, folds=self.folds)
            if self.eval is not None:
                raise InputError("data.folds cross-validates data.dev; give it or data.eval")

    def files(self) -> list[Path]:
        return _paths([self.dev, self.eval, self.key])

    def for_training(self, splits: Sequence[str], seed: int) -> dict[str, Trials]:
        if self.dev is None:
            raise InputError("give the scores to train on as data.dev=FILE")
        found = {DEV: self._labelled_dev()}
        if self.eval is None and not self.folds:
            with blaming(self._place(DEV)):
                found[DEV], found[EVAL] = halve(found[DEV], seed)
        elif self.eval is not None and EVAL in splits:
            found[EVAL] = self._read(EVAL, found[DEV].names)
        return found

    def for_evaluation(self, inputs: Sequence[str], seed: int) -> dict[str, Trials]:
        """For a model of these `inputs` that was trained with `seed`, or with none for no model."""
        if self.eval is None and self.dev is not None and inputs and not self.folds:
            with blaming(self._place(DEV)):
                return {EVAL: halve(self._labelled_dev(inputs), seed)[1]}
        if self.eval is None:
            raise InputError("give the scores to evaluate as data.eval=FILE")
        found = {} if inputs or self.dev is None else {DEV: self._labelled_dev()}
        found[EVAL] = self._read(EVAL, inputs)
        if not inputs and not found[EVAL].labelled.any():
            raise InputError(f"{self._place(EVAL)}: {NO_LABELS}. With model=RUN they need none")
        return found

    def _place(self, split: str) -> str:
        return ", ".join(map(str, _paths(getattr(self, split))))

    def _read(self, split: str, needed: Sequence[str] = ()) -> Trials:
        key = self.key.get(split) if isinstance(self.key, Mapping) else self.key
        options = self.format, self.columns, self.missing, self.key_format
        trials = read_trials(getattr(self, split), key, *options, needed)
        with blaming(self._place(split)):
            trials.require(needed)
            if split == DEV or (not needed and trials.labelled.any()):
                genuine = int(trials.genuine.sum())
                if not (labelled := int(trials.labelled.sum())):
                    raise InputError(NO_LABELS)
                require_both_classes(genuine, labelled - genuine)
        return trials

    def _labelled_dev(self, needed: Sequence[str] = ()) -> Trials:
        trials = self._read(DEV, needed)
        for name, missing in zip(trials.names, trials.scores.isnan().all(0).tolist(), strict=True):
            if missing and not needed:
                remedy = "choose scores with data.columns"
                raise InputError(f"{self._place(DEV)}: {name} is empty; {remedy}")
        unlabelled = {"left out: no label": int((~trials.labelled).sum())}
        return replace(trials.take(trials.labelled), accounting=trials.accounting | unlabelled)


def _paths(files: Any) -> list[Path]:
    if isinstance(files, Mapping | list):
        items = files.values() if isinstance(files, Mapping) else files
        return [path for item in items for path in _paths(item)]
    return [as_path(path) for path in as_list(files)]


def overlap_notes(splits: Mapping[str, Trials]) -> list[str]:
    if len(splits) < 2:
        return []
    people = [
        {name for column in t.ids.select(pl.col("^(claim|subject)$")) for name in column.unique()}
        for t in splits.values()
    ]
    if not (shared := (people[0] & people[1]) - {None}):
        return []
    return [f"{len(shared):,} people are in both dev and eval, so eval figures may be optimistic."]
