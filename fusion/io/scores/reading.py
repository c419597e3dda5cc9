"""The user's settings, as they bear on one system's columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from os import PathLike
from pathlib import Path
from typing import Any

from fusion.errors import InputError


def as_list(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def as_path(value: Any) -> Path:
    if not isinstance(value, str | PathLike | int | float):
        raise InputError(f"expected the path of a file, not {type(value).__name__}")
    return Path(value if isinstance(value, PathLike) else str(value)).expanduser()


@dataclass(frozen=True)
class Reading:
    """`needed` are a model's inputs, and `system` is the file's name if there are several."""

    formats: Any = "auto"
    columns: Sequence[str] = ()
    missing: Any = None
    needed: Sequence[str] = ()
    system: str = ""
    is_key: bool = False

    @property
    def format(self) -> str | Sequence[str]:
        by_system = isinstance(self.formats, Mapping)
        return self.formats.get(self.system, "auto") if by_system else self.formats

    @property
    def format_setting(self) -> str:
        if self.is_key:
            return "data.key_format="
        return f"data.format={{{self.system}:…}}" if self.system else "data.format="

    def wanted(self, column: str) -> bool:
        patterns = self.columns or ["*"]
        return not self.is_key and any(self._answers_to(column, pattern) for pattern in patterns)

    def chosen(self, column: str) -> bool:
        """Named in full, so that it is a score whatever it looks like."""
        names = column, f"{self.system}.{column}"
        return any(name in self.columns or name in self.needed for name in names)

    def codes(self, column: str) -> list[str]:
        """What stands for a missing score."""
        by_score = self.missing if isinstance(self.missing, Mapping) else {"*": self.missing}
        lists = (codes for name, codes in by_score.items() if self._answers_to(column, str(name)))
        return [str(code) for codes in lists for code in as_list(codes)]

    def _answers_to(self, column: str, pattern: str) -> bool:
        names = (column, self.system, f"{self.system}.{column}") if self.system else (column,)
        return any(name == pattern or fnmatchcase(name, pattern) for name in names)
