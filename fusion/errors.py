"""Faults in what the user gave us, and the checks of settings that raise them."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class InputError(ValueError):
    """A fault in what the user gave us. The message is one line: where, why, and the remedy."""


@contextmanager
def blaming(place: object, *faults: type[BaseException]) -> Iterator[None]:
    """Report input errors, failed file access and a library's `faults` as faults of `place`."""
    caught: tuple[type[BaseException], ...] = (InputError, OSError, *faults)
    try:
        yield
    except UnicodeError:
        raise InputError(f"{place}: this is not UTF-8 text; save it as UTF-8") from None
    except caught as error:
        cause = (getattr(error, "strerror", None) or str(error) or "unreadable").splitlines()[0]
        raise InputError(cause if cause.startswith(f"{place}") else f"{place}: {cause}") from None


def require_positive(place: str, most: Any = math.inf, **settings: Any) -> None:
    for name, value in settings.items():
        number = isinstance(value, int | float) and not isinstance(value, bool)
        if not number or not 0 < value <= most or math.isinf(value):
            limit = f" up to {most:g}" if most < math.inf else ""
            raise InputError(f"{place}: {name} must be a positive number{limit}, not {value!r}")


def require_count(place: str, least: int = 1, **settings: Any) -> None:
    for name, value in settings.items():
        if isinstance(value, bool) or not isinstance(value, int) or value < least:
            raise InputError(f"{place}: {name} must be a whole number from {least}, not {value!r}")


def require_choice(place: str, name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if value not in choices:
        listed = ", ".join(map(str, choices))
        raise InputError(f"{place}: {name} must be one of {listed}, not {value!r}")
