"""Trials from a corpus: the user's own, or one that we build on first use."""

import inspect
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import torch

from fusion.datasets import librispeech_orl, synthetic
from fusion.datasets.chimeric import gallery, pair_trials
from fusion.datasets.corpus import Corpus, read_corpus
from fusion.datasets.dataset import Dataset, Workspace
from fusion.datasets.manifest import Folder
from fusion.datasets.protocol import MAX_TRIALS
from fusion.datasets.sample import DEV, EVAL, FACE, VOICE
from fusion.errors import InputError, blaming
from fusion.io.checkpoints import digest
from fusion.io.scores.reader import as_path
from fusion.matchers.base import Matcher
from fusion.matchers.embedding import EmbeddingMatcher
from fusion.registry import require_count, require_positive
from fusion.training.matching import Matching
from fusion.trials import Trials
from fusion.verifier import System


@dataclass(frozen=True)
class CorpusSource:
    """A folder of samples. `trials` is the number of chimeric trials in each split."""

    root: Any = None
    chimeric: bool | None = None
    trials: int = 46_500
    word_times: bool = True
    probe_seconds: float | None = None
    probe_images: int = 1
    notes: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        require_count("data", least=100, trials=self.trials)
        require_positive("data", most=MAX_TRIALS, trials=self.trials)

    def folder(self, workspace: Workspace) -> Path:
        if self.root is None:
            raise InputError("give the corpus's folder as data.root=DIR")
        return as_path(self.root)

    def files(self) -> list[Path]:
        return [] if self.root is None else Folder(as_path(self.root)).corpus_files()

    def _read(self, workspace: Workspace, seed: int, trained_on: str | None = None) -> Corpus:
        probes = self.probe_seconds, self.probe_images
        root = self.folder(workspace)
        return read_corpus(root, seed, self.chimeric, self.word_times, *probes, trained_on)

    def for_training(
        self, matchers: Mapping[str, Matcher], workspace: Workspace, splits: Sequence[str]
    ) -> Dataset:
        corpus = self._read(workspace, workspace.seed)
        matched = {VOICE, FACE, *(matcher.modality for matcher in matchers.values())}
        embeddings = {m: EmbeddingMatcher(m) for m in corpus.modalities if m not in matched}
        for name in embeddings:
            if name in matchers or "." in name or hasattr(torch.nn.ModuleDict(), name):
                raise InputError(f"{corpus.root}: a modality cannot be named '{name}'; rename it")
        matching = Matching(corpus, {**matchers, **embeddings}, workspace.cache, workspace.device)
        matching.prepare(splits, training=True)
        notes = matching.fit()
        absent = [
            c for n, m in matchers.items() if n not in matching.matchers for c in m.columns(n)
        ]
        dataset = self.score(matching, splits, workspace.seed)
        return replace(dataset, notes=dataset.notes + notes, absent=absent)

    def for_evaluation(self, system: System | None, workspace: Workspace) -> Dataset:
        if system is None or not system.matchers:
            raise InputError("to evaluate a corpus, give model=RUN, a run trained on a corpus")
        corpus = self._read(workspace, system.fusion.seed, system.corpus)
        matching = Matching(corpus, system.matchers, workspace.cache, workspace.device)
        matching.prepare([EVAL], training=False)
        dataset = self.score(matching, [EVAL], workspace.seed)
        return replace(
            dataset,
            splits={EVAL: _padded(dataset.splits[EVAL], system.inputs)},
            gallery=dataset.gallery and _padded(dataset.gallery, system.inputs),
        )

    def score(self, matching: Matching, splits: Sequence[str], seed: int) -> Dataset:
        found, closed, populations = {}, None, {}
        for split in splits:
            parts = matching.score(matching.corpus.split(split))
            with blaming(f"{matching.corpus.root}: the {split} split"):
                found[split] = joint_trials(parts, self.trials, seed, in_folds=split == DEV)
            if len(parts) > 1:
                populations = {name: trials.names for name, trials in parts.items()}
                closed = gallery(parts, seed) if split == EVAL else closed
        return Dataset(found, [*self.notes, *matching.corpus.notes], matching, closed, populations)


def joint_trials(parts: Mapping[str, Trials], count: int, seed: int, in_folds: bool) -> Trials:
    return (
        pair_trials(parts, count, seed, in_folds) if len(parts) > 1 else next(iter(parts.values()))
    )


def _padded(trials: Trials, names: Sequence[str]) -> Trials:
    """The trials, with missing scores under the names that they lack."""
    lacking = [name for name in names if name not in trials.names]
    scores = torch.nn.functional.pad(trials.scores, (0, len(lacking)), value=torch.nan)
    return replace(trials, names=trials.names + lacking, scores=scores)


def _built(workspace: Workspace, name: str, write: Callable[[Path], None]) -> Path:
    """A corpus in the cache, which appears only once it is whole."""
    root = workspace.cache.folder / "corpora" / name
    with workspace.cache.lock(name), blaming(root):
        if not root.exists():
            unfinished = root.with_name(f".{name}")
            shutil.rmtree(unfinished, ignore_errors=True)
            unfinished.mkdir(parents=True)
            write(unfinished)
            unfinished.rename(root)
    return root


@dataclass(frozen=True)
class Synthetic(CorpusSource):
    subjects: int = 80
    notes = ("The data are synthetic: these figures say nothing about real people.",)

    def folder(self, workspace: Workspace) -> Path:
        require_count("data", least=12, subjects=self.subjects)
        name = f"synthetic-{digest(self.subjects, inspect.getsource(synthetic))[:8]}"
        return _built(workspace, name, partial(synthetic.write_synthetic, subjects=self.subjects))


@dataclass(frozen=True)
class LibrispeechOrl(CorpusSource):
    """`voices` and `faces` list each archive's `url` and `sha256`."""

    voices: list[dict[str, Any]] = field(default_factory=list)
    faces: list[dict[str, Any]] = field(default_factory=list)

    def folder(self, workspace: Workspace) -> Path:
        voices, faces = (
            {a["url"]: a.get("sha256") for a in own} for own in (self.voices, self.faces)
        )
        downloads = workspace.cache.folder / "downloads"
        write = partial(
            librispeech_orl.write_librispeech_orl, downloads=downloads, voices=voices, faces=faces
        )
        return _built(workspace, f"librispeech_orl-{digest(voices, faces)[:8]}", write)
