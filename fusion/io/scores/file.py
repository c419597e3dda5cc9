"""One score file or key as a frame: `label` as a code, numbers as floats, and the rest as text."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain

import polars as pl

from fusion.errors import InputError
from fusion.io.dialect import NO_VALUE, is_number
from fusion.io.scores.cells import (
    LOOKED_AT,
    has_fractions,
    is_text,
    read_labels,
    read_numbers,
    with_plain_numbers,
)
from fusion.io.scores.columns import named_as_score, named_as_side
from fusion.io.scores.formats import (
    ALIASES,
    KEY_FORMATS,
    SCORE,
    SCORE_FORMATS,
    columns_of,
    recognise,
)
from fusion.io.scores.headers import SKIP, Layout, has_role, layout_of
from fusion.io.scores.reading import Reading, as_list
from fusion.io.spreadsheets import as_text
from fusion.io.table import LINE, Table
from fusion.trials import QUALITY

MAX_ID_BYTES = 1000
NOT_CHOSEN = "not in data.columns"


@dataclass
class ScoreFile:
    """`names` has what the file calls each column, and `reasons` why some are no scores."""

    source: str
    frame: pl.DataFrame
    format: str = ""
    passed_over: Counter[str] = field(default_factory=Counter)
    names: dict[str, str] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    system: str = ""

    @property
    def scores(self) -> list[str]:
        return [name for name in self._of_type(pl.Float64) if not name.startswith(QUALITY)]

    @property
    def quality(self) -> list[str]:
        return [name for name in self._of_type(pl.Float64) if name.startswith(QUALITY)]

    @property
    def side(self) -> list[str]:
        return [name for name in self._of_type(pl.String) if not has_role(name)]

    def _of_type(self, dtype: type[pl.DataType]) -> list[str]:
        return [name for name, own in self.frame.schema.items() if own == dtype]


def layout_for(table: Table, first: pl.DataFrame, reading: Reading) -> Layout:
    """From the table's `first` block. A header with ids or labels outranks a format's name."""
    cells, given = first.drop(LINE).head(LOOKED_AT), reading.format
    formats, setting = KEY_FORMATS if reading.is_key else SCORE_FORMATS, reading.format_setting
    if not isinstance(given, str):
        names = [str(name) for name in as_list(given)]
        _check_width(table, names, reading)
        return layout_of(names, cells)
    if table.header:
        layout = layout_of(table.header, cells)
        if given in ("auto", "table") or any(map(has_role, layout.columns)):
            return layout
    if given == "table":
        raise InputError("it has no header with claim, subject, probe or label")
    if given in ("auto", "pyeer") and table.width == 1 and not reading.is_key:
        return Layout([SCORE])
    name = recognise(cells, formats, setting) if given == "auto" else ALIASES.get(given, given)
    if name == "pyeer":
        raise InputError("give a file for each class, as {genuine:FILE,impostor:FILE}")
    columns = columns_of(formats[name])
    _check_width(table, columns, reading)
    return Layout(columns, {c for c in columns if c != SCORE and not c.startswith(QUALITY)}, name)


def _check_width(table: Table, columns: Sequence[str], reading: Reading) -> None:
    if len(columns) != table.width:
        setting = reading.format_setting.rstrip("=")
        raise InputError(f"it has {table.width} columns, but {setting} gives {len(columns)}")


def read_table(table: Table, reading: Reading, layout: Layout | None = None) -> ScoreFile:
    blocks = table.blocks()
    first = next((block for block in blocks if len(block)), None)
    if first is None:
        raise InputError("it has no trials")
    if table.header and _is_units(first):
        table.passed_over["rows of units"], first = 1, first[1:]
    layout = layout or layout_for(table, first, reading)
    columns = {str(i): name for i, name in enumerate(layout.columns) if name != SKIP}
    names = dict(zip(layout.columns, table.header or layout.columns, strict=True))
    file = ScoreFile(str(table.path), first, layout.format, table.passed_over, names)
    for at, name in list(columns.items()):
        if not has_role(name) and not reading.chosen(name):
            file.reasons[name] = _why_text(table, first, at, name, layout, reading)
            if named_as_score(name) and file.reasons[name] == NOT_CHOSEN:
                del columns[at]

    def read(block: pl.DataFrame, column: str, name: str) -> pl.Series:
        if name == "label":
            return read_labels(table, block, column)
        if has_role(name):
            return _read_ids(table, block, column)
        if file.reasons.get(name):
            return as_text(block[column])
        # A score's failure code, such as 0 or -1, may be an ordinary quality.
        codes = [c for c in reading.codes(name) if not (name.startswith(QUALITY) and is_number(c))]
        return read_numbers(table, block, column, codes)

    numeric = [at for at, name in columns.items() if not (has_role(name) or file.reasons.get(name))]
    frames = (
        pl.DataFrame({name: read(block, at, name) for at, name in columns.items()})
        for block in (with_plain_numbers(block, numeric) for block in chain([first], blocks))
    )
    file.frame = pl.concat(frames, rechunk=False)
    return file


def _why_text(
    table: Table, block: pl.DataFrame, column: str, name: str, layout: Layout, reading: Reading
) -> str:
    """Empty if the column is to be read as numbers."""
    if name.startswith(QUALITY):
        return "it is text" if is_text(block[column], reading.codes(name)) else ""
    if name in layout.side or reading.is_key:
        return "by its name"
    if not reading.wanted(name):
        return NOT_CHOSEN
    if named_as_side(name, whole=not has_fractions(block[column].head(LOOKED_AT))):
        with suppress(InputError):
            if read_numbers(table, block, column, ()).count() and not is_text(block[column], ()):
                return ""
        return "by its name"
    return "it is text" if name != SCORE and is_text(block[column], reading.codes(name)) else ""


def _is_units(block: pl.DataFrame) -> bool:
    """Whether the first row has a word above numbers, no number, and no id or label of a trial."""
    columns = [(cells[0], cells[1:]) for cells in block.drop(LINE).head(300).cast(pl.String)]
    filled = [(top, below) for top, below in columns if top and top.lower() not in NO_VALUE]
    if len(block) < 3 or any(is_number(top) or top in below for top, below in filled):
        return False
    return not filled or any(has_fractions(below) for _, below in filled)


def _read_ids(table: Table, block: pl.DataFrame, column: str) -> pl.Series:
    ids = as_text(block[column])
    if (long := ids.str.len_bytes() > MAX_ID_BYTES).any():
        raise table.fault(block, long, column, f"is past the limit of {MAX_ID_BYTES:,} bytes")
    return ids
