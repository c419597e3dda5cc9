"""Setting a file's scores apart from its other numbers, and saying what was taken as what."""

import re
import shlex
from collections import Counter

import polars as pl

from fusion.errors import InputError
from fusion.io.scores.columns import DOUBTFUL, GIVES_AWAY, gives_label_away, why_no_score
from fusion.io.scores.file import ScoreFile
from fusion.io.scores.headers import has_role
from fusion.io.scores.join import join_key
from fusion.io.scores.labels import final_labels, with_people
from fusion.io.scores.reading import Reading
from fusion.trials import GENUINE

SAMPLE_TRIALS = 20_000


def sort_columns(file: ScoreFile, key: ScoreFile | None, reading: Reading) -> None:
    """Turn the numbers that are no scores into side columns, or ask where they could be either."""
    candidates = [name for name in file.scores if name not in reading.needed]
    sample = _sample(join_key(file, key, Counter()) if key and len(file.scores) > 1 else file.frame)
    genuine = sample["label"] == GENUINE
    people = with_people(sample).select(pl.col("^(claim|subject)$"))
    for name in candidates:
        if gives_label_away(sample[name], genuine):
            file.reasons[name] = GIVES_AWAY
            if reading.chosen(name) or len(file.scores) == 1:
                raise InputError(f"{name} gives the label away, so it is no score")
        elif not reading.chosen(name):
            alone = len(file.scores) == 1
            file.reasons[name] = why_no_score(name, sample[name], genuine, people, alone)
    doubtful = [name for name in candidates if file.reasons.get(name) == DOUBTFUL]
    if doubtful and not reading.columns and not reading.needed:
        raise InputError(_question(file, doubtful, reading.system))
    side = [name for name in candidates if file.reasons.get(name)]
    file.frame = file.frame.with_columns(_as_written(file.frame[name]) for name in side)


def _sample(frame: pl.DataFrame) -> pl.DataFrame:
    """With final labels, in the file's order, and with enough of a rare class."""
    if len(frame) > SAMPLE_TRIALS:
        genuine = frame.with_columns(label=_seems_genuine(frame).fill_null(False))["label"]
        rows = [side.arg_true() for side in (genuine, ~genuine)]
        frame = frame[
            pl.concat(r.gather_every(1 + 2 * len(r) // SAMPLE_TRIALS) for r in rows).sort()
        ]
    return frame.with_columns(label=final_labels(frame)[0])


def _seems_genuine(frame: pl.DataFrame) -> pl.Expr:
    if "label" in frame:
        return pl.col("label") == GENUINE
    has_ids = "claim" in frame and "subject" in frame
    return pl.col("claim") == pl.col("subject") if has_ids else pl.lit(False)


def _as_written(numbers: pl.Series) -> pl.Series:
    return numbers.cast(pl.String).str.strip_suffix(".0")


def _question(file: ScoreFile, doubtful: list[str], system: str) -> str:
    question = f"{', '.join(doubtful)} could be a score or side information; name the scores"
    if system:
        return f"{question} of all the files in data.columns, as in [{system}.{doubtful[0]},…]"
    sure = [name for name in file.scores if not file.reasons.get(name)] or doubtful
    setting = f"data.columns=[{','.join(map(_for_hydra, sure))}]"
    return f"{question}, as in {shlex.quote(setting)}"


def _for_hydra(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z][\w.-]*", name, re.ASCII) else repr(name)


def account_of(file: ScoreFile) -> str:
    """Which column was taken as what."""
    roles = [name for name in file.frame.columns if has_role(name)]
    given = {name: file.names.get(name, name) for name in roles}
    side = [name for name, reason in file.reasons.items() if reason]
    kinds = {
        "scores": file.scores,
        "quality": file.quality,
        "ids and labels": [n if given[n].lower() == n else f"{given[n]} as {n}" for n in roles],
        "not fused": [f"{name} ({file.reasons[name]})" for name in side],
    }
    parts = "; ".join(f"{kind}: {', '.join(names)}" for kind, names in kinds.items() if names)
    source = f"{file.source} ({file.format})" if file.format else file.source
    return f"{source} has {parts}."
