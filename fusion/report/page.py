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

from fusion.datasets.sample import EVAL
from fusion.evaluation.results import Results
from fusion.model.topology import FUSED, inputs_of
from fusion.report import figures
from fusion.report.drawing import topology
from fusion.report.summary import details, headline, remarks
from fusion.tensors import sample_per_class
from fusion.training.fusion_model import FusionModel

MAX_TRIALS = 50_000  # Of each class.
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
        yield "topology", topology(model)
    if not (summary := outcome.summary) or not (measures := summary.measures):
        return
    order = sorted(measures, key=lambda name: (name not in results.headline, measures[name]["eer"]))
    yield "det", figures.det(summary, order)
    labelled = outcome.trials.labelled.nonzero()[:, 0]
    rows = labelled[sample_per_class(outcome.trials.genuine[labelled], MAX_TRIALS, 0)]
    genuine, scores = outcome.trials.genuine[rows], {n: s[rows] for n, s in outcome.systems.items()}
    yield (
        "calibration",
        figures.calibration({n: scores[n] for n in order[:8] if n in results.headline}, genuine),
    )
    if without := measures.get(FUSED, {}).get("eer_without"):
        yield "contributions", figures.contributions(without, measures[FUSED]["eer"])
    if "cmc" in measures[order[0]]:
        yield "cmc", figures.cmc(summary, order)
    normalised = _normalised(model, scores) if model else {}
    shown = [name for name in order if name in normalised or not model][:MAX_HISTOGRAMS]
    panels = (
        {"Before normalisation": scores, "After normalisation": normalised}
        if model
        else {"Scores": scores}
    )
    if shown:
        yield (
            "histograms",
            figures.histograms(
                {t: {n: own[n] for n in shown} for t, own in panels.items()}, genuine
            ),
        )


@torch.no_grad()
def _normalised(model: FusionModel, scores: dict[str, Tensor]) -> dict[str, Tensor]:
    columns = [step.normalizer(inputs_of(step, scores)).unbind(1) for step in model.steps]
    pairs = zip(model.steps, columns, strict=True)
    return {n: c for step, own in pairs for n, c in zip(step.inputs, own, strict=True)}
