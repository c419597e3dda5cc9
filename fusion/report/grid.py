"""A table of text, for the terminal, Markdown and LaTeX."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tabulate import LATEX_ESCAPE_RULES, tabulate

from fusion.metrics.digits import NONE
from fusion.metrics.measures import Measures
from fusion.report.folding import families

#: With more columns of intervals than this, LaTeX gets each beneath its value, to fit the page.
MAX_INLINE_INTERVALS = 2
_WITH_INTERVAL = re.compile(r"(\S+) \((\S+) to (\S+)\)")
_LATEX = str.maketrans(
    LATEX_ESCAPE_RULES | {"|": r"\textbar{}", "[": "{[}", "*": "{*}", "\n": " ", "\r": " "}
)


@dataclass(frozen=True)
class Grid:
    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""
    text_columns: int = 1

    def folded(self) -> tuple["Grid", dict[str, list[list[str]]]]:
        """A table of systems without its large families, and the rows of each of those."""
        found = families([row[0] for row in self.rows]) if self.header[0] == "System" else {}
        hidden = {label: [r for r in self.rows if r[0] in own] for label, own in found.items()}
        shown = [row for row in self.rows if not any(row[0] in own for own in found.values())]
        return replace(self, rows=shown), hidden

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
        """For booktabs. A heading may have a second line."""
        headings = [[self.header[0], ""], *([*h.split("\n"), ""][:2] for h in self.header[1:])]
        header = [list(line) for line in zip(*headings, strict=True) if any(line)]
        caption = f"{self.title}. {self.note}".strip().translate(_LATEX)
        lines = [
            r"\begin{table}[ht]",
            r"\centering\small\setlength{\tabcolsep}{4pt}",
            rf"\caption{{{caption}}}",
            rf"\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}",
            r"\toprule",
            *(" & ".join(cell.translate(_LATEX) for cell in line) + r" \\" for line in header),
            r"\midrule",
            *(line for row in self.rows for line in _latex_lines(row)),
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
        ]
        return "\n".join(lines) + "\n"


def _latex_lines(row: list[str]) -> list[str]:
    name, *cells = (cell.translate(_LATEX) for cell in row)
    matches = [_WITH_INTERVAL.fullmatch(cell) for cell in cells]
    lines = [[name, *cells]]
    if sum(map(bool, matches)) > MAX_INLINE_INTERVALS:
        values = (match[1] if match else cell for match, cell in zip(matches, cells, strict=True))
        intervals = (rf"{{\scriptsize ({m[2]}--{m[3]})}}" if m else "" for m in matches)
        lines = [[name, *values], ["", *intervals]]
    return [" & ".join(line) + r" \\" for line in lines]


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*<>|\[&]|(?<![a-zA-Z0-9])_", r"\\\g<0>", " ".join(text.split()))


def number(
    value: float | None, interval: Sequence[float] | None = None, scale: float = 1, digits: int = 3
) -> str:
    if value is None:
        return NONE
    values = value, *(interval or ())
    shown = [f"{scale * v:z.{digits}f}" if abs(v) < 1e5 else f"{v:.2g}" for v in values]
    return "{} ({} to {})".format(*shown) if interval else shown[0]


def percent(value: float | None, interval: Sequence[float] | None = None) -> str:
    return number(value, interval, 100)


def rate(measures: Measures, key: str) -> str:
    return percent(measures.get(key), measures.get(f"{key}_interval"))


def verdict(difference: Measures) -> str:
    low, high = difference["interval"]
    return "worse" if low > 0 else "better" if high < 0 else "not significant"
