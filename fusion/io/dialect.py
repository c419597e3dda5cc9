"""From the first lines of a text table: its separator, its header, and where its rows begin."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from fusion.errors import InputError

SPACES = " "
COMMENT = re.compile(r"#(\s|$)")
NUMBER = re.compile(r"[-+−]?((\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?|inf(inity)?|nan)", re.IGNORECASE)
NO_VALUE = ("nan", "na", "n/a", "#n/a", "<na>", "null", "none", "-", "--", "–", "—", "?")

Row = list[str]


class Dialect(NamedTuple):
    """`start` counts the lines above the first row, and `titles` those that were not the header."""

    separator: str
    header: Row | None
    width: int
    start: int = 0
    titles: int = 0


def is_number(cell: str) -> bool:
    return NUMBER.fullmatch(cell) is not None


def plain_name(name: str) -> str:
    """A column's name without the differences of case and punctuation that people make."""
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def sniff(lines: Sequence[str], is_known: Callable[[str], bool], separator: str = "") -> Dialect:
    """A header is the row with the most known names, or else words above rows with numbers."""

    def known(row: Row) -> int:
        return sum(is_known(plain_name(cell)) for cell in row)

    separator = separator or _separator(lines, known)
    cells = (_cells(line[2:] if COMMENT.match(line) else line, separator) for line in lines)
    rows = {i: _trimmed(row) for i, row in enumerate(cells) if any(row)}
    data = {i: row for i, row in rows.items() if not COMMENT.match(lines[i])}
    if not data:
        raise InputError("the file is empty")
    width, _ = _usual_width(list(data.values()))
    named = [i for i, row in rows.items() if known(row) > any(map(is_number, row))]
    named = [i for i in named if len(rows[i]) >= width or known(rows[i]) > 1]
    if named:
        first = max(named, key=lambda i: known(rows[i]))
    else:
        first = next(i for i, row in data.items() if not _is_title(row, width, [*data.values()]))
    titles = sum(i < first for i in data)
    if named or _heads(rows[first], [row for i, row in data.items() if i > first]):
        return Dialect(separator, rows[first], len(rows[first]), first + 1, titles)
    return Dialect(separator, None, width, first, titles)


def _is_title(row: Row, width: int, rows: list[Row]) -> bool:
    """A first trial that lacks its score is short too, but its claim recurs."""
    recurs = sum(other[0] == row[0] for other in rows) > 1
    return len(row) != width and not recurs and not all(map(is_number, row))


def _heads(row: Row, below: list[Row]) -> bool:
    first_column = {other[0] for other in below}
    if len(first_column & set(row[1:])) > max(2, len(first_column) / 2):
        return True  # The claims of a matrix.
    if not row[0]:
        return len(row) > 2
    like_data = any(is_number(cell) or cell.lower() in NO_VALUE for cell in row)
    recurs = any(name == cell for other in below for name, cell in zip(row, other, strict=False))
    return not like_data and not recurs and any(any(map(is_number, other)) for other in below)


def _separator(lines: Sequence[str], known: Callable[[Row], int]) -> str:
    """The mark between known names, or else that which most often gives rows of one width."""
    lines = [line for line in lines if line.strip(' \t,;|"') and not line.startswith("#")]

    def merit(separator: str) -> tuple[bool, float]:
        rows = [_cells(line, separator) for line in lines]
        width, share = _usual_width(rows)
        named = separator in ";|," and any(known(row) > 1 for row in rows[:10])
        return named, share * (width > 1)

    decimal_commas = merit(SPACES)[1] and not re.search(r"\D,|,\D", "".join(lines[-5:]))
    best = max("\t;| " if decimal_commas else "\t;|, ", key=merit)
    return best if any(merit(best)) else SPACES


def _cells(line: str, separator: str) -> Row:
    line = " ".join(line.split()) if separator == SPACES else line
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _trimmed(row: Row) -> Row:
    return row[: max(i + 1 for i, cell in enumerate(row) if cell)]


def _usual_width(rows: list[Row]) -> tuple[int, float]:
    """With the share of the rows that have it. The first rows may be titles."""
    tally = Counter(len(row) for row in rows[-max(2, len(rows) * 3 // 4) :] or [[]])
    width = max(tally, key=lambda width: (tally[width], width))
    return width, tally[width] / tally.total()
