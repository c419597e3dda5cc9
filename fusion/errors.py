from collections.abc import Iterator
from contextlib import contextmanager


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
