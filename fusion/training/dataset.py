"""The trials that a run trains and tests on, from score files or from a corpus and its matchers."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import torch

from fusion.datasets.chimeric import gallery, pair_trials
from fusion.datasets.corpora import CorpusFolder
from fusion.datasets.corpus import Corpus
from fusion.datasets.score_files import ScoreFiles, overlap_notes
from fusion.errors import InputError, blaming
from fusion.frontends import FACE, VOICE, front_end_for
from fusion.io.cache import Cache
from fusion.matchers.back_end import BackEnd
from fusion.matchers.base import Matcher
from fusion.matchers.embedding import EmbeddingMatcher
from fusion.splits import DEV, EVAL
from fusion.training.degraded_trials import degraded_parts
from fusion.training.matching import Matching
from fusion.trials import Trials

Source = ScoreFiles | CorpusFolder
EVERY_TRIAL = -1


@dataclass(frozen=True)
class Workspace:
    """`back_end` is what each modality of embeddings gets a copy of."""

    cache: Cache
    device: torch.device
    seed: int
    back_end: BackEnd = field(default_factory=BackEnd)


@dataclass(frozen=True)
class Dataset:
    """The trials of each split.

    Attributes:
        gallery: Closed-set eval trials for identification, if the eval trials are chimeric.
        populations: The scores that come from each set of people, if there are several.
        absent: Scores of matchers whose modality the corpus lacks.
        folds: Cross-validate dev in this many parts, for want of an eval split. EVERY_TRIAL holds
            people out in such a way that no trial is left untested.
        degraded: Dev's people again, with shorter probes and fewer enrolment samples. They teach
            the model what quality does, and are in no result.
    """

    splits: dict[str, Trials]
    notes: list[str] = field(default_factory=list)
    matching: Matching | None = None
    gallery: Trials | None = None
    populations: dict[str, list[str]] = field(default_factory=dict)
    absent: list[str] = field(default_factory=list)
    folds: int | None = None
    degraded: Trials | None = None

    @property
    def problems(self) -> dict[str, str]:
        """The reason for each unusable sample."""
        return dict(sorted(self.matching.problems.items())) if self.matching else {}


def training_dataset(
    source: Source,
    matchers: Mapping[str, Matcher],
    workspace: Workspace,
    splits: Sequence[str],
    rule: str,
    degrade: bool = True,
) -> Dataset:
    """For a corpus, this fits the matchers."""
    if isinstance(source, ScoreFiles):
        dataset = dataset_of_scores(source.for_training(splits, workspace.seed), workspace)
        return replace(dataset, folds=source.folds)
    corpus = source.read(workspace.cache, workspace.seed)
    splits = [DEV] if corpus.cross_validated else splits
    matching = matching_for(corpus, matchers, workspace)
    notes = matching.fit(splits, rule, workspace.seed)
    absent = [c for n, m in matchers.items() if n not in matching.matchers for c in m.columns(n)]
    absent += [] if "prosody" in matchers else ["prosody.*"]  # The usual topologies name it.
    dataset = dataset_of_corpus(matching, splits, source.trials, workspace.seed, degrade)
    folds = EVERY_TRIAL if corpus.cross_validated else None
    return replace(dataset, notes=dataset.notes + notes, absent=absent, folds=folds)


def matching_for(corpus: Corpus, matchers: Mapping[str, Matcher], workspace: Workspace) -> Matching:
    """With a matcher of embeddings for each modality that has none."""
    matched = {VOICE, FACE, *(matcher.modality for matcher in matchers.values())}
    others = [modality for modality in corpus.modalities if modality not in matched]
    for name in others:
        if name in matchers or "." in name or hasattr(torch.nn.ModuleDict(), name):
            raise InputError(f"{corpus.root}: a modality cannot be named '{name}'; rename it")
    embeddings = {m: EmbeddingMatcher(m, copy.deepcopy(workspace.back_end)) for m in others}
    front_ends = {modality: front_end_for(modality) for modality in corpus.modalities}
    return Matching(
        corpus, front_ends, {**matchers, **embeddings}, workspace.cache, workspace.device
    )


def dataset_of_scores(splits: dict[str, Trials], workspace: Workspace) -> Dataset:
    on_device = {name: trials.to(workspace.device) for name, trials in splits.items()}
    return Dataset(on_device, overlap_notes(splits))


def dataset_of_corpus(
    matching: Matching, splits: Sequence[str], count: int, seed: int, degrade: bool = False
) -> Dataset:
    """Where modalities are of different people, each split has `count` chimeric trials, and
    `degrade` gives half as many degraded ones."""
    matching.prepare(splits)
    found, closed_set, populations, degraded = {}, None, {}, None
    for split in splits:
        parts = matching.score(matching.corpus.split(split))
        with blaming(f"{matching.corpus.root}: the {split} split"):
            found[split] = pair_trials(parts, count, seed, in_folds=split == DEV)
        if degrade and split == DEV and (worse := degraded_parts(matching, seed)):
            degraded = pair_trials(worse, count // 2, seed, in_folds=True, beside=parts)
        if len(parts) > 1:
            populations = {name: trials.names for name, trials in parts.items()}
            closed_set = gallery(parts, seed) if split == EVAL else closed_set
    return Dataset(
        found, matching.corpus.notes, matching, closed_set, populations, degraded=degraded
    )
