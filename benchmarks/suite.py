"""The fusion suite: our default beside four peers, what quality gains, and what objectives do."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from scipy.stats import wilcoxon

import fusion
from benchmarks.inputs import Bench, on_real_data, parser_for
from benchmarks.suite_peers import PEERS, peer_scores
from benchmarks.suite_tasks import Split, Task, face_finger, tasks
from fusion.cli.build import build_model
from fusion.metrics.bootstrap import Bootstrap, interval
from fusion.metrics.costs import OperatingPoint, cllr
from fusion.metrics.objectives import Objective
from fusion.report.grid import Grid, number, percent
from fusion.trials import Trials

OURS, REFERENCE = "Ours", "Logistic"
MEASURES = {"EER %": fusion.Roc.eer, "Minimum Cllr": fusion.Roc.min_cllr, "Cllr": cllr}
OBJECTIVES, TARGET_FAR = ("cllr", "dcf", "a_dcf", "frr"), 0.001
OBJECTIVE_SPLITS = 4  # Of a task, since training by gradient takes ten times as long.
REPLICATES = 400

System = Callable[[Trials, Trials], torch.Tensor]


@torch.no_grad()
def our_scores(bench: Bench, overrides: Sequence[str], dev: Trials, test: Trials) -> torch.Tensor:
    model = build_model(bench.settings("data=scores", *overrides)).fit(dev.to(bench.device))
    return model(test.to(bench.device)).cpu()


def run(system: System, splits: Sequence[Split]) -> list[torch.Tensor]:
    return [system(dev, test) for dev, test in splits]


def mean_measures(scores: Sequence[torch.Tensor], splits: Sequence[Split]) -> np.ndarray:
    rocs = [fusion.Roc(s, test.genuine) for s, (_, test) in zip(scores, splits, strict=True)]
    return np.mean([[measure(roc) for measure in MEASURES.values()] for roc in rocs], 0)


def geometric_mean(ratios: np.ndarray) -> np.ndarray:
    return np.exp(np.log(ratios).mean(0))


def paired_interval(by_split: Sequence[torch.Tensor]) -> list[float]:
    """From each split's replicates of a difference. Two halves share no people, so they are
    averaged; further deals are of the same people, so they only steady the limits."""
    deals = [torch.stack(by_split[i : i + 2]).mean(0) for i in range(0, len(by_split), 2)]
    return np.mean([interval(deal, -torch.inf) for deal in deals], 0).tolist()


def eer_against(scores: dict[str, list[torch.Tensor]], peer: str, task: Task) -> list[float]:
    differences = []
    for split, (_, test) in enumerate(task.splits):
        pair = {name: scores[name][split] for name in (OURS, peer)}
        drawn = fusion.summarise(test, pair, replicates=REPLICATES).replicates
        differences.append(drawn[OURS]["eer"] - drawn[peer]["eer"])
    return paired_interval(differences)


def peers(bench: Bench, overrides: Sequence[str]) -> list[Grid]:
    systems = {name: partial(peer_scores, name) for name in PEERS}
    systems[OURS] = partial(our_scores, bench, overrides)
    names, found, verdicts = [], [], []
    for task in tasks(bench):
        scores = {name: run(system, task.splits) for name, system in systems.items()}
        measured = {name: mean_measures(scores[name], task.splits) for name in systems}
        best = min(PEERS, key=lambda name: measured[name][0])
        difference = percent(measured[OURS][0] - measured[best][0], eer_against(scores, best, task))
        names.append(task.name)
        found.append(list(measured.values()))
        verdicts.append(difference)
    grids = []
    for title, table in zip(MEASURES, np.moveaxis(found, 2, 0), strict=True):
        shown = percent if "%" in title else partial(number, digits=4)
        rows = [[name, *map(shown, row)] for name, row in zip(names, table, strict=True)]
        ratios = geometric_mean(table / table[:, [list(systems).index(REFERENCE)]])
        rows.append(["Geometric mean of the ratios to logistic", *map(number, ratios)])
        grids.append(Grid(title, ["Task", *systems], rows))
    grids[0].header.append("Ours − the best peer")
    for row, verdict in zip(grids[0].rows, [*verdicts, ""], strict=True):
        row.append(verdict)
    return grids


def quality(bench: Bench, overrides: Sequence[str]) -> list[Grid]:
    splits, rows = face_finger(bench), []
    for setting in ("quality=false", "quality=true"):
        scores = run(partial(our_scores, bench, [*overrides, setting]), splits)
        eer, *costs = mean_measures(scores, splits)
        rows.append([setting, percent(eer), *(number(cost, digits=4) for cost in costs)])
    return [Grid("face_finger", ["Setting", *MEASURES], rows)]


def objectives(bench: Bench, overrides: Sequence[str]) -> list[Grid]:
    """Each objective's measure on eval, over that of the default. A * marks a clear change."""
    overrides = [*overrides, f"operating_point.far={TARGET_FAR}"]
    goals = [Objective(name, OperatingPoint(far=TARGET_FAR)) for name in OBJECTIVES]
    rows, ratios = [], []
    for task in tasks(bench):
        splits, cells = task.splits[:OBJECTIVE_SPLITS], []
        plain = run(partial(our_scores, bench, overrides), splits)
        for goal in goals:
            tuned = run(partial(our_scores, bench, [*overrides, f"objective={goal.name}"]), splits)
            cells.append(_change(goal, plain, tuned, splits))
        ratios.append([ratio for ratio, _ in cells])
        rows.append([task.name, *(number(ratio) + "*" * clear for ratio, clear in cells)])
    tests = wilcoxon(np.log(ratios), alternative="less", zero_method="zsplit").pvalue
    rows.append(["Geometric mean", *map(number, geometric_mean(np.array(ratios)))])
    rows.append(["p of a signed-rank test over the tasks", *map(number, tests)])
    return [Grid("Objectives", ["Task", *map(str, goals)], rows, objectives.__doc__ or "")]


def _change(
    goal: Objective, before: list[torch.Tensor], after: list[torch.Tensor], splits: Sequence[Split]
) -> tuple[float, bool]:
    """The ratio of the measures, and whether the paired interval of their difference omits 0."""
    measures, differences = [], []
    for *pair, (_, test) in zip(before, after, splits, strict=True):
        bootstrap = Bootstrap(test, REPLICATES)
        (old, olds), (new, news) = (goal.resampled(s, test.labels, bootstrap) for s in pair)
        measures.append([old, new])
        differences.append(news - olds)
    (old, new), (low, high) = np.mean(measures, 0), paired_interval(differences)
    return new / old if new != old else 1.0, low > 0 or high < 0


def main() -> None:
    tables = {table.__name__: table for table in (peers, quality, objectives)}
    parser = parser_for(__doc__)
    parser.add_argument("--tables", nargs="+", choices=tables, default=["peers", "quality"])
    parser.add_argument("--set", nargs="+", default=[], help="our settings, such as f1=mixture")
    with on_real_data(parser) as (bench, arguments):
        for name in arguments.tables:
            for grid in tables[name](bench, arguments.set):
                print(grid.markdown(), flush=True)


if __name__ == "__main__":
    main()
