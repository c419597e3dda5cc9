"""Delimited text, spreadsheets and Parquet, read as blocks of text cells with line numbers."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl

from fusion.errors import InputError, blaming
from fusion.io import packing
from fusion.io.dialect import COMMENT, NO_VALUE, SPACES, Dialect, is_number, sniff
from fusion.io.spreadsheets import SPREADSHEETS, only_sheet

LINE = "\0line"
BLOCK_CHARACTERS, SAMPLE_LINES, MAX_LINE_CHARACTERS = 2**23, 300, 2**25
FAULTS = (*packing.FAULTS, csv.Error, pl.exceptions.PolarsError)
#: A number as Python prints it from PyTorch or NumPy, such as tensor([0.53], device='cuda:0').
PRINTED = r"(?:tensor|array|np\.\w+)\(\[*([-+.\w]+) *\]*(?:, \w+=[^()\n]*)?\)"
SUMMARY = re.compile(r"(?i)((grand |sub)?totals?|sum|mean|average|median|std|min|max|count):?")
SUMMARY_ROWS = 10
csv.field_size_limit(MAX_LINE_CHARACTERS)


class Table:
    """One file's `header` (None if it has none), its first `lines`, and its rows as `blocks`.

    Args:
        is_known: Whether a plain name is one that marks the header.
        separator: Forces the separator.
    """

    def __init__(self, path: Path, is_known: Callable[[str], bool], separator: str = "") -> None:
        self.path, self.lines = path, []
        self._sheet: str | None = None
        self._parquet: pl.LazyFrame | None = None
        with blaming(path, *FAULTS), packing.unpacked(path) as file:
            if file.name.endswith(".parquet"):
                source = path if file.content is file.raw else file.content.read()
                self._parquet = pl.scan_parquet(source, glob=False)
                names = self._parquet.collect_schema().names()
                self.dialect = Dialect(";", names, len(names))
                packing.check_size(self._parquet.select(pl.len()).collect().item(), len(names))
            else:
                if file.name.endswith(SPREADSHEETS):
                    self._sheet, separator = only_sheet(file.content.read()), ";"
                with self.open() as text:
                    self.lines = _read(text, 2**20).split("\n", SAMPLE_LINES)[:-1]
                self.dialect = sniff(self.lines, is_known, separator)
                packing.foresee_size(path, self.dialect.width)
        self.header, self.width = self.dialect.header, self.dialect.width
        self.passed_over = Counter(
            {"other members of the archive": file.other_members, "titles": self.dialect.titles}
        )

    @classmethod
    def in_memory(cls, frame: pl.DataFrame) -> "Table":
        table = cls.__new__(cls)
        table.path, table.lines, table.passed_over = Path("the table"), [], Counter()
        table.header, table.width, table._parquet = frame.columns, frame.width, frame.lazy()
        table.dialect = Dialect(";", frame.columns, frame.width)
        return table

    @contextmanager
    def open(self) -> Iterator[IO[str]]:
        with packing.unpacked(self.path) as file:
            yield (
                io.StringIO(self._sheet)
                if self._sheet
                else io.TextIOWrapper(file.content, encoding="utf-8-sig")
            )

    def blocks(self, ragged: bool = False) -> Iterator[pl.DataFrame]:
        """Columns "0", "1", ... and LINE. Empty cells are null; empty rows and comments are gone.

        Unless `ragged`, a row with too few cells is an error.
        """
        if self._parquet is not None:
            cells = [
                pl.nth(i).cast(pl.Float64 if dtype.is_float() else pl.String).alias(str(i))
                for i, dtype in enumerate(self._parquet.collect_schema().dtypes())
            ]
            with blaming(self.path, *FAULTS):
                yield from self._parquet.select(cells).with_row_index(LINE, 1).collect_batches()
            return
        with blaming(self.path, *FAULTS), self.open() as text:
            for _ in range(line := self.dialect.start):
                text.readline()
            size = 0
            while block := _read(text, BLOCK_CHARACTERS):
                lines, size = block.count("\n"), size + len(block)
                packing.check_size(line + lines, self.width, size)
                yield self._without_summaries(self._split(block, line + 1, lines, ragged))
                line += lines

    def _split(self, text: str, first_line: int, lines: int, ragged: bool) -> pl.DataFrame:
        """Polars takes even rows. Only the csv module tells a short row from empty cells."""
        separator, schema = self.dialect.separator, {str(i): pl.String for i in range(self.width)}
        if separator == SPACES:
            tidy = pl.Series([text]).str.replace_all(r"[ \t\xa0]{2,}|[\t\xa0]", " ")
            text = tidy.str.replace_all(r"(?m)^ | $", "")[0]
        frame, commented = None, "#" in text and "\n#" in f"\n{text}"
        data = text.encode()
        separators = np.count_nonzero(np.frombuffer(data, np.uint8) == ord(separator))
        if separators == lines * (self.width - 1) and not commented:
            with suppress(pl.exceptions.PolarsError):
                frame = pl.read_csv(data, has_header=False, separator=separator, schema=schema)
                frame = frame.with_row_index(LINE, first_line)
        if frame is None:
            rows = list(self._uneven_rows(text, first_line, ragged))
            frame = pl.DataFrame(rows, {LINE: pl.UInt32, **schema}, orient="row")
        if any(blank in text for blank in ' \t\xa0"'.replace(separator, "")):
            frame = frame.with_columns(pl.col(pl.String).str.strip_chars().replace("", None))
        return frame.filter(pl.any_horizontal(pl.col(pl.String).is_not_null()))

    def _uneven_rows(self, text: str, first_line: int, ragged: bool) -> Iterator[list]:
        reader, line = csv.reader(io.StringIO(text), delimiter=self.dialect.separator), first_line
        for row in reader:
            more, fewer = "".join(row[self.width :]).strip(), len(row) < self.width
            comment = row and row[0].startswith("#") and (more or fewer or COMMENT.match(row[0]))
            if "".join(row).strip() and not comment:
                if "".join(row).count("\n") and (more or fewer or row[-1].endswith("\n")):
                    raise InputError(f"line {line}: a quotation mark is out of place")
                if more or (fewer and not ragged and not _is_summary(row)):
                    cause = f"{'more' if more else 'fewer'} cells than the usual {self.width}"
                    raise InputError(f"line {line} has {cause}")
                yield [line, *(cell or None for cell in (row + [""] * self.width)[: self.width])]
            line = first_line + reader.line_num

    def _without_summaries(self, block: pl.DataFrame) -> pl.DataFrame:
        """A person named Max has other rows too, or other ids beside him."""
        totals = [row for row in block.tail(SUMMARY_ROWS).rows() if _is_summary(row[1:])]
        lines = [line for line, first, *_ in totals if (block["0"] == (first or "")).sum() < 2]
        self.passed_over["rows of totals"] += len(lines)
        return block.filter(~pl.col(LINE).is_in(lines)) if lines else block

    def fault(self, block: pl.DataFrame, wrong: pl.Series, column: str, cause: str) -> InputError:
        """The error for the first `wrong` cell of a column."""
        row = block.filter(wrong).row(0, named=True)
        name = self.header[int(column)] if self.header else int(column) + 1
        value = "an empty cell" if row[column] is None else repr(str(row[column])[:60])
        return InputError(f"{self.path}: line {row[LINE]}, column {name}: {value} {cause}")


def _is_summary(row: Sequence[str | None]) -> bool:
    first, *rest = [cell.strip() for cell in row if cell and cell.strip()]
    return bool(SUMMARY.fullmatch(first)) and all(is_number(c) or c in NO_VALUE for c in rest)


def _read(text: IO[str], characters: int) -> str:
    """Whole lines. Accents are composed, so that names typed on different systems are equal."""
    block, rest = text.read(characters), text.readline(MAX_LINE_CHARACTERS)
    if len(rest) == MAX_LINE_CHARACTERS:
        raise InputError(f"a line is past the limit of {MAX_LINE_CHARACTERS:,} characters")
    block += rest
    if "\0" in block:
        raise UnicodeError
    if "(" in block:
        block = pl.Series([block]).str.replace_all(PRINTED, "$1")[0]
    return unicodedata.normalize(
        "NFC", block if block.endswith("\n") or not block else block + "\n"
    )
