"""Reading a workbook as text, and writing text that a spreadsheet will not run."""

import csv
import io

import polars as pl

from fusion.errors import InputError

SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
FORMULA = r"'*[=+\-@\t\r]"


def only_sheet(workbook: bytes) -> str:
    """With semicolons between the cells."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(workbook))
        sheets = [book.get_sheet_by_name(n, load_merged_cells=False) for n in book.sheet_names]
    except CalamineError as error:
        raise InputError(str(error)) from None
    filled = [sheet for sheet in sheets if sheet.height]
    if len(filled) != 1:
        raise InputError(f"it has {len(filled)} sheets with data; give a workbook with one")
    text = io.StringIO()
    text.write("\n" * (filled[0].start or (0, 0))[0])
    csv.writer(text, delimiter=";", lineterminator="\n").writerows(
        [str(cell).removesuffix(".0") if isinstance(cell, float) else cell for cell in row]
        for row in filled[0].to_python()
    )
    return text.getvalue()


def spreadsheet_safe(frame: pl.DataFrame) -> pl.DataFrame:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    names = _guarded(pl.Series(frame.columns, dtype=pl.String))
    frame = frame.with_columns(_guarded(cells) for cells in frame if cells.dtype == pl.String)
    return frame.rename(dict(zip(frame.columns, names, strict=True)))


def _guarded(text: pl.Series) -> pl.Series:
    start = f"^({FORMULA})"  # Looking takes a fifth of the time of replacing.
    return text.str.replace(start, "'$1") if text.str.contains(start).any() else text


def as_text(cells: pl.Series) -> pl.Series:
    """Ids as they were before `spreadsheet_safe`."""
    text = cells.cast(pl.String)
    return text.str.replace(f"^'({FORMULA})", "$1") if text.str.starts_with("'").any() else text
