"""Joining score files and keys by trial, never by position."""

from collections import Counter
from collections.abc import Sequence

import polars as pl

from fusion.errors import InputError
from fusion.io.scores.file import ScoreFile

TRIAL_IDS = ("claim", "model", "subject", "probe", "side", "session")


def trial_ids(files: Sequence[ScoreFile]) -> list[str]:
    """The id columns that all the files have."""
    ids = [name for name in TRIAL_IDS if all(name in file.frame for file in files)]
    if "probe" not in ids and not {"claim", "subject"} <= set(ids):
        lacking = next(file for file in files if "probe" not in file.frame)
        raise InputError(
            f"{lacking.source}: it has no probe ids, so its trials cannot be matched with those of "
            "another file; put the scores in one table, or add claim and probe columns"
        )
    return ids


def count_duplicates(frame: pl.DataFrame) -> int:
    if "probe" not in frame:
        return 0
    ids = [name for name in TRIAL_IDS if name in frame]
    return len(frame) - frame.select(ids).hash_rows().n_unique()


def join_systems(files: Sequence[ScoreFile], accounting: Counter[str]) -> pl.DataFrame:
    """Every trial of any file, in the order of first appearance."""
    ids = trial_ids(files)
    joined, *others = frames = [_without_repeats(file, ids, accounting) for file in files]
    for file, frame in zip(files[1:], others, strict=True):
        before = len(joined)
        joined = _merge(joined, frame, ids, file.source, keep_unmatched=True)
        if len(joined) == before + len(frame):
            raise InputError(
                f"{file.source}: it has no trial in common with {files[0].source}; its first is "
                f"{_describe(frame, ids)}"
            )
    everywhere = frames[0].select(ids)
    for frame in others:
        everywhere = everywhere.join(frame, on=ids, how="semi", nulls_equal=True)
    accounting["unmatched between files"] += len(joined) - len(everywhere)
    return joined


def join_key(file: ScoreFile, key: ScoreFile, accounting: Counter[str]) -> pl.DataFrame:
    """The file's trials with the key's labels. Those that the key lacks stay unlabelled."""
    ids = trial_ids([file, key])
    labels = _without_repeats(key, ids, Counter())
    unmatched = len(file.frame.join(labels, on=ids, how="anti", nulls_equal=True))
    if unmatched == len(file.frame):
        raise InputError(
            f"{key.source}: it has none of the trials of {file.source}, such as "
            f"{_describe(file.frame, ids)}"
        )
    accounting["unmatched: not in the key"] += unmatched
    unscored = labels.join(file.frame, on=ids, how="anti", nulls_equal=True)
    accounting["unmatched: only in the key"] += len(unscored)
    return _merge(file.frame, labels, ids, key.source, keep_unmatched=False)


def _without_repeats(file: ScoreFile, ids: list[str], accounting: Counter[str]) -> pl.DataFrame:
    if file.frame.select(ids).hash_rows().n_unique() == len(file.frame):
        return file.frame
    frame = file.frame.unique(maintain_order=True)
    accounting["duplicated"] += len(file.frame) - len(frame)
    if len(conflicts := frame.filter(frame.select(ids).is_duplicated())):
        raise InputError(
            f"{file.source}: the trial {_describe(conflicts, ids)} occurs twice with different "
            "values, so it cannot be matched with another file; give each probe its own id"
        )
    return frame


def _merge(
    left: pl.DataFrame, right: pl.DataFrame, ids: list[str], source: str, keep_unmatched: bool
) -> pl.DataFrame:
    shared = [name for name in right.columns if name in left and name not in ids]
    joined = left.join(
        right,
        on=ids,
        how="full" if keep_unmatched else "left",
        coalesce=True,
        nulls_equal=True,
        maintain_order="left_right",
        suffix="\0",
    )
    for name in {"label", "subject"} & set(shared):
        if len(differing := joined.filter(pl.col(name) != pl.col(name + "\0"))):
            trial = _describe(differing, ids)
            raise InputError(f"{source}: the trial {trial} has another {name} elsewhere")
    merged = joined.with_columns(pl.coalesce(name, name + "\0") for name in shared)
    return merged.drop(name + "\0" for name in shared)


def _describe(frame: pl.DataFrame, ids: list[str]) -> str:
    return "(" + ", ".join(f"{name} {frame[name][0]}" for name in ids) + ")"
