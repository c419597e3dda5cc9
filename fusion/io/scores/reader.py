"""From the files that a user names to a table of trials."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch

from fusion.errors import InputError, require_choice
from fusion.io.scores.cells import LABELS
from fusion.io.scores.file import Reading, ScoreFile, read_class, read_key, read_scores
from fusion.io.scores.join import count_duplicates, join_key, join_systems
from fusion.io.scores.layouts import FORMATS, SCORE
from fusion.trials import GENUINE, IMPOSTOR, UNLABELLED, Trials

CLASS_IN_NAME = r"(?<![a-z])(true|false|genuine|impost[oe]r|nontarget|target|spoof)(?![a-z])"
VOXCELEB_SPEAKER = r"^(id\d+)/"


def read_trials(
    files: Any,
    key: Any = None,
    format: str | Sequence[str] = "auto",
    columns: Sequence[str] | None = None,
    missing: Any = None,
) -> Trials:
    """Read and join score files.

    Args:
        files: A path, a list of them, {system: path}, or {"genuine": path, "impostor": path}.
        key: A file of labels, or a list of such files.
        format: A layout's name, or the meaning of each column.
        columns: The names or globs of the scores to keep.
        missing: Failure codes: one, a list, or {score: codes}.
    """
    if isinstance(format, str):
        require_choice("data", "format", format, FORMATS)
    choice = _Choice(format, [str(name) for name in as_list(columns)], missing)
    systems = _read_systems(files, choice)
    accounting = Counter({"read": sum(len(file.frame) for file in systems)})
    joined = ScoreFile(", ".join(file.source for file in systems), systems[0].frame)
    notes = [note for file in systems for note in file.notes]
    if len(systems) > 1:
        joined.frame = join_systems(systems, accounting)
    else:
        accounting["duplicated"] = count_duplicates(joined.frame)
    del systems
    if keys := [read_key(as_path(path)) for path in as_list(key)]:
        labels = pl.concat([file.frame for file in keys], how="diagonal")
        joined.frame = join_key(joined, ScoreFile(keys[0].source, labels), accounting)
    choice.check(joined)
    return _as_trials(joined, accounting, notes)


def as_list(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def as_path(value: Any) -> Path:
    if isinstance(value, Mapping | list) or value is None:
        raise InputError(f"expected the path of a file, not {value!r}")
    return Path(value if isinstance(value, PathLike) else str(value)).expanduser()


@dataclass(frozen=True)
class _Choice:
    layout: str | Sequence[str]
    columns: list[str]
    missing: Any

    def reading(self, system: str = "") -> Reading:
        def answers_to(column: str, pattern: str) -> bool:
            names = (column, system, f"{system}.{column}") if system else (column,)
            return any(name == pattern or fnmatchcase(name, pattern) for name in names)

        by_score = self.missing if isinstance(self.missing, Mapping) else {"*": self.missing}
        return Reading(
            self.layout,
            lambda column: any(answers_to(column, name) for name in self.columns or ["*"]),
            lambda column: [
                str(code)
                for name, codes in by_score.items()
                if answers_to(column, str(name))
                for code in as_list(codes)
            ],
        )

    def check(self, file: ScoreFile) -> None:
        """A name that matches no score is a slip, and passing over it would change the result."""
        declared = self.missing if isinstance(self.missing, Mapping) else {}
        for setting, names in (("columns", self.columns), ("missing", declared)):
            for name in map(str, names):
                globs = (name, f"{name}.*", f"*.{name}")
                known = file.scores + file.quality
                found = any(s == name or fnmatchcase(s, g) for s in known for g in globs)
                if not found and (setting == "columns" or not self.columns):
                    raise InputError(f"{file.source}: data.{setting} names {name}, which it lacks")
        unwanted = [name for name in file.scores if not self.reading().wanted(name)]
        file.frame = file.frame.drop(name for name in unwanted if "." not in name)
        if not file.scores:
            raise InputError(f"{file.source}: it has no column of scores")


def _read_systems(files: Any, choice: _Choice) -> list[ScoreFile]:
    if classes := _classes(files):
        return [_read_classes(classes, choice.reading())]
    if isinstance(files, Mapping):
        named = {str(name): source for name, source in files.items()}
    else:
        paths = [as_path(path) for path in as_list(files)]
        if len(paths) == 1:
            return [read_scores(paths[0], choice.reading())]
        named = {re.sub(r"(\.[a-z]\w{1,6}){1,2}$", "", path.name): path for path in paths}
        if len(named) < len(paths):
            raise InputError(f"{paths[0]}: name each system, as {{face:FILE,voice:FILE}}")
    if not named:
        raise InputError("no score file was given")
    systems: list[ScoreFile] = []
    for name, source in named.items():
        classes, reading = _classes(source), choice.reading(name)
        file = _read_classes(classes, reading) if classes else read_scores(as_path(source), reading)
        renamed = {old: name if len(file.scores) == 1 else f"{name}.{old}" for old in file.scores}
        if not isinstance(files, Mapping) and SCORE not in renamed:
            taken = {score for system in systems for score in system.scores}
            renamed = renamed if taken & set(renamed) else {}
        if reserved := set(renamed.values()) & (set(file.frame.columns) - set(renamed) | {"label"}):
            raise InputError(f"{file.source}: a system cannot be named {reserved.pop()}")
        # Each system may call its own measure by the same name.
        earlier = {measure for system in systems for measure in system.quality}
        renamed |= {old: f"{old}.{name}" for old in file.quality if old in earlier}
        file.frame = file.frame.rename(renamed)
        systems.append(file)
    return systems


def _classes(files: Any) -> list[tuple[int, Path]]:
    """The label of each file, if the files are one for each class."""
    if isinstance(files, Mapping):
        pairs = [(str(name).lower(), path) for name, path in files.items()]
        pairs = [(name, path) for name, path in pairs if not name.isdigit()]
    else:
        names = [as_path(path).name.lower() for path in as_list(files)]
        words = [(re.findall(CLASS_IN_NAME, name) or [""])[-1] for name in names]
        pairs = list(zip(words, as_list(files), strict=True))
    if len(pairs) < 2 or any(name not in LABELS for name, _ in pairs):
        return []
    classes = [(LABELS[name], as_path(path)) for name, path in pairs]
    return classes if len({label for label, _ in classes}) > 1 else []


def _read_classes(classes: list[tuple[int, Path]], reading: Reading) -> ScoreFile:
    files = [read_class(path, label, reading) for label, path in classes]
    frame = pl.concat([file.frame for file in files], how="diagonal")
    return ScoreFile(", ".join(file.source for file in files), frame)


def _as_trials(file: ScoreFile, accounting: Counter[str], notes: list[str]) -> Trials:
    frame, names, measures = _with_voxceleb_speakers(file.frame), file.scores, file.quality
    file.frame = frame.clear()
    if empty := [name for name in names if not frame[name].count()]:
        notes.append(f"{file.source}: there is no score in {', '.join(empty)}.")
    label = pl.col("label") if "label" in frame else pl.lit(None, pl.Int8)
    if "claim" in frame and "subject" in frame:
        by_ids = (pl.col("claim") == pl.col("subject")).cast(pl.Int8)
        opposed = label.is_in([GENUINE, IMPOSTOR]) & (label != by_ids)
        if count := frame.select(opposed.sum()).item():
            notes.append(
                f"{file.source}: in {count:,} trials the label disagrees with claim and subject. "
                "The label was used."
            )
        label = label.fill_null(by_ids)
    labels = frame.with_columns(label=label.fill_null(UNLABELLED))["label"].to_numpy(writable=True)
    # One column is moved at a time, so that the scores are never held twice.
    scores = np.empty((len(names), len(frame)))
    for row, name in zip(scores, names, strict=True):
        row[:] = frame.drop_in_place(name).to_numpy()
    ids = frame.select(pl.col(pl.String))
    quality = {name: torch.from_numpy(frame[name].to_numpy(writable=True)) for name in measures}
    tensors = torch.from_numpy(scores).T, torch.from_numpy(labels)
    return Trials(names, *tensors, ids, dict(accounting), notes, quality)


def _with_voxceleb_speakers(frame: pl.DataFrame) -> pl.DataFrame:
    """VoxCeleb's trials name two recordings, whose folders are the people."""
    if "subject" in frame or "model" in frame or not {"claim", "probe"} <= set(frame.columns):
        return frame
    if not frame["claim"].str.contains(VOXCELEB_SPEAKER).all():
        return frame
    claim, subject = (pl.col(name).str.extract(VOXCELEB_SPEAKER) for name in ("claim", "probe"))
    return frame.with_columns(model="claim", claim=claim, subject=subject)
