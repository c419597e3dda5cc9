"""From the files that a user names to a table of trials."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch

from fusion.errors import InputError, blaming, require_choice
from fusion.io.frames import as_polars, columns_of
from fusion.io.scores import join, shapes
from fusion.io.scores.cells import LABELS
from fusion.io.scores.file import ScoreFile, read_table
from fusion.io.scores.formats import ALIASES, KEY_FORMATS, SCORE, SCORE_FORMATS
from fusion.io.scores.headers import has_role, is_known
from fusion.io.scores.labels import final_labels, with_people
from fusion.io.scores.reading import Reading, as_list, as_path
from fusion.io.scores.sorting import account_of, sort_columns
from fusion.io.table import Table
from fusion.trials import PROBLEM, UNLABELLED, Trials

CLASS_IN_NAME = r"(?<![a-z])(true|false|genuine|impost[oe]r|nontarget|target|spoof)(?![a-z])"
FORMAT_NAMES = ("auto", "table", "matrix", "pyeer", "lfw", *SCORE_FORMATS, *ALIASES)
KEY_FORMAT_NAMES = ("auto", "table", "lfw", "ijb", *KEY_FORMATS)


def read_trials(
    files: Any,
    key: Any = None,
    format: Any = "auto",
    columns: Sequence[str] | None = None,
    missing: Any = None,
    key_format: str | Sequence[str] = "auto",
    needed: Sequence[str] = (),
) -> Trials:
    """Read and join score files.

    Args:
        files: A path, a list of them, {system: path}, or {"genuine": path, "impostor": path}; or
            a frame or a mapping of columns.
        key: A file of labels, or a list of such files.
        format: A format's name, the meaning of each column, or {system: either}.
        columns: The names or globs of the scores to keep.
        missing: Failure codes: one, a list, or {score: codes}.
        key_format: Like `format`, for the key.
        needed: A model's inputs, which are scores whatever they look like.
    """
    for given in format.values() if isinstance(format, Mapping) else [format]:
        if isinstance(given, str):
            require_choice("data", "format", given, FORMAT_NAMES)
    reading = Reading(format, [str(name) for name in as_list(columns)], missing, needed)
    keys = [read_key(as_path(path), key_format) for path in as_list(key)]
    labels = _stacked(keys) if keys else None
    systems: list[ScoreFile] = []
    notes: list[str] = []
    for name, source in _named_sources(files).items():
        file = _read_system(source, labels, replace(reading, system=name), notes)
        systems.append(_named(file, name, systems, by_user=isinstance(files, Mapping)))
    notes += [account_of(file) for file in keys]
    accounting = Counter({"read": sum(len(file.frame) for file in systems)})
    for file in systems + keys:
        accounting += Counter({f"passed over: {k}": n for k, n in file.passed_over.items()})
    joined = ScoreFile(", ".join(file.source for file in systems), systems[0].frame)
    if len(systems) > 1:
        joined.frame = join.join_systems(systems, accounting)
    else:
        accounting["duplicated"] = join.count_duplicates(joined.frame)
    del systems, file
    if labels:
        joined.frame = join.join_key(joined, labels, accounting)
    _check_names(joined, reading)
    return _as_trials(joined, accounting, notes)


def read_key(path: Path, format: str | Sequence[str] = "auto") -> ScoreFile:
    key = _read_as_key(path, format)
    if "probe" not in key.frame or not {"label", "subject"} & set(key.frame.columns):
        raise InputError(
            f"{path}: a key needs a probe and a label; name its columns with data.key_format=, "
            "as in [claim,probe,label]"
        )
    return key


def read_pairs(path: Path, format: str | Sequence[str] = "auto") -> pl.DataFrame:
    """A key whose claims and probes are samples. It need have no labels."""
    frame = _read_as_key(path, format).frame
    if not {"claim", "probe"} <= set(frame.columns):
        raise InputError(f"{path}: name its columns with data.key_format=, as in [claim,probe]")
    return frame


def _read_as_key(path: Path, format: str | Sequence[str]) -> ScoreFile:
    if isinstance(format, str):
        require_choice("data", "key_format", format, KEY_FORMAT_NAMES)
    return _read_file(path, Reading(format, is_key=True))


def _read_file(path: Path, reading: Reading, one_class: bool = False) -> ScoreFile:
    if path.suffix.lower() == ".npy":
        return shapes.read_array(path, reading)
    table, given = Table(path, is_known), reading.format
    with blaming(path):
        if one_class:
            return shapes.read_class(table, reading)
        if given == "lfw" or (given == "auto" and shapes.is_lfw(table)):
            return shapes.read_lfw(table, reading)
        if given == "matrix" or (given == "auto" and shapes.is_matrix(table)):
            return shapes.read_matrix(table, reading)
        return read_table(table, reading)


def _stacked(files: Sequence[ScoreFile]) -> ScoreFile:
    frame = pl.concat([file.frame for file in files], how="diagonal_relaxed")
    passed_over = sum((file.passed_over for file in files), Counter[str]())
    source = ", ".join(file.source for file in files)
    return replace(files[0], source=source, frame=frame, passed_over=passed_over, system="key")


def _named_sources(files: Any) -> dict[str, Any]:
    """One system alone has no name."""
    if columns := columns_of(files):
        return {"": as_polars(columns)}
    if isinstance(files, Mapping) and files and not _classes(files):
        return {str(name): source for name, source in files.items()}
    if files is None or (isinstance(files, list | tuple | Mapping) and not files):
        raise InputError("no score file was given")
    if _classes(files):
        return {"": files}
    paths = [as_path(path) for path in as_list(files)]
    named = {re.sub(r"(\.[a-z]\w{1,6}){1,2}$", "", path.name): path for path in paths}
    if len(named) < len(paths):
        raise InputError(f"{paths[0]}: name each system, as {{face:FILE,voice:FILE}}")
    return named if len(paths) > 1 else {"": paths[0]}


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


def _read_system(
    source: Any, key: ScoreFile | None, reading: Reading, notes: list[str]
) -> ScoreFile:
    if isinstance(source, pl.DataFrame):
        with blaming("the table"):
            file = read_table(Table.in_memory(source), reading)
    elif classes := _classes(source):
        files = [_read_file(path, reading, one_class=True) for _, path in classes]
        for file, (label, _) in zip(files, classes, strict=True):
            file.frame = file.frame.with_columns(label=pl.lit(label, pl.Int8))
        file = _stacked(files)
    else:
        file = _read_file(as_path(source), reading)
    if key and not any(map(has_role, file.frame.columns)):
        file.frame = join.in_order_of(key, file)
        notes.append(f"{file.source} has no ids, so it was taken to be in the key's order.")
    elif key:
        file.frame = join.spelled_as(key, file)
    with blaming(file.source):
        sort_columns(file, key, reading)
    notes.append(account_of(file))
    return file


def _named(file: ScoreFile, name: str, earlier: Sequence[ScoreFile], by_user: bool) -> ScoreFile:
    """With its scores named after the system, unless their own names tell them from the others'."""
    renamed = {old: name if len(file.scores) == 1 else f"{name}.{old}" for old in file.scores}
    taken = {column for system in earlier for column in system.scores + system.quality}
    if not name or (not by_user and SCORE not in renamed and taken.isdisjoint(renamed)):
        renamed = {}
    if reserved := set(renamed.values()) & (set(file.frame.columns) - set(renamed) | {"label"}):
        raise InputError(f"{file.source}: a system cannot be named {reserved.pop()}")
    # Each system may call its own measure by the same name.
    renamed |= {old: f"{old}.{name}" for old in file.quality + file.side if old in taken}
    return replace(file, frame=file.frame.rename(renamed), system=name)


def _check_names(file: ScoreFile, reading: Reading) -> None:
    """A name that matches no score is a slip, and passing over it would change the result."""
    declared = reading.missing if isinstance(reading.missing, Mapping) else {}
    for setting, names in (("columns", reading.columns), ("missing", declared)):
        for name in map(str, names):
            globs = (name, f"{name}.*", f"*.{name}")
            known = file.scores + file.quality
            found = any(s == name or fnmatchcase(s, g) for s in known for g in globs)
            if not found and (setting == "columns" or not reading.columns):
                raise InputError(f"{file.source}: data.{setting} names {name}, which it lacks")
    unwanted = [name for name in file.scores if not reading.wanted(name)]
    file.frame = file.frame.drop(name for name in unwanted if "." not in name)
    if not file.scores:
        others = f"; if one of {', '.join(file.side)} is, name it in data.columns" * bool(file.side)
        raise InputError(f"{file.source}: it has no column of scores{others}")


def _as_trials(file: ScoreFile, accounting: Counter[str], notes: list[str]) -> Trials:
    frame, names, measures = with_people(file.frame), file.scores, file.quality
    file.frame = frame.clear()
    if empty := [name for name in names if not frame[name].count()]:
        notes.append(f"{file.source}: there is no score in {', '.join(empty)}.")
    with blaming(file.source):
        labels, disputes = final_labels(frame)
    notes += [f"{file.source}: {dispute}" for dispute in disputes]
    # One column is moved at a time, so that the scores are never held twice.
    scores = np.empty((len(names), len(frame)))
    for row, name in zip(scores, names, strict=True):
        row[:] = frame.drop_in_place(name).to_numpy()
    # Only our own front ends refuse a probe.
    ids = frame.select(pl.col(pl.String)).rename(
        lambda n: f"{n}_given" if re.match(PROBLEM, n) else n
    )
    quality = {name: torch.from_numpy(frame[name].to_numpy(writable=True)) for name in measures}
    codes = torch.from_numpy(labels.fill_null(UNLABELLED).to_numpy(writable=True))
    return Trials(names, torch.from_numpy(scores).T, codes, ids, dict(accounting), notes, quality)
