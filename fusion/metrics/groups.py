"""Dividing trials by the values of a side column, or by bins of a numeric one."""

import re
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import polars as pl
import torch
from torch import Tensor

from fusion.errors import InputError
from fusion.trials import Trials

MAX_GROUPS, MAX_UNBINNED, BINS = 24, 10, 4
NO_VALUE, OTHERS = "(none)", "(others)"
#: These name things, even if they do so with numbers.
IDS = re.compile(r"(.+[._])?(claim|subject|probe|model|session|attack|id)")


def side_columns(trials: Trials) -> list[str]:
    return [*trials.ids.columns, *trials.quality]


def column_named(name: str, columns: Collection[str]) -> str | None:
    """Readers change the case and punctuation of headers, so neither has to match."""

    def plain(text: str) -> str:
        return re.sub(r"[\s_.-]+", "_", text.strip().lower())

    alike = (column for column in columns if plain(column) == plain(name))
    return name if name in columns else next(alike, None)


def require_columns(names: Sequence[str], columns: Collection[str]) -> None:
    if unknown := [name for name in names if not column_named(name, columns)]:
        known = f"choose from {', '.join(columns)}" if columns else "the trials have only scores"
        raise InputError(f"by: there is no side column named '{unknown[0]}'; {known}")


def groups_of(trials: Trials, column: str) -> Iterator[tuple[str, Tensor]]:
    """Each value's name and the mask of its trials. The rarest of many values share a group."""
    if column in trials.quality:
        values = pl.Series(trials.quality[column].cpu().numpy(), nan_to_null=True)
    else:
        values = trials.ids[column]
    texts = values.cast(pl.String)
    if not IDS.fullmatch(column):
        texts = _binned(values.cast(pl.Float64, strict=False)).fill_null(texts)
    counts = texts.drop_nulls().rename("value").value_counts()
    ranked = counts.sort("count", "value", descending=[True, False])["value"]
    names = sorted(ranked.head(MAX_GROUPS), key=_natural_order)
    masks = {name: texts.eq_missing(name) for name in names}
    masks |= {OTHERS: ~texts.is_in(names).fill_null(True)} if len(ranked) > len(names) else {}
    if texts.has_nulls():
        masks[NO_VALUE] = texts.fill_null(NO_VALUE) == NO_VALUE
    for name, mask in masks.items():
        yield name, torch.from_numpy(mask.to_numpy()).to(trials.labels.device)


def _binned(numbers: pl.Series) -> pl.Series:
    """The range of each number's quartile. All are null if the numbers are few enough to list."""
    values = numbers.to_numpy()
    known = np.isfinite(values)
    distinct = np.unique(values[known])
    names = pl.Series([None], dtype=pl.String)
    if len(distinct) <= MAX_UNBINNED:
        return names.new_from_index(0, len(values))
    quartiles = np.quantile(values[known], np.arange(1, BINS) / BINS, method="lower")
    highs = np.unique([*quartiles.clip(max=distinct[-2]), distinct[-1]])
    lows = [distinct[0], *distinct[np.searchsorted(distinct, highs[:-1], side="right")]]
    ends = _distinctly({*lows, *highs})
    ranges = [
        ends[low] if low == high else f"{ends[low]} to {ends[high]}"
        for low, high in zip(lows, highs, strict=True)
    ]
    return names.append(pl.Series(ranges))[np.where(known, 1 + np.searchsorted(highs, values), 0)]


def _distinctly(numbers: set[float]) -> dict[float, str]:
    """With three significant digits, or as many more as tell them apart."""
    for digits in range(3, 18):
        texts = {
            number: np.format_float_positional(number, digits, fractional=False, trim="-")
            for number in numbers
        }
        whole_are_exact = all(float(text) == n for n, text in texts.items() if n == round(n))
        if whole_are_exact and len(set(texts.values())) == len(numbers):
            break
    return texts


def _natural_order(name: str) -> tuple[float, str]:
    leading = re.match(r"-?\d+(\.\d+)?", name)
    return float(leading[0]) if leading else np.inf, re.sub(r"\d+", lambda n: n[0].zfill(20), name)
