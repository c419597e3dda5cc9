"""Features of samples: extracted in batches, kept on disk, and read back one at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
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

MAX_WORKERS = 16
MAX_VALUES = 2**27  # Decoded at one time, by all the workers together.
FEATURE_CODE = ("io/media", "frontends", "matchers")


def progress(items: Iterable[Any], title: str, total: int | None = None) -> tqdm:
    """A bar that appears on a terminal once the work has lasted a second."""
    return tqdm(items, title, total, leave=False, delay=1, disable=None)


@contextmanager
def _threads(count: int) -> Iterator[ThreadPoolExecutor]:
    """Each decodes and computes whole batches on one core. PyTorch's own threads would wait for
    each other whenever a decoder held a core, which doubles the time."""
    usual = torch.get_num_threads()
    pool = ThreadPoolExecutor(count, initializer=torch.set_num_threads, initargs=(1,))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(usual)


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
        workers = min(torch.get_num_threads(), MAX_WORKERS)
        budget = min(4 * block_rows(1, torch.empty(0, device=self.device)), MAX_VALUES // workers)
        with self.cache.lock(digest(recipes, sorted(distinct))):
            batches: list[tuple[dict[str, str], list[Sample]]] = []
            filling: dict[tuple[str, ...], tuple[list[Sample], int]] = {}
            for sample in progress(distinct.values(), "Checking files"):
                if lacking := {n: r for n, r in recipes.items() if self._lacks(n, r, sample)}:
                    batch, size = filling.get(tuple(lacking), ([], budget))
                    if size >= budget:
                        batch, size = [], 0
                        batches.append((lacking, batch))
                    batch.append(sample)
                    filling[tuple(lacking)] = batch, size + sample.checked_size()
            with _threads(workers) as pool:
                done = pool.map(lambda work: self._extract(*work), batches)
                list(progress(done, "Extracting", len(batches)))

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

    def _extract(self, recipes: Mapping[str, str], batch: list[Sample]) -> None:
        matchers = {name: self.matchers[name] for name in recipes}
        decoded = [sample.read(self.device) for sample in batch]
        front_end = self.front_ends[batch[0].modality]
        extracted = extract(front_end, matchers, decoded)
        if front_end.measures:
            for key, measures in zip(self._measure_keys(batch), extracted.measures, strict=True):
                self.cache.write("measures", key, measures)
                self._measured[key] = measures
        for name, features in extracted.features.items():
            for sample, found in zip(batch, _on_host(features), strict=True):
                self.cache.write("features", digest(recipes[name], sample.version), found)

    def _measure_keys(self, samples: Sequence[Sample]) -> list[str]:
        code = package_code(*FEATURE_CODE)
        recipes = {modality: digest(code, end) for modality, end in self.front_ends.items()}
        return [digest(recipes[sample.modality], sample.version) for sample in samples]

    def measures(self, samples: Sequence[Sample]) -> dict[Sample, Measures]:
        measured = [sample for sample in samples if self.front_ends[sample.modality].measures]
        keys = dict(zip(measured, self._measure_keys(measured), strict=True))
        for sample, key in keys.items():
            if key not in self._measured:
                if (stored := self.cache.read("measures", key)) is None:
                    self._extract({}, [sample])
                else:
                    self._measured[key] = stored
        return {
            sample: self._measured[keys[sample]] if sample in keys else {} for sample in samples
        }

    def reader(self, name: str) -> Callable[[Sample], Tensor | Problem]:
        if not self.is_cached(name):
            return self._vectors.__getitem__
        recipe = self.recipe(name)

        def read(sample: Sample) -> Tensor | Problem:
            if (features := self.cache.read("features", digest(recipe, sample.version))) is None:
                self._extract({name: (now := self.recipe(name))}, [sample])
                features = self.cache.read("features", digest(now, sample.version))
            if isinstance(features, str):
                return Problem(features)
            with blaming(sample.path):
                if features is None:
                    raise InputError(f"its features vanished from {self.cache.folder}")
                self.matchers[name].check(features)
            return features.to(self.device)

        return read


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
