"""Files that are not a row for each trial: matrices, lists of one class, and LFW's pairs."""

import re
from pathlib import Path

import numpy as np
import polars as pl

from fusion.errors import InputError, blaming
from fusion.io.dialect import is_number, plain_name
from fusion.io.scores.cells import has_fractions, read_numbers
from fusion.io.scores.columns import named_as_score
from fusion.io.scores.file import ScoreFile, read_table
from fusion.io.scores.formats import SCORE
from fusion.io.scores.headers import Layout, is_known
from fusion.io.scores.reading import Reading
from fusion.io.spreadsheets import as_text
from fusion.io.table import LINE, Table
from fusion.trials import GENUINE, IMPOSTOR

#: Whom the claim's sample is of, where the claim itself must name the sample to match other files.
CLAIMED_PERSON = "claimed person"
DECIMAL_COMMA = re.compile(r"(?i)[-−]?\d+(,\d+(e[-+]?\d+)?)?")
LFW_HEADER = re.compile(r"\d+( \d+)?|name imagenum1 imagenum2")
LFW_PAIR = re.compile(r"([^\d ]\S*) (\d+) (?:([^\d ]\S*) )?(\d+)(?: (\S+))?")


def is_matrix(table: Table) -> bool:
    """A header of ids, with an empty corner or with the same ids down the first column."""
    header = table.header
    if not header or len(header) < 3 or any(is_known(plain_name(name)) for name in header[1:]):
        return False
    starts = (line.split(table.dialect.separator, 1)[0].strip(' "') for line in table.lines)
    words = any(named_as_score(name) and "." not in name for name in header)
    return not set(header[1:]).isdisjoint(starts) or not (header[0] or words)


def read_matrix(table: Table, reading: Reading) -> ScoreFile:
    """Rows are the subjects of probes and columns are claims; equal ids are genuine trials."""
    if not table.header:
        raise InputError("a matrix needs ids in its first row and its first column")
    claims = as_text(pl.Series("claim", table.header[1:]))
    if len(repeated := claims.filter(claims.is_duplicated())):
        raise InputError(f"the header has two columns named {repeated[0]}")
    if not (blocks := [block for block in table.blocks() if len(block)]):
        raise InputError("it has no trials")
    block = pl.concat(blocks)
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
    frame = frame.select("claim", "subject", "probe", score=values)
    return ScoreFile(str(table.path), frame, "matrix", table.passed_over)


def read_class(table: Table, reading: Reading) -> ScoreFile:
    """Scores of one class: all on one line, or last on each line unless a header says more."""
    lines = [line.strip(" []") for line in table.lines if line.strip()]
    if table.dialect.separator == "," and all(map(DECIMAL_COMMA.fullmatch, lines)):
        table = Table(table.path, is_known, separator=";")
    if table.header or not isinstance(reading.format, str):
        return read_table(table, reading)
    rows = [_cells_of(line, table.dialect.separator) for line in lines[table.dialect.titles :]]
    if len(rows) == 1 and all(map(is_number, rows[0])):
        block = pl.DataFrame({"0": rows[0]}).with_columns(pl.lit(1).alias(LINE))
        scores = read_numbers(table, block, "0", reading.codes(SCORE))
        return ScoreFile(str(table.path), scores.to_frame(SCORE), "one line", table.passed_over)
    if has_fractions(pl.Series([cell for row in rows for cell in row[:-1]], dtype=pl.String)):
        raise InputError(
            f"its lines have several scores; put one on each, or name the {table.width} columns "
            f"with {reading.format_setting}, as in [face,voice]"
        )
    others = (
        ["claim", "probe"] if table.width == 3 else [f"column_{i}" for i in range(1, table.width)]
    )
    return read_table(table, reading, Layout([*others, SCORE], set(others)))


def _cells_of(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in line.split(separator) if cell.strip()]


def read_array(path: Path, reading: Reading) -> ScoreFile:
    """One score for each pair of a list, as InsightFace's IJB scripts save them."""
    with blaming(path, ValueError, EOFError):
        scores = np.lib.format.open_memmap(path, mode="r").squeeze()
        if scores.ndim != 1 or scores.dtype.kind not in "fiu":
            raise InputError(f"it has shape {scores.shape}, not one score for each trial")
    failures = [float(code) for code in reading.codes(SCORE) if is_number(code)]
    # The file has a code such as -999.9 in its own precision.
    failed = np.isin(scores, np.array(failures, scores.dtype if scores.dtype.kind == "f" else None))
    scores = np.where(failed, np.nan, scores.astype(np.float64))
    return ScoreFile(str(path), pl.DataFrame({SCORE: scores}, nan_to_null=True))


def _spaced(line: str) -> str:
    return " ".join(re.split(r"[\s,;]+", line)).strip()


def is_lfw(table: Table) -> bool:
    """The numbers of folds and pairs, above `name 1 2` and `name 1 other 2`."""
    first, *others = [_spaced(line) for line in table.lines if line.strip()] or [""]
    return bool(others and LFW_HEADER.fullmatch(first) and all(map(LFW_PAIR.fullmatch, others[:5])))


def read_lfw(table: Table, reading: Reading) -> ScoreFile:
    """Photographs are named as LFW's files are. A score may follow each pair."""
    rows = []
    with table.open() as text:
        for number, line in enumerate(map(_spaced, text), 1):
            if pair := LFW_PAIR.fullmatch(line):
                name, first, other, second, score = pair.groups()
                samples = f"{name}_{int(first):04}", f"{other or name}_{int(second):04}"
                label = GENUINE if other in (None, name) else IMPOSTOR
                rows.append((*samples, name, other or name, label, number, score))
            elif line and (rows or not LFW_HEADER.fullmatch(line)):
                raise InputError(f"line {number} is not 'name 1 2' or 'name 1 other 2'")
    schema = dict.fromkeys(["claim", "probe", CLAIMED_PERSON, "subject"], pl.String)
    block = pl.DataFrame(
        rows, schema | {"label": pl.Int8, LINE: pl.UInt32, "0": pl.String}, orient="row"
    )
    frame = block.drop(LINE, "0")
    if block["0"].count() and not reading.is_key:
        frame = frame.with_columns(
            read_numbers(table, block, "0", reading.codes(SCORE)).alias(SCORE)
        )
    return ScoreFile(str(table.path), frame, "lfw", table.passed_over)
