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
        sheets = [book.get_sheet_by_name(name) for name in book.sheet_names]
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
    guarded = pl.col(pl.String).str.replace(f"^({FORMULA})", "'$1")
    names = pl.DataFrame({"name": frame.columns}).select(guarded)["name"]
    return frame.with_columns(guarded).rename(dict(zip(frame.columns, names, strict=True)))


def as_text(cells: pl.Series) -> pl.Series:
    """Ids as they were before `spreadsheet_safe`."""
    text = cells.cast(pl.String)
    return text.str.replace(f"^'({FORMULA})", "$1") if text.str.starts_with("'").any() else text
