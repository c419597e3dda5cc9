"""Reading numbers and labels from text cells."""

from collections.abc import Sequence

import polars as pl

from fusion.io.dialect import NO_VALUE
from fusion.io.table import Table
from fusion.trials import GENUINE, IMPOSTOR, SPOOF

NOT_GENUINE = 3  # Another person or a spoof, as the attack column may say.
LABEL_WORDS = {
    GENUINE: "1 true yes target tgt genuine client mated match same bonafide wahr vrai verdadero",
    IMPOSTOR: "nontarget imp impostor imposter nonmated nonmatch different",
    NOT_GENUINE: "0 -1 false no falsch faux falso",
    SPOOF: "spoof attack",
}
LABELS = {word: label for label, words in LABEL_WORDS.items() for word in words.split()}
GROUPED = r"^[-+]?[1-9]\d{0,2}(,\d{3})+$"
FRACTION = r"^\[*[-+−]?(\d{0,3}(,\d{3})+\.|\d{0,3}(\.\d{3})+,|\d*[.,])\d+(e[-+]?\d+)?\]*"
FRACTION += r"\s*(%|[a-zA-Z]{1,2})?$"  # With any unit.
LOOKED_AT = 100_000


def label_words(cells: pl.Series) -> pl.Series:
    """In the spelling of LABELS. NumPy saves a label as 1.000000e+00."""
    words = cells.cast(pl.String).str.to_lowercase().str.replace(r"^(non|bona)[-_ ]", "$1")
    return words.str.replace("−", "-").str.replace(r"^\+?(-?[01])([.,]0+)?(e[-+]0+)?$", "$1")


def loosely(ids: pl.Series) -> pl.Series:
    """Without the differences that typing an id again may make."""
    return ids.str.normalize("NFKC").str.to_lowercase().str.strip_chars_end(".")


def has_fractions(cells: pl.Series) -> bool:
    return cells.dtype.is_float() or cells.str.contains(FRACTION).any()


def mostly_numbers(cells: pl.Series) -> bool:
    plain = cells.cast(pl.Float64, strict=False).is_not_null()
    return 2 * len(cells.filter(plain | cells.str.contains(FRACTION))) >= len(cells)


def read_labels(table: Table, block: pl.DataFrame, column: str) -> pl.Series:
    """Label codes, null where the cell is empty."""
    cells = block[column].cast(pl.String)
    distinct = cells.drop_nulls().unique()
    meaning = {**dict.fromkeys(NO_VALUE), **LABELS}
    words = dict(zip(distinct, label_words(distinct), strict=True))
    if unknown := [cell for cell, word in words.items() if word not in meaning]:
        cause = "is not a label; use target, nontarget and spoof, or 1 and 0"
        raise table.fault(block, cells.is_in(unknown), column, cause)
    codes = {cell: meaning[word] for cell, word in words.items()}
    return cells.replace_strict(codes, default=None, return_dtype=pl.Int8).cast(pl.Int8)


def _values(cells: pl.Series, codes: Sequence[str]) -> pl.Series:
    """The cells with every way of saying "no score" made null."""
    absent = cells.str.to_lowercase().is_in([*NO_VALUE, *(code.lower() for code in codes)])
    values = cells.set(absent.fill_null(False), None)
    return values.str.strip_chars("[] ").str.replace("−", "-", literal=True)


def is_text(cells: pl.Series, codes: Sequence[str]) -> bool:
    """Whether a column holds words or ids such as 007, and not scores with a few bad cells."""
    if cells.dtype != pl.String:
        return False
    values = _values(cells.head(LOOKED_AT), codes).drop_nulls()
    padded = values.str.contains(r"^0\d+$").any()
    return not has_fractions(values) and (padded or not mostly_numbers(values))


def with_plain_numbers(block: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
    """Those of the columns that need no closer look, converted together on all the cores."""
    numbers = block.select(pl.col(columns).cast(pl.Float64, strict=False))
    return block.with_columns(n for n in numbers if n.null_count() == block[n.name].null_count())


def read_numbers(table: Table, block: pl.DataFrame, column: str, codes: Sequence[str]) -> pl.Series:
    """Scores, null where missing or equal to one of the failure `codes`."""
    cells = block[column]
    numbers = cells.cast(pl.Float64, strict=False)
    if numbers.null_count() > cells.null_count():
        cells = _values(cells, codes)
        commas = cells.str.contains(",", literal=True)
        if commas.any():
            mixed = cells.str.contains(".", literal=True).any()
            grouped = cells.filter(commas).str.contains(GROUPED).all()
            if mixed or (grouped and table.dialect.separator != ";"):
                cause = "may have a decimal comma or a thousands separator; write it with a point"
                raise table.fault(block, commas, column, cause)
        numbers = cells.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        if numbers.null_count() > cells.null_count():
            cause = "is not a number; if it means no score, list it in data.missing"
            raise table.fault(block, numbers.is_null() & cells.is_not_null(), column, cause)
    failures = pl.Series(codes, dtype=pl.String).cast(pl.Float64, strict=False).drop_nulls()
    if len(failures):
        # A float32 column holds a code such as -999.9 only roughly.
        rounded = failures.cast(pl.Float32).cast(pl.Float64)
        exact_or_rounded = pl.concat([failures, rounded.filter(rounded.is_finite())])
        numbers = numbers.replace(exact_or_rounded.unique().to_list(), None)
    return numbers.fill_nan(None)
