"""The settings that say what to report, checked as early as each can be."""

from fusion.cli.config import Settings
from fusion.datasets.corpora import CorpusFolder
from fusion.datasets.manifest import Folder, manifest_columns
from fusion.evaluation.results import Detail
from fusion.io.scores.reading import as_list
from fusion.metrics.costs import require_priors
from fusion.metrics.groups import column_named, require_columns, side_columns
from fusion.report.latex import require_measures
from fusion.training.dataset import Dataset, Source, Workspace


def detail_of(settings: Settings) -> Detail:
    require_measures(as_list(settings["measures"]))
    require_priors(priors := as_list(settings["priors"]))
    return Detail(list(dict.fromkeys(map(str, as_list(settings["by"])))), priors)


def check_manifest(detail: Detail, source: Source, workspace: Workspace) -> None:
    """Before extraction. Names such as quality.x and voice_sex can only be confirmed after it."""
    if not detail.by or not isinstance(source, CorpusFolder):
        return
    if not (root := source.folder(workspace.cache)).is_dir():
        return
    columns = ["claim", "subject", "probe", *manifest_columns(Folder(root))]

    def possible(name: str) -> bool:
        tails = (name[start + 1 :] for start, letter in enumerate(name) if letter in "._")
        known = any(column_named(tail, [*columns, "model", "problem"]) for tail in (name, *tails))
        return known or name.startswith("quality")

    require_columns([name for name in detail.by if not possible(name)], [*columns, "quality.NAME"])


def check_trials(detail: Detail, dataset: Dataset) -> None:
    columns = (name for trials in dataset.splits.values() for name in side_columns(trials))
    require_columns(detail.by, dict.fromkeys(columns))
