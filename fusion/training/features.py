"""Features of samples: extracted in batches, kept on disk, and read back one at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from fusion.datasets.sample import VOICE, Sample
from fusion.errors import blaming
from fusion.frontends.speech import Speech
from fusion.io.cache import Cache, code_version
from fusion.io.checkpoints import digest
from fusion.matchers.base import Matcher
from fusion.tensors import block_rows

Decoded = tuple[Tensor, Tensor | None]
#: The features of a sample under one matcher.
Features = Callable[[Sample], Tensor]
MAX_WORKERS = 16


def progress(items: Iterable[Any] | None, title: str, total: int | None = None) -> tqdm:
    """A bar that appears on a terminal once the work has lasted a second."""
    return tqdm(items, title, total, leave=False, delay=1, disable=None)


@torch.no_grad()
def extract(matchers: Mapping[str, Matcher], decoded: Sequence[Decoded]) -> dict[str, list[Tensor]]:
    """Each matcher's features of a batch of one modality."""
    signals, words = zip(*decoded, strict=True)
    spoken = next(iter(matchers.values())).modality == VOICE
    batch = Speech(signals, words) if spoken else signals
    return {name: matcher.extract(batch) for name, matcher in matchers.items()}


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


class FeatureStore:
    def __init__(self, matchers: Mapping[str, Matcher], cache: Cache, device: torch.device) -> None:
        self.matchers, self.cache, self.device = matchers, cache, device
        self._recipes = {
            name: digest(
                code_version(matcher),
                type(matcher).extract.__qualname__,
                [getattr(matcher, setting) for setting in matcher.feature_settings],
            )
            for name, matcher in matchers.items()
        }

    def _key(self, name: str, sample: Sample) -> str:
        return digest(self._recipes[name], sample.version)

    def _lacking(self, sample: Sample) -> tuple[str, ...]:
        return tuple(
            name
            for name, matcher in self.matchers.items()
            if matcher.modality == sample.modality
            and not self.cache.path("features", self._key(name, sample)).exists()
        )

    def prepare(self, samples: Iterable[Sample]) -> None:
        """Extract what the cache lacks, after checking every file that this will read."""
        distinct = {sample.version: sample for sample in samples}
        workers = min(torch.get_num_threads(), MAX_WORKERS)
        budget = min(4 * block_rows(1, torch.empty(0, device=self.device)), 2**27 // workers)
        with self.cache.lock(digest(self._recipes, sorted(distinct))):
            batches: list[list[Sample]] = []
            filling: dict[tuple[str, ...], tuple[list[Sample], int]] = {}
            for sample in progress(distinct.values(), "Checking files"):
                if names := self._lacking(sample):
                    batch, size = filling.get(names, ([], budget))
                    if size >= budget:
                        batch, size = [], 0
                        batches.append(batch)
                    batch.append(sample)
                    filling[names] = batch, size + sample.checked_size()
            with (
                _threads(workers) as pool,
                progress(None, "Extracting", sum(map(len, batches))) as bar,
            ):
                for count in pool.map(self._extract, batches):
                    bar.update(count)

    def _extract(self, batch: list[Sample]) -> int:
        matchers = {name: self.matchers[name] for name in self._lacking(batch[0])}
        decoded = [sample.read(self.device) for sample in batch]
        for name, features in extract(matchers, decoded).items() if matchers else ():
            on_host = torch.cat([rows.flatten() for rows in features]).cpu()
            pieces = on_host.split([rows.numel() for rows in features])
            for sample, rows, piece in zip(batch, features, pieces, strict=True):
                self.cache.write("features", self._key(name, sample), piece.view(rows.shape))
        return len(batch)

    def reader(self, name: str) -> Features:
        def read(sample: Sample) -> Tensor:
            key = self._key(name, sample)
            if (features := self.cache.read("features", key)) is None:
                matcher = {name: self.matchers[name]}
                features = extract(matcher, [sample.read(self.device)])[name][0]
                self.cache.write("features", key, features)
            with blaming(sample.path):
                self.matchers[name].check(features)
            return features.to(self.device)

        return read


class Streamed(Sequence[Tensor]):
    """Samples' features, read on access."""

    def __init__(self, features: Features, samples: Sequence[Sample]) -> None:
        self.features, self.samples = features, samples

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Streamed(self.features, self.samples[index])
        return self.features(self.samples[index])
