"""One score file or key as a frame: id columns as text, `label` as a code, scores as floats."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from fusion.errors import InputError, blaming
from fusion.io.dialect import is_number
from fusion.io.scores.cells import is_text, read_labels, read_numbers
from fusion.io.scores.layouts import BY_CLASS, SCORE, SKIP, column_names, is_id, is_known, is_matrix
from fusion.io.table import Table, as_text
from fusion.trials import QUALITY, SPOOF

NO_ATTACK = ("-", "none", "bonafide", "real", "nan", "0", "false")


@dataclass
class ScoreFile:
    source: str
    frame: pl.DataFrame
    notes: list[str] = field(default_factory=list)

    @property
    def scores(self) -> list[str]:
        numbers = [name for name, dtype in self.frame.schema.items() if dtype == pl.Float64]
        return [name for name in numbers if name not in self.quality]

    @property
    def quality(self) -> list[str]:
        return [name for name in self.frame.columns if name.startswith(QUALITY)]


@dataclass(frozen=True)
class Reading:
    """How to read a system's columns: whether each is `wanted`, and its failure `codes`."""

    layout: str | Sequence[str] = "auto"
    wanted: Callable[[str], bool] = lambda column: True
    codes: Callable[[str], Sequence[str]] = lambda column: ()


def read_scores(path: Path, reading: Reading) -> ScoreFile:
    table = Table(path, is_known)
    with blaming(path):
        if reading.layout == "matrix" or (reading.layout == "auto" and is_matrix(table)):
            return _read_matrix(table, reading)
        if reading.layout == "pyeer":
            raise InputError(BY_CLASS)
        return _read_columns(table, column_names(table, reading.layout), reading)


def read_key(path: Path) -> ScoreFile:
    table = Table(path, is_known)
    with blaming(path):
        names = column_names(table, "auto", key=True)
        if "probe" not in names or not {"label", "subject"} & set(names):
            raise InputError("a key needs the columns claim, probe and label")
        return _read_columns(table, names, Reading(wanted=lambda column: False))


def read_class(path: Path, label: int, reading: Reading) -> ScoreFile:
    """A file whose trials all have one label: the score is last, unless a header says more."""
    table = Table(path, is_known)
    if table.dialect.separator == "," and all(
        re.fullmatch(r"[-−]?\d+(,\d+(e[-+]?\d+)?)?", ",".join(row), re.I) for row in table.rows
    ):
        table = Table(path, is_known, separator=";")
    with blaming(path):
        names = [SKIP] * (table.width - 1) + [SCORE]
        if table.header:
            names = column_names(table, "table")
        elif table.width == 3:
            names = ["claim", "probe", SCORE]
        file = _read_columns(table, names, reading)
    file.frame = file.frame.with_columns(label=pl.lit(label, pl.Int8))
    return file


def _read_columns(table: Table, names: list[str], reading: Reading) -> ScoreFile:
    kept = {
        str(i): name
        for i, name in enumerate(names)
        if name != SKIP and (is_id(name) or name.startswith(QUALITY) or reading.wanted(name))
    }
    blocks: list[pl.DataFrame] = []
    notes = []
    for block in table.blocks():
        for column, name in list(kept.items()) if not blocks and table.header else ():
            if not is_id(name) and is_text(block[column], reading.codes(name)):
                notes.append(
                    f"{table.path}: the column {kept.pop(column)} is text, so it is not used."
                )
        read = {name: _read_column(table, block, at, name, reading) for at, name in kept.items()}
        blocks.append(pl.DataFrame(read))
    if not sum(map(len, blocks)):
        raise InputError("it has no trials")
    frame = pl.concat(blocks, rechunk=False)
    if "attack" in frame:
        spoof = ~pl.col("attack").str.to_lowercase().is_in(NO_ATTACK).fill_null(True)
        label = pl.col("label") if "label" in frame else None
        frame = frame.with_columns(label=pl.when(spoof).then(SPOOF).otherwise(label).cast(pl.Int8))
    return ScoreFile(str(table.path), frame, notes)


def _read_column(
    table: Table, block: pl.DataFrame, column: str, name: str, reading: Reading
) -> pl.Series:
    if name == "label":
        return read_labels(table, block, column)
    if is_id(name):
        return as_text(block[column])
    # A score's failure code, such as 0 or -1, may be an ordinary quality.
    codes = [c for c in reading.codes(name) if not (name.startswith(QUALITY) and is_number(c))]
    return read_numbers(table, block, column, codes)


def _read_matrix(table: Table, reading: Reading) -> ScoreFile:
    """Rows are the subjects of probes and columns are claims; equal ids are genuine trials."""
    if not table.header:
        raise InputError("a matrix needs ids in its first row and its first column")
    claims = as_text(pl.Series("claim", table.header[1:]))
    if len(repeated := claims.filter(claims.is_duplicated())):
        raise InputError(f"the header has two columns named {repeated[0]}")
    block = pl.concat(table.blocks())
    codes = reading.codes(SCORE)
    scores = [read_numbers(table, block, str(i), codes) for i in range(1, table.width)]
    repeat = pl.int_range(pl.len()).over("subject")
    probes = pl.DataFrame({"subject": as_text(block["0"])}).with_columns(
        probe=pl.when(repeat > 0)
        .then(pl.format("{}#{}", "subject", repeat + 1))
        .otherwise("subject")
    )
    frame = probes.join(claims.to_frame(), how="cross", maintain_order="left_right")
    values = pl.Series(pl.DataFrame(scores).to_numpy().ravel(), nan_to_null=True)
    return ScoreFile(str(table.path), frame.select("claim", "subject", "probe", score=values))
