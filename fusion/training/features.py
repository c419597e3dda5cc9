"""Features of samples: extracted in batches, kept on disk, and held on the device if they fit."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from fusion.datasets.partition import grouped
from fusion.datasets.sample import Sample
from fusion.errors import InputError, blaming
from fusion.frontends.base import FrontEnd, Measures, Problem
from fusion.io.cache import Cache, package_code, plugin_code
from fusion.io.checkpoints import digest
from fusion.io.media.embeddings import read_embeddings
from fusion.matchers.base import Matcher, extract
from fusion.matchers.embedding import EmbeddingMatcher
from fusion.tensors import block_rows
from fusion.training.held import HeldTensors
from fusion.workers import in_threads, worker_count

MAX_VALUES = 2**27  # Decoded at one time, by all the workers together.
MAX_BATCH = 64  # Samples. Small photographs would otherwise all fall to one worker.
FEATURE_CODE = ("io/media", "frontends", "matchers")

#: For the cache: a kind, a key and a value on the host.
Entry = tuple[str, str, Any]


def progress(items: Iterable[Any], title: str, total: int | None = None) -> tqdm:
    """A bar that appears on a terminal once the work has lasted a second."""
    return tqdm(items, title, total, leave=False, delay=1, disable=None)


@dataclass(frozen=True)
class FeatureStore:
    """Features are keyed on the sample, its front end, and the matcher's encoder as it is now.

    The front end's measures of quality are taken in the same pass, and kept beside them.
    """

    front_ends: Mapping[str, FrontEnd]
    matchers: Mapping[str, Matcher]
    cache: Cache
    device: torch.device
    _measured: dict[str, Measures] = field(default_factory=dict)
    _held: HeldTensors = field(default_factory=HeldTensors)
    _vectors: dict[Sample, Tensor] = field(default_factory=dict)

    def is_cached(self, name: str) -> bool:
        """Embeddings are quicker to read again, so they are only held in memory."""
        return not isinstance(self.matchers[name], EmbeddingMatcher)

    def recipe(self, name: str) -> str:
        matcher = self.matchers[name]
        code = package_code(*FEATURE_CODE), plugin_code(matcher), matcher.extract.__qualname__
        return digest(code, self.front_ends[matcher.modality], matcher.encoder_state())

    def prepare(self, samples: Iterable[Sample]) -> None:
        """Extract what the cache lacks, after checking every file that this will read."""
        by_modality = grouped(samples, lambda sample: sample.modality)
        recipes = {name: self.recipe(name) for name in self.matchers if self.is_cached(name)}
        for name in self.matchers.keys() - recipes:
            self._hold(name, by_modality.get(self.matchers[name].modality, []))
        wanted = {self.matchers[name].modality for name in recipes}
        distinct = {s.version: s for m, own in by_modality.items() if m in wanted for s in own}
        workers = worker_count()
        budget = min(4 * block_rows(1, torch.empty(0, device=self.device)), MAX_VALUES // workers)
        with self.cache.lock(digest(recipes, sorted(distinct))):
            batches: list[tuple[dict[str, str], list[Sample]]] = []
            filling: dict[tuple[str, ...], tuple[list[Sample], int]] = {}
            for sample in progress(distinct.values(), "Checking files"):
                if lacking := {n: r for n, r in recipes.items() if self._lacks(n, r, sample)}:
                    batch, size = filling.get(tuple(lacking), ([], budget))
                    if size >= budget or len(batch) == MAX_BATCH:
                        batch, size = [], 0
                        batches.append((lacking, batch))
                    batch.append(sample)
                    filling[tuple(lacking)] = batch, size + sample.checked_size()
            # This thread writes, so the workers go straight on to their next batches.
            with in_threads(lambda work: self._extract(*work), batches) as done:
                for entries in progress(done, "Extracting", len(batches)):
                    self._write(entries)

    def _hold(self, name: str, samples: Sequence[Sample]) -> None:
        new = (sample for sample in samples if sample not in self._vectors)
        matcher, size = self.matchers[name], 0
        for path, own in grouped(new, lambda sample: sample.path).items():
            vectors = read_embeddings(path, [sample.key for sample in own])
            size = size or getattr(matcher, "size_", 0) or len(vectors[0])
            if odd := [(s, len(v)) for s, v in zip(own, vectors, strict=True) if len(v) != size]:
                which = f"{odd[0][0].name} has" if odd[0][0].key else "it has"
                others = f"other {matcher.modality} embeddings have {size}"
                raise InputError(f"{path}: {which} {odd[0][1]} values, but {others}")
            table = torch.from_numpy(np.stack(vectors))
            self._vectors.update(zip(own, matcher.extract(table), strict=True))

    def _lacks(self, name: str, recipe: str, sample: Sample) -> bool:
        wanted = self.matchers[name].modality == sample.modality
        return wanted and not self.cache.has("features", digest(recipe, sample.version))

    def _extract(self, recipes: Mapping[str, str], batch: list[Sample]) -> list[Entry]:
        matchers = {name: self.matchers[name] for name in recipes}
        front_end = self.front_ends[batch[0].modality]
        decoded = [sample.read(front_end.device_beside(self.device)) for sample in batch]
        extracted = extract(front_end, matchers, decoded, self.device)
        entries: list[Entry] = []
        if front_end.measures:
            for key, measures in zip(self._measure_keys(batch), extracted.measures, strict=True):
                self._measured[key] = measures
                entries.append(("measures", key, measures))
        for name, features in extracted.features.items():
            for sample, found, copy in zip(batch, features, _on_host(features), strict=True):
                key = digest(recipes[name], sample.version)
                entries.append(("features", key, copy))
                if isinstance(found, Tensor):
                    self._held.offer(key, found.to(self.device))
        return entries

    def _write(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            self.cache.write(*entry)

    def _measure_keys(self, samples: Sequence[Sample]) -> list[str]:
        code = package_code(*FEATURE_CODE)
        recipes = {modality: digest(code, end) for modality, end in self.front_ends.items()}
        return [digest(recipes[sample.modality], sample.version) for sample in samples]

    def measures(self, samples: Sequence[Sample]) -> dict[Sample, Measures]:
        measured = [sample for sample in samples if self.front_ends[sample.modality].measures]
        keys = dict(zip(measured, self._measure_keys(measured), strict=True))
        if keys:
            # They are also kept together, so that the next run reads one file.
            listed = list(keys.values())
            together = self.cache.value("measures", digest(listed), lambda: self._gathered(keys))
            self._measured.update(zip(listed, together, strict=True))
        return {
            sample: self._measured[keys[sample]] if sample in keys else {} for sample in samples
        }

    def _gathered(self, keys: Mapping[Sample, str]) -> list[Measures]:
        for sample, key in keys.items():
            if key not in self._measured:
                if (stored := self.cache.read("measures", key)) is None:
                    self._write(self._extract({}, [sample]))
                else:
                    self._measured[key] = stored
        return [self._measured[key] for key in keys.values()]

    def reader(self, name: str) -> Callable[[Sample], Tensor | Problem]:
        if not self.is_cached(name):
            return self._vectors.__getitem__
        recipe = self.recipe(name)

        def read(sample: Sample) -> Tensor | Problem:
            if (features := self._stored(digest(recipe, sample.version))) is None:
                self._write(self._extract({name: (now := self.recipe(name))}, [sample]))
                features = self._stored(digest(now, sample.version))
            if isinstance(features, str):
                return Problem(features)
            with blaming(sample.path):
                if features is None:
                    raise InputError(f"its features vanished from {self.cache.folder}")
                self.matchers[name].check(features)
            return features

        return read

    def _stored(self, key: str) -> Tensor | str | None:
        """Features on the device, or a problem's reason."""
        if (features := self._held.get(key)) is None:
            features = self.cache.read("features", key)
            if isinstance(features, Tensor):
                self._held.offer(key, features := features.to(self.device))
        return features


def _on_host(features: Sequence[Tensor | Problem]) -> list[Tensor | str]:
    """Features, in one copy from the device, and problems' reasons."""
    tensors = [rows.flatten() for rows in features if isinstance(rows, Tensor)]
    pieces = iter(torch.cat(tensors).cpu().split(list(map(len, tensors))) if tensors else ())
    return [f.reason if isinstance(f, Problem) else next(pieces).view(f.shape) for f in features]


@dataclass(frozen=True)
class Streamed(Sequence[Any]):
    """What `read` gives for each sample, on access."""

    read: Callable[[Sample], Any]
    samples: Sequence[Sample]

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Streamed(self.read, self.samples[index])
        return self.read(self.samples[index])
