"""From the first lines of a text table: its separator, its header, and where its rows begin."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

from fusion.errors import InputError

SPACES = " "
NUMBER = re.compile(r"[-+−]?((\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?|inf(inity)?|nan)", re.IGNORECASE)

Row = list[str]


@dataclass(frozen=True)
class Dialect:
    """`start` counts the lines above the first row, and `rows` are the first few."""

    separator: str
    header: Row | None
    start: int
    rows: list[Row]

    @property
    def width(self) -> int:
        return len(self.header) if self.header else _usual([len(row) for row in self.rows])


def is_number(cell: str) -> bool:
    return NUMBER.fullmatch(cell) is not None


def plain_name(name: str) -> str:
    """A column's name without the differences of case and punctuation that people make."""
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def sniff(lines: Sequence[str], is_known: Callable[[str], bool], separator: str = "") -> Dialect:
    """A header is a row with a known name, or else a row of text above rows with numbers."""
    content = [line for line in lines if line.strip(' \t\n,;|"') and not line.startswith("#")]
    separator = separator or _separator_of_header(content, is_known) or _separator(content or lines)
    rows = {i: row for i, line in enumerate(lines) if (row := _cells(line, separator))}
    data = {i: row for i, row in rows.items() if not re.match(r"#(\s|$)", lines[i])}
    if not data:
        raise InputError("the file is empty")
    width = _usual([len(row) for row in data.values()])

    def below(line: int) -> list[Row]:
        return [row for i, row in data.items() if i > line]

    named = {}
    for i, row in rows.items():
        row = row if i in data else _cells(lines[i].lstrip("# "), separator)
        known = sum(is_known(plain_name(cell)) for cell in row)
        if (len(row) >= width or known > 1) and known > any(map(is_number, row)):
            named[i] = (known, -i), row
    if named:
        line = max(named, key=lambda i: named[i][0])
        return Dialect(separator, named[line][1], line + 1, below(line))

    for i, row in data.items():
        if len(row) == width and _heads(row, below(i)[:5], below(i)):
            return Dialect(separator, row, i + 1, below(i))
        if len(row) == width or is_number(row[-1]) and all(map(is_number, row)):
            return Dialect(separator, None, i, [row, *below(i)])
    raise AssertionError("some row has the usual width")


def _heads(row: Row, next_rows: list[Row], rows: list[Row]) -> bool:
    first_column = {other[0] for other in rows}
    if len(first_column) > 2 and len(first_column & set(row[1:])) > max(2, len(first_column) / 2):
        return True
    numeric = [j for other in next_rows for j, cell in enumerate(other) if is_number(cell)]
    if not numeric or not row[0]:
        return not row[0] and len(row) > 2
    return not any(is_number(cell) or cell in ("NA", "-") for cell in row)


def _separator_of_header(lines: Sequence[str], is_known: Callable[[str], bool]) -> str:
    """The mark between two known names settles it, whatever the ids below contain."""
    for line, separator in product(lines[:10], ";|,"):
        if sum(is_known(plain_name(cell)) for cell in _cells(line, separator)) > 1:
            return separator
    return ""


def _separator(lines: Sequence[str]) -> str:
    spaced = _usual([len(line.split()) for line in lines]) > 1
    for separator in "\t;|,":
        marked = [line for line in lines if separator in line]
        decimal = separator == "," and spaced and not re.search(r"\D,|,\D", "".join(lines[-5:]))
        mixed = separator == "\t" and any(
            "\t" not in line and len(line.split()) == len(lines[-1].split()) for line in lines[3:]
        )
        usual = len(marked) * 2 > len(lines) or len(marked) >= len(lines) - 4 >= -2
        if usual and separator in "".join(lines[-2:]) and not decimal and not mixed:
            return separator
    return SPACES


def _cells(line: str, separator: str) -> Row:
    """The cells of a line, without the empty ones at its end."""
    line = " ".join(line.split()) if separator == SPACES else line
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _usual(counts: list[int]) -> int:
    tally = Counter(counts[-max(2, len(counts) * 3 // 4) :])
    return max(tally, key=lambda count: (tally[count], count), default=0)
