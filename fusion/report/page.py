"""`report.html`, and each of its figures as a PDF."""

import base64
import io
import re
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.transforms import Bbox

from fusion.evaluation.results import Results
from fusion.plot.canvas import styled
from fusion.report.answer import answer
from fusion.report.figures import Picture, pictures
from fusion.report.groups import group_grids
from fusion.report.summary import against_spoofs, details, headline, remarks
from fusion.report.worst import worst_grids
from fusion.splits import EVAL

#: How a score file's account of its columns reads. Every other note may be a warning.
ACCOUNT = re.compile(r" has (scores|quality|ids and labels): ")
PADDING = 0.04  # Inches.


def write_report(folder: Path, results: Results, worst: dict[str, Any]) -> None:
    (folder / "figures").mkdir()
    with styled():
        figures = {picture.name: _saved(picture, folder) for picture in pictures(results)}
    summary, notes = results.outcomes[EVAL].summary, remarks(results)
    template = files("fusion.report").joinpath("page.html").read_text("utf-8")
    page = jinja2.Environment(autoescape=True).from_string(template)
    text = page.render(
        answer=answer(results),
        notes=[note for note in notes if not ACCOUNT.search(note)],
        accounts=[note for note in notes if ACCOUNT.search(note)],
        headline=headline(results),
        leading=summary and summary.reference,
        spoofs=against_spoofs(results),
        groups=list(group_grids(summary)),
        figures=figures,
        worst=worst_grids(worst),
        details=details(results),
    )
    (folder / "report.html").write_text(text, "utf-8")


def _saved(picture: Picture, folder: Path) -> dict[str, str]:
    """The page grows to hold any long label. It is measured once, for both formats."""
    name, caption, figure = picture
    drawn = figure.get_tightbbox(FigureCanvasAgg(figure).get_renderer())
    page = Bbox.union([figure.bbox_inches, drawn.padded(PADDING)])
    pdf, svg = folder / "figures" / f"{name}.pdf", io.BytesIO()
    figure.savefig(pdf, bbox_inches=page, metadata={"CreationDate": None})
    figure.savefig(svg, bbox_inches=page, format="svg", metadata={"Date": None})
    return {"caption": caption, "svg": base64.b64encode(svg.getvalue()).decode()}
