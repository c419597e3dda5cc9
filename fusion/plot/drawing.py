"""A drawing of a model's topology."""

from matplotlib.axes import Axes

from fusion.model.tree import Tree
from fusion.plot.canvas import INK, Model, drawing_on, fusion_of, short


def topology(model: Model, ax: Axes | None = None) -> Axes:
    """Scores on the left, in the order that the steps read them, and each step to their right."""
    tree = fusion_of(model).network_.tree
    with drawing_on(ax) as ax:
        _draw(tree, ax)
    return ax


def _draw(tree: Tree, axes: Axes) -> None:
    steps = {step.name: step for step in tree.steps}
    places: dict[str, tuple[int, float]] = {}

    def place(name: str) -> tuple[int, float]:
        if name not in places and name not in steps:
            places[name] = 0, -sum(depth == 0 for depth, _ in places.values())
        elif name not in places:
            depths, heights = zip(*map(place, steps[name].inputs), strict=True)
            places[name] = max(depths) + 1, (min(heights) + max(heights)) / 2
        return places[name]

    deepest, rows = place(tree.steps[-1].name)[0], len(tree.inputs)
    axes.set(xlim=(0, deepest + 0.5), ylim=(0.3 - rows, 0.7))
    axes.set_axis_off()
    for name, (x, y) in places.items():
        if name not in steps:
            axes.text(x - 0.03, y, short(name), ha="right", va="center")
            continue
        step = steps[name]
        for start, height in (places[source] for source in step.inputs):
            axes.plot([start, x - 0.6, x - 0.2, x], [height, height, y, y], "#8899aa", lw=0.9)
        lines = [short(name), step.normalizer.registered_name]
        lines += [step.fuser.caption()] if len(step.inputs) > 1 else []
        box = {"boxstyle": "round,pad=0.4", "facecolor": "#e8f1f8", "edgecolor": INK}
        axes.text(x, y, "\n".join(lines), ha="center", va="center", fontsize=8, bbox=box)
