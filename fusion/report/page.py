"""`report.html`, and each of its figures as a PDF."""

import base64
import io
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

import jinja2
import torch
from matplotlib.figure import Figure
from torch import Tensor

from fusion.evaluation.breakdown import labelled_sample
from fusion.evaluation.results import Results
from fusion.model.tree import FUSED, Tree
from fusion.report import figures
from fusion.report.drawing import topology
from fusion.report.summary import details, headline, remarks
from fusion.splits import EVAL

MAX_HISTOGRAMS = 16
CAPTIONS = {
    "topology": "The fusion tree. Each step normalises its inputs and then fuses them.",
    "det": "DET curves on eval, on probit axes. The EER lies on the dotted line.",
    "calibration": "Calibration on eval: a well calibrated system follows the dotted line.",
    "contributions": "What each input contributes on eval. The dashed line withholds nothing.",
    "cmc": "Closed-set identification on eval.",
    "histograms": "Eval scores. Each class is drawn to the same height.",
}


def write_report(folder: Path, results: Results) -> None:
    pictures = []
    (folder / "figures").mkdir()
    with figures.styled():
        for name, figure in _figures(results):
            figure.savefig(folder / "figures" / f"{name}.pdf", metadata={"CreationDate": None})
            figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
            pictures.append((name, CAPTIONS[name], base64.b64encode(svg.getvalue()).decode()))
    template = files("fusion.report").joinpath("page.html").read_text("utf-8")
    page = jinja2.Environment(autoescape=True).from_string(template)
    text = page.render(
        notes=remarks(results),
        headline=headline(results),
        leading=results.headline if len(results.headline) == 1 else [],
        pictures=pictures,
        details=details(results),
    )
    (folder / "report.html").write_text(text, "utf-8")


def _figures(results: Results) -> Iterator[tuple[str, Figure]]:
    outcome, model = results.outcomes[EVAL], results.model
    if model:
        yield "topology", topology(model.network_.tree)
    if not (summary := outcome.summary) or not (measures := summary.measures):
        return
    order = sorted(measures, key=lambda name: (name not in results.headline, measures[name]["eer"]))
    yield "det", figures.det(summary, order)
    rows = labelled_sample(outcome.trials)
    genuine, scores = outcome.trials.genuine[rows], {n: s[rows] for n, s in outcome.systems.items()}
    ratios = {name: scores[name] for name in order[:8] if name in results.headline}
    yield "calibration", figures.calibration(ratios, genuine)
    if without := measures.get(FUSED, {}).get("eer_without"):
        yield "contributions", figures.contributions(without, measures[FUSED]["eer"])
    if "cmc" in measures[order[0]]:
        yield "cmc", figures.cmc(summary, order)
    panels = {"Scores": scores}
    if model:
        normalised = _normalised(model.network_.tree, scores)
        panels = {"Before normalisation": scores, "After normalisation": normalised}
        order = [name for name in order if name in normalised]
    if order:
        yield "histograms", figures.histograms(panels, order[:MAX_HISTOGRAMS], genuine)


@torch.no_grad()
def _normalised(tree: Tree, scores: dict[str, Tensor]) -> dict[str, Tensor]:
    columns: dict[str, Tensor] = {}
    for step in tree.steps:
        columns.update(zip(step.inputs, step.normalizer(step.gather(scores)).T, strict=True))
    return columns
