"""Features of samples: extracted in batches, kept on disk, and read back one at a time."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from fusion.data.cache import Cache, code_version
from fusion.data.corpus.sample import VOICE, Sample
from fusion.data.storage import digest
from fusion.errors import blaming
from fusion.matchers.base import Matcher
from fusion.matchers.speech import Speech
from fusion.tensors import block_rows

Decoded = tuple[Tensor, Tensor | None]
#: The features of a sample under one matcher.
Features = Callable[[Sample], Tensor]
MAX_READERS = 16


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
        with self.cache.lock(digest(self._recipes, sorted(distinct))):
            work: dict[tuple[str, ...], list[Sample]] = {}
            for sample in progress(distinct.values(), "Checking files"):
                if names := self._lacking(sample):
                    sample.check()
                    work.setdefault(names, []).append(sample)
            for names, own in work.items():
                with progress(None, f"Extracting {' and '.join(names)}", len(own)) as bar:
                    for batch, decoded in self._batches(own):
                        self._extract(names, batch, decoded)
                        bar.update(len(batch))

    def _extract(self, names: Sequence[str], batch: list[Sample], decoded: list[Decoded]) -> None:
        for name, features in extract({n: self.matchers[n] for n in names}, decoded).items():
            on_host = torch.cat([rows.flatten() for rows in features]).cpu()
            pieces = on_host.split([rows.numel() for rows in features])
            for sample, rows, piece in zip(batch, features, pieces, strict=True):
                self.cache.write("features", self._key(name, sample), piece.view(rows.shape))

    def _batches(self, samples: list[Sample]) -> Iterator[tuple[list[Sample], list[Decoded]]]:
        """Batches sized to the device, decoded by threads while the last batch is computed."""
        budget = min(4 * block_rows(1, torch.empty(0, device=self.device)), 2**27)
        readers = min(os.cpu_count() or 1, MAX_READERS)
        waiting: deque[Future[Decoded]] = deque()
        batch, decoded, size, ahead = [], [], 0, readers
        with ThreadPoolExecutor(readers) as pool:
            for number, sample in enumerate(samples):
                upcoming = samples[number + len(waiting) : number + ahead]
                waiting.extend(pool.submit(later.read, self.device) for later in upcoming)
                batch.append(sample)
                decoded.append(waiting.popleft().result())
                size += decoded[-1][0].numel()
                if size >= budget or number + 1 == len(samples):
                    yield batch, decoded
                    batch, decoded, size, ahead = [], [], 0, max(readers, len(batch))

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
