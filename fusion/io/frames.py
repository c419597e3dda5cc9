"""Tables that are in memory already: pandas or polars frames, and mappings of columns."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

import narwhals
import numpy as np
import polars as pl
from torch import Tensor

from fusion.errors import InputError


def columns_of(table: Any) -> dict[str, Any] | None:
    """None if it is no such table. A mapping of paths is none either."""
    if isinstance(table, Mapping):
        if table and all(map(_names_files, table.values())):
            return None
        return {str(name): values for name, values in table.items()}
    frame = narwhals.from_native(table, eager_only=True, pass_through=True)
    if not isinstance(frame, narwhals.DataFrame):
        return None
    return {str(name): frame.get_column(name).to_native() for name in frame.columns}


def _names_files(value: Any) -> bool:
    if isinstance(value, list) and value:
        value = next((item for item in value if item is not None), None)
    return isinstance(value, str | PathLike | Mapping | None)


def as_polars(columns: Mapping[str, Any]) -> pl.DataFrame:
    try:
        return pl.DataFrame([_series(name, values) for name, values in columns.items()])
    except (pl.exceptions.PolarsError, TypeError, ValueError) as error:
        raise InputError(f"the columns do not make a table: {str(error).splitlines()[0]}") from None


def _series(name: str, values: Any) -> pl.Series:
    if isinstance(values, pl.Series):
        return values.alias(name)
    array = values.detach().cpu().numpy() if isinstance(values, Tensor) else np.asarray(values)
    if array.ndim != 1:
        raise ValueError(f"{name} has shape {array.shape}")
    if array.dtype != object:
        return pl.Series(name, array, nan_to_null=True)
    missing = values.isna() if hasattr(values, "isna") else [cell is None for cell in array]
    texts = [None if absent else str(cell) for cell, absent in zip(array, missing, strict=True)]
    return pl.Series(name, texts, pl.String)
