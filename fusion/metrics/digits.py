"""Numbers as text, with no more digits than their intervals support."""

import math
from collections.abc import Sequence

NONE = "-"
MAX_DECIMALS = 6


def rounded(value: float | None, interval: Sequence[float] | None, scale: float = 1) -> list[str]:
    """The value and any limits, to the first significant digit of the interval's half width.

    If that digit is a 1 or a 2 the next is kept too, and so is a small value's first, since it is
    not zero. Without an interval there are three significant digits.
    """
    if value is None or math.isnan(value):
        return [NONE]
    known = interval and all(map(math.isfinite, interval))
    value, *limits = (scale * number for number in (value, *(interval if known else ())))  # type: ignore[misc]
    if abs(value) >= 1e5:
        return [f"{number:.2g}" for number in (value, *limits)]
    half_width = (limits[1] - limits[0]) / 2 if limits else 0
    decimals = _place(half_width / 3) if half_width else _place(abs(value) / 100) if value else 0
    if value and not round(value, decimals):
        decimals = _place(abs(value))
    return [f"{number:z.{decimals}f}" for number in (value, *limits)]


def _place(number: float) -> int:
    """The decimals that show the first significant digit."""
    return min(max(-math.floor(math.log10(number)), 0), MAX_DECIMALS)


def supported(value: float | None, interval: Sequence[float] | None, scale: float = 1) -> str:
    texts = rounded(value, interval, scale)
    return "{} ({} to {})".format(*texts) if len(texts) > 1 else texts[0]
