"""Joining score files and keys by trial, never by position."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from fusion.errors import InputError
from fusion.io.scores.cells import NOT_GENUINE, loosely
from fusion.io.scores.file import ScoreFile
from fusion.trials import GENUINE, SPOOF

TRIAL_IDS = ("claim", "model", "subject", "probe", "side", "session")
KEY_ROW = "\0key row"
#: Tools name one sample with or without its suffix and its folders, and Kaldi with hyphens.
SPELLINGS = {
    r"(?i)\.(wav|flac|m4a|mp3|mp4|sph|jpe?g|png)$": "",
    r"[/\\]": "-",
    r"^.*-(id\d+-.{11}-\d+)$": "$1",
}
LFW_FILE = r"(?i)^.*[/\\]([^/\\]+_\d{4})(\.jpe?g|\.png)?$"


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
        joined = _merge(joined, frame, ids, file, keep_unmatched=True)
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


def in_order_of(key: ScoreFile, file: ScoreFile) -> pl.DataFrame:
    """Scores with no ids are those of the key's trials, as LFW's and IJB's tools write them."""
    if len(file.frame) != len(key.frame):
        raise InputError(
            f"{file.source}: its {len(file.frame):,} scores have no ids, so they cannot be matched "
            f"with the {len(key.frame):,} trials of {key.source}"
        )
    return key.frame.select(name for name in TRIAL_IDS if name in key.frame).hstack(file.frame)


def spelled_as(key: ScoreFile, file: ScoreFile) -> pl.DataFrame:
    """The file's trials, with the key's spelling of ids that the key only has spelt otherwise."""
    frame = file.frame
    for name in {"claim", "probe"} & set(frame.columns) & set(key.frame.columns):
        ours = frame[name].filter(~frame[name].is_in(key.frame[name].implode())).unique()
        theirs = key.frame[name].drop_nulls().unique() if len(ours) else ours
        known = dict(zip(_bare(theirs), theirs, strict=True))
        if known and len(known) == len(theirs):
            spelt = [known.get(bare, own) for bare, own in zip(_bare(ours), ours, strict=True)]
            frame = frame.with_columns(pl.col(name).replace(ours, spelt))
    return frame


def _bare(ids: pl.Series) -> pl.Series:
    named_twice = ids.str.contains(r"[A-Z][^/\\]*[/\\][A-Z][^/\\]*_\d{4}\b").all()
    ids = ids.str.replace(LFW_FILE, "$1") if named_twice else ids
    for pattern, replacement in SPELLINGS.items():
        ids = ids.str.replace_all(pattern, replacement)
    return loosely(ids)


def join_key(file: ScoreFile, key: ScoreFile, accounting: Counter[str]) -> pl.DataFrame:
    """The file's trials with the key's labels. Those that the key lacks stay unlabelled."""
    ids = trial_ids([file, key])

    def joined_with(trials: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        labels = _without_repeats(replace(key, frame=trials), ids, Counter())
        numbered = labels.with_row_index(KEY_ROW)
        return labels, _merge(file.frame, numbered, ids, key, keep_unmatched=False)

    labels, joined = joined_with(key.frame)
    if joined[KEY_ROW].has_nulls():  # The key may itself spell an id in two ways.
        labels, joined = joined_with(spelled_as(file, key))
    matched = joined.drop_in_place(KEY_ROW).drop_nulls()
    if not len(matched):
        raise InputError(
            f"{key.source}: it has none of the trials of {file.source}, such as "
            f"{_describe(file.frame, ids)}; its first is {_describe(labels, ids)}"
        )
    accounting["unmatched: not in the key"] += len(joined) - len(matched)
    accounting["unmatched: only in the key"] += len(labels) - matched.n_unique()
    return joined


def _without_repeats(file: ScoreFile, ids: list[str], accounting: Counter[str]) -> pl.DataFrame:
    if file.frame.select(ids).hash_rows().n_unique() == len(file.frame):
        return file.frame
    frame = file.frame.unique(pl.exclude(file.side), keep="first", maintain_order=True)
    accounting["duplicated"] += len(file.frame) - len(frame)
    if len(conflicts := frame.filter(frame.select(ids).is_duplicated())):
        raise InputError(
            f"{file.source}: the trial {_describe(conflicts, ids)} occurs twice with different "
            "values, so it cannot be matched with another file; give each probe its own id"
        )
    return frame


def _merge(
    left: pl.DataFrame, right: pl.DataFrame, ids: list[str], file: ScoreFile, keep_unmatched: bool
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
    for name in shared:
        ours, theirs = pl.col(name), pl.col(name + "\0")
        differ = (ours == GENUINE) != (theirs == GENUINE) if name == "label" else ours != theirs
        if len(differing := joined.filter(differ)) and name in ("label", "subject"):
            trial = _describe(differing, ids)
            raise InputError(f"{file.source}: the trial {trial} has another {name} elsewhere")
        if name == "label":  # They agree, but one may tell spoofs from other people.
            finer = pl.when((ours == NOT_GENUINE) | (theirs == SPOOF)).then(theirs)
            joined = joined.with_columns(label=pl.coalesce(finer, ours, theirs))
        elif len(differing) and name in file.side:
            joined = joined.with_columns(theirs.alias(f"{name}.{file.system}"))
        else:
            joined = joined.with_columns(pl.coalesce(ours, theirs))
    return joined.drop(name + "\0" for name in shared)


def _describe(frame: pl.DataFrame, ids: list[str]) -> str:
    return "(" + ", ".join(f"{name} {frame[name][0]}" for name in ids) + ")"
