"""A table of text, for the terminal, Markdown and LaTeX."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from tabulate import LATEX_ESCAPE_RULES, tabulate

NONE = "-"
_LATEX = str.maketrans(
    LATEX_ESCAPE_RULES | {"|": r"\textbar{}", "[": "{[}", "*": "{*}", "\n": " ", "\r": " "}
)


@dataclass(frozen=True)
class Grid:
    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""

    def _tabulated(self, style: str, header: list[str], rows: list[list[str]]) -> str:
        aligned = ["left", *["right"] * (len(header) - 1)] if rows else None
        return tabulate(rows, header, style, disable_numparse=True, colalign=aligned)

    def text(self) -> str:
        return f"{self._tabulated('simple', self.header, self.rows)}\n{self.note}".rstrip() + "\n"

    def markdown(self) -> str:
        header, *rows = ([markdown_text(cell) for cell in row] for row in (self.header, *self.rows))
        body = f"{self._tabulated('pipe', header, rows)}\n\n{markdown_text(self.note)}"
        return f"### {markdown_text(self.title)}\n\n{body.rstrip()}\n"

    def latex(self) -> str:
        header, *rows = ([c.translate(_LATEX) for c in row] for row in (self.header, *self.rows))
        caption = f"{self.title}. {self.note}".strip().translate(_LATEX)
        body = self._tabulated("latex_raw", header, rows)
        lines = r"\begin{table}[ht]", r"\centering", rf"\caption{{{caption}}}", body, r"\end{table}"
        return "\n".join(lines) + "\n"


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*<>|\[&]|(?<![a-zA-Z0-9])_", r"\\\g<0>", " ".join(text.split()))


def number(
    value: float | None, interval: Sequence[float] | None = None, scale: float = 1, digits: int = 3
) -> str:
    if value is None:
        return NONE
    values = value, *(interval or ())
    shown = [f"{scale * v:.{digits}f}" if abs(v) < 1e5 else f"{v:.2g}" for v in values]
    return "{} ({} to {})".format(*shown) if interval else shown[0]


def percent(value: float | None, interval: Sequence[float] | None = None) -> str:
    return number(value, interval, 100)
