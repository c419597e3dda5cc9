"""Where a corpus comes from: the user's own folder, or one that we build on first use."""

import inspect
import shutil
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from fusion.datasets import synthetic
from fusion.datasets.corpus import Corpus, read_corpus, read_paired_corpus
from fusion.datasets.kaldi import kaldi_files
from fusion.datasets.librispeech_orl import write_librispeech_orl
from fusion.datasets.manifest import Folder, corpus_files
from fusion.datasets.protocol import MAX_TRIALS
from fusion.errors import InputError, blaming, require_count, require_positive
from fusion.io.cache import Cache
from fusion.io.checkpoints import digest
from fusion.io.scores.reading import as_path
from fusion.splits import DEV, EVAL


@dataclass(frozen=True)
class CorpusFolder:
    """A folder of samples. `trials` is the number of chimeric trials in each split."""

    root: Any = None
    chimeric: bool | None = None
    trials: int = 46_500
    word_times: bool = True
    probe_seconds: float | None = None
    probe_images: int = 1
    pairs: Any = None
    key_format: str | Sequence[str] = "auto"
    notes: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        require_count("data", least=100, trials=self.trials)
        require_positive("data", most=MAX_TRIALS, trials=self.trials)
        require_positive(
            "data", probe_seconds=1 if self.probe_seconds is None else self.probe_seconds
        )
        if isinstance(self.pairs, Mapping) and set(self.pairs) | {DEV} != {DEV, EVAL}:
            raise InputError("data.pairs must be a file, or {dev:FILE,eval:FILE}")

    @property
    def pair_lists(self) -> dict[str, Path]:
        given = self.pairs if isinstance(self.pairs, Mapping) else {EVAL: self.pairs}
        return {split: as_path(path) for split, path in given.items() if path is not None}

    def folder(self, cache: Cache) -> Path:
        if self.root is None:
            raise InputError("give the corpus's folder as data.root=DIR")
        return as_path(self.root)

    def files(self) -> list[Path]:
        if self.root is None:
            return []
        folder = Folder(as_path(self.root))
        files = list(folder.walk())
        return [
            *corpus_files(folder, files),
            *kaldi_files(folder.root, files),
            *self.pair_lists.values(),
        ]

    def read(
        self, cache: Cache, seed: int, trained_on: str | None = None, seen: Collection[str] = ()
    ) -> Corpus:
        if lists := self.pair_lists:
            options = self.key_format, seed, self.word_times, self.probe_seconds
            known = None if trained_on is None else seen
            return read_paired_corpus(self.folder(cache), lists, *options, known)
        settings = self.chimeric, self.word_times, self.probe_seconds, self.probe_images
        corpus = read_corpus(self.folder(cache), seed, *settings, trained_on, seen)
        return replace(corpus, notes=[*self.notes, *corpus.notes])


def _built(cache: Cache, name: str, write: Callable[[Path], None]) -> Path:
    """A corpus in the cache, which appears only once it is whole."""
    root = cache.folder / "corpora" / name
    with cache.lock(name), blaming(root):
        if (found := cache.find(f"corpora/{name}")).exists():
            return found
        unfinished = root.with_name(f".{name}")
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(parents=True)
        write(unfinished)
        unfinished.rename(root)
    return root


@dataclass(frozen=True)
class Synthetic(CorpusFolder):
    subjects: int = 80
    notes = ("The data are synthetic: these figures say nothing about real people.",)

    def folder(self, cache: Cache) -> Path:
        require_count("data", least=12, subjects=self.subjects)
        name = f"synthetic-{digest(self.subjects, inspect.getsource(synthetic))[:8]}"
        return _built(cache, name, partial(synthetic.write_synthetic, subjects=self.subjects))


@dataclass(frozen=True)
class LibrispeechOrl(CorpusFolder):
    """`voices` and `faces` list each archive's `url` and `sha256`."""

    voices: list[dict[str, Any]] = field(default_factory=list)
    faces: list[dict[str, Any]] = field(default_factory=list)

    def folder(self, cache: Cache) -> Path:
        voices = {archive["url"]: archive.get("sha256") for archive in self.voices}
        faces = {archive["url"]: archive.get("sha256") for archive in self.faces}
        write = partial(write_librispeech_orl, cache.folder / "downloads", voices, faces)
        return _built(cache, f"librispeech_orl-{digest(voices, faces)[:8]}", write)
