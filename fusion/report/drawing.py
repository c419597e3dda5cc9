"""A drawing of a model's topology."""

from matplotlib.figure import Figure

from fusion.report.figures import INK, short
from fusion.training.fusion_model import FusionModel


def topology(model: FusionModel) -> Figure:
    """Scores on the left, in the order that the steps read them, and each step to their right."""
    steps = {step.name: step for step in model.steps}
    places: dict[str, tuple[int, float]] = {}

    def place(name: str) -> tuple[int, float]:
        if name not in places and name not in steps:
            places[name] = 0, -sum(depth == 0 for depth, _ in places.values())
        elif name not in places:
            depths, heights = zip(*map(place, steps[name].inputs), strict=True)
            places[name] = max(depths) + 1, (min(heights) + max(heights)) / 2
        return places[name]

    deepest, rows = place(model.steps[-1].name)[0], len(model.inputs)
    figure = Figure((6.4, max(2, min(0.33 * rows + 0.6, 12))))
    axes = figure.add_axes(
        (0.28, 0.02, 0.71, 0.96), xlim=(0, deepest + 0.5), ylim=(0.3 - rows, 0.7)
    )
    axes.set_axis_off()
    for name, (x, y) in places.items():
        if name not in steps:
            axes.text(x - 0.03, y, short(name), ha="right", va="center")
            continue
        step = steps[name]
        for start, height in (places[source] for source in step.inputs):
            axes.plot(
                [start, x - 0.6, x - 0.2, x], [height, height, y, y], color="#8899aa", linewidth=0.9
            )
        parts = [step.normalizer.registered_name, step.fuser.caption()][: len(step.inputs)]
        box = {"boxstyle": "round,pad=0.4", "facecolor": "#e8f1f8", "edgecolor": INK}
        axes.text(
            x, y, "\n".join([short(name), *parts]), ha="center", va="center", fontsize=8, bbox=box
        )
    return figure
