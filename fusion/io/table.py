"""Delimited text, spreadsheets and Parquet, read as blocks of text cells with line numbers."""

import csv
import io
import lzma
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import fsspec
import polars as pl

from fusion.errors import InputError, blaming
from fusion.io.dialect import SPACES, Dialect, sniff

LINE = "\0line"
END = "\x01"  # Put after each line's last cell, to tell a short row from one with empty cells.
BLOCK_CHARACTERS = 2**23
SAMPLE_CHARACTERS = 2**16
MAX_LINE_CHARACTERS = 2**22
MAX_ROWS = 100_000_000
MAX_CELLS = 1_500_000_000
SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
FORMULA = r"'*[=+\-@\t\r]"
FAULTS = (EOFError, csv.Error, lzma.LZMAError, zipfile.BadZipFile, zlib.error)


class Table:
    """One file's `header` (None if it has none), its first `rows`, and all its rows as `blocks`.

    Args:
        is_known: Whether a plain name is one that marks the header.
        separator: Forces the separator.
    """

    def __init__(self, path: Path, is_known: Callable[[str], bool], separator: str = "") -> None:
        self.path, self.suffix = path, path.suffix.lower()
        self._sheet: str | None = None
        with blaming(path, *FAULTS, pl.exceptions.PolarsError):
            if self.suffix == ".parquet":
                self._parquet = pl.scan_parquet(path, glob=False)
                self.dialect = Dialect(";", self._parquet.collect_schema().names(), 0, [])
                self._check_size(self._parquet.select(pl.len()).collect().item())
            else:
                if self.suffix in SPREADSHEETS:
                    self._sheet, separator = _first_sheet(path), ";"
                with self._open() as text:
                    lines = _read(text, SAMPLE_CHARACTERS).split("\n")[:300]
                    while len(lines) < 20 and (more := _read(text, 1)):
                        lines[-1:] = more.split("\n")
                self.dialect = sniff(lines, is_known, separator)
        self.header, self.rows = self.dialect.header, self.dialect.rows
        self.width = self.dialect.width

    @contextmanager
    def _open(self) -> Iterator[IO[str]]:
        if self._sheet is not None:
            yield io.StringIO(self._sheet)
            return
        compression = fsspec.utils.infer_compression(self.path.name.lower())
        with self.path.open("rb") as raw:
            unpacked = fsspec.compression.compr[compression](raw, mode="rb")
            yield io.TextIOWrapper(unpacked, encoding="utf-8-sig")

    def blocks(self, ragged: bool = False) -> Iterator[pl.DataFrame]:
        """Columns "0", "1", ... and LINE. Empty cells are null; empty rows and comments are gone.

        Unless `ragged`, a row with too few cells is an error.
        """
        with blaming(self.path, *FAULTS, pl.exceptions.PolarsError):
            if self.suffix == ".parquet":
                yield from self._parquet_blocks()
                return
            with self._open() as text:
                for _ in range(self.dialect.start):
                    text.readline()
                line = self.dialect.start
                while block := _read(text, BLOCK_CHARACTERS):
                    yield self._parse(block, line + 1, ragged)
                    line += block.count("\n")
                    self._check_size(line)

    def _check_size(self, rows: int) -> None:
        if rows > MAX_ROWS or rows * self.dialect.width > MAX_CELLS:
            raise InputError(f"it is past the limit of {MAX_ROWS:,} rows or {MAX_CELLS:,} cells")

    def _parquet_blocks(self) -> Iterator[pl.DataFrame]:
        schema = self._parquet.collect_schema()
        cells = [
            pl.nth(i).cast(pl.Float64 if dtype.is_float() else pl.String).alias(str(i))
            for i, dtype in enumerate(schema.dtypes())
        ]
        yield from self._parquet.select(cells).with_row_index(LINE, 1).collect_batches()

    def _parse(self, text: str, first_line: int, ragged: bool) -> pl.DataFrame:
        separator = self.dialect.separator
        if separator == SPACES:
            tidy = pl.Series([text]).str.replace_all(r"[ \t\xa0]{2,}|[\t\xa0]", " ")
            text = tidy.str.replace_all(r"(?m)^ | $", "")[0]
        names = [str(i) for i in range(self.width + 1)]
        data = text.encode().replace(b"\n", f"{separator}{END}\n".encode())
        try:
            frame = pl.read_csv(
                data,
                has_header=False,
                separator=separator,
                schema=dict.fromkeys(names, pl.String),
                truncate_ragged_lines=True,
                extra_columns="ignore",
                missing_columns="insert",
            )
        except pl.exceptions.ComputeError:
            odd = next((i for i, line in enumerate(text.split("\n")) if line.count('"') % 2), 0)
            raise InputError(f"line {first_line + odd}: a quotation mark is out of place") from None
        if any(blank in text for blank in ' \t\xa0"'.replace(separator, "")):
            frame = frame.select(pl.all().str.strip_chars().replace("", None))
        frame = frame.with_row_index(LINE, first_line)
        last, beyond = (pl.col(name) for name in names[-2:])
        regular = (beyond == END).fill_null(False) & pl.col("0").is_not_null()
        if "#" not in text and frame.select(regular.all()).item():
            return frame.drop(names[-1])

        short = (last == END).fill_null(True) & beyond.is_null()
        if separator != SPACES:
            short = pl.any_horizontal(pl.col(names[:-1]) == END).fill_null(False)
        frame = frame.with_columns(pl.col(names).replace(END, None), short=short)
        irregular = pl.col("short") | beyond.is_not_null()
        first = pl.col("0").fill_null("")
        comment = first.str.contains(r"^#(\s|$)") | (first.str.starts_with("#") & irregular)
        frame = frame.filter(pl.any_horizontal(pl.col(names).is_not_null()) & ~comment)
        faults = {"more": beyond.is_not_null(), "fewer": pl.col("short") & (not ragged)}
        for cause, wrong in faults.items():
            if len(lines := frame.filter(wrong)[LINE]):
                raise InputError(f"line {lines[0]} has {cause} cells than the usual {self.width}")
        return frame.drop(names[-1], "short")

    def fault(self, block: pl.DataFrame, wrong: pl.Series, column: str, cause: str) -> InputError:
        """The error for the first `wrong` cell of a column."""
        row = block.filter(wrong).row(0, named=True)
        name = self.header[int(column)] if self.header else int(column) + 1
        value = "an empty cell" if row[column] is None else repr(str(row[column])[:60])
        return InputError(f"{self.path}: line {row[LINE]}, column {name}: {value} {cause}")


def as_text(cells: pl.Series) -> pl.Series:
    """Ids as they were before `spreadsheet_safe`."""
    text = cells.cast(pl.String)
    return text.str.replace(f"^'({FORMULA})", "$1") if text.str.starts_with("'").any() else text


def spreadsheet_safe(frame: pl.DataFrame) -> pl.DataFrame:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    guarded = pl.col(pl.String).str.replace(f"^({FORMULA})", "'$1")
    names = pl.DataFrame({"name": frame.columns}).select(guarded)["name"]
    return frame.with_columns(guarded).rename(dict(zip(frame.columns, names, strict=True)))


def _read(text: IO[str], characters: int) -> str:
    """Whole lines. Accents are composed, so that names typed on different systems are equal."""
    block, rest = text.read(characters), text.readline(MAX_LINE_CHARACTERS)
    if len(rest) == MAX_LINE_CHARACTERS:
        raise InputError(f"a line is past the limit of {MAX_LINE_CHARACTERS:,} characters")
    block += rest
    if "\0" in block:
        raise UnicodeError
    ended = block if block.endswith("\n") or not block else block + "\n"
    return unicodedata.normalize("NFC", ended)


def _first_sheet(path: Path) -> str:
    from python_calamine import CalamineError, CalamineWorkbook

    with blaming(path, CalamineError), path.open("rb") as file:
        book = CalamineWorkbook.from_filelike(file)
        sheets = [book.get_sheet_by_name(name) for name in book.sheet_names]
        filled = [sheet for sheet in sheets if sheet.height]
        if len(filled) != 1:
            raise InputError(f"it has {len(filled)} sheets with data; give a workbook with one")
        rows = filled[0].to_python()
    text = io.StringIO("\n" * (filled[0].start or (0, 0))[0])
    text.seek(0, io.SEEK_END)
    csv.writer(text, delimiter=";", lineterminator="\n").writerows(
        [str(cell).removesuffix(".0") if isinstance(cell, float) else cell for cell in row]
        for row in rows
    )
    return text.getvalue()
