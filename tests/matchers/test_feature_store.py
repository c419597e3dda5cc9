"""Features between extraction and scoring: on the device, and written behind."""

import threading

import numpy as np
import pytest
import torch

import fusion
from fusion import workers
from fusion.datasets.corpus import read_corpus
from fusion.frontends import front_end_for
from fusion.io.cache import Cache
from fusion.matchers.base import extract
from fusion.matchers.prosody.matcher import ProsodyMatcher
from fusion.tensors import HOST, group_reduce
from fusion.training import features, held
from tests.support import tensor


@pytest.fixture(scope="module")
def voices(corpus):
    return read_corpus(corpus).select("voice")[:12]


def store_in(folder, device):
    parts = {"voice": front_end_for("voice")}, {"own": ProsodyMatcher()}
    return features.FeatureStore(*parts, Cache(folder), device)


def files_read(monkeypatch):
    kinds, read = [], Cache.read
    monkeypatch.setattr(Cache, "read", lambda *given: kinds.append(given[1]) or read(*given))
    return kinds


def test_features_stay_on_the_device_and_equal_those_on_disk(voices, tmp_path, monkeypatch, device):
    (store := store_in(tmp_path, device)).prepare(voices)
    reads = files_read(monkeypatch)
    kept = list(map(store.reader("own"), voices))
    assert not reads and {rows.device.type for rows in kept} == {device.type}
    stored = list(map(store_in(tmp_path, device).reader("own"), voices * 2))
    assert len(reads) == len(voices) and all(map(torch.equal, kept * 2, stored))


def test_what_exceeds_the_budget_is_read_from_disk(voices, tmp_path, monkeypatch, device):
    monkeypatch.setattr(held, "budget_bytes", lambda device: 1000)
    (store := store_in(tmp_path, device)).prepare(voices)
    reads = files_read(monkeypatch)
    sizes = [rows.nbytes for rows in map(store.reader("own"), voices)]
    assert 0 < len(reads) < len(voices) and store._held.bytes <= 1000 < sum(sizes)


def test_a_second_run_reads_the_measures_in_one_file(voices, tmp_path, monkeypatch):
    (store := store_in(tmp_path, HOST)).prepare(voices)
    first, reads = store.measures(voices), files_read(monkeypatch)
    assert store_in(tmp_path, HOST).measures(voices) == first and reads == ["measures"]


def test_a_failed_write_is_one_line_and_stops_the_workers(voices, tmp_path, monkeypatch):
    monkeypatch.setattr(features, "MAX_BATCH", 1)
    store, before = store_in(tmp_path, HOST), set(threading.enumerate())
    (tmp_path / "features").touch()
    with pytest.raises(fusion.InputError, match=r"^[^\n]*features[^\n]*$"):
        store.prepare(voices)
    assert not [t for t in set(threading.enumerate()) - before if "ThreadPool" in t.name]
    assert not list(tmp_path.rglob("*.tmp"))


def test_workers_run_only_so_far_ahead_of_the_writer():
    given = []
    items = (given.append(number) or number for number in range(100))
    with workers.in_threads(abs, items) as results:
        for number, result in enumerate(results):
            assert (
                result == number
                and len(given) <= number + 1 + workers.worker_count() * workers.AHEAD
            )
    assert number == 99


@pytest.mark.parametrize("modality", ["voice", "face"])
def test_front_ends_work_on_the_host_and_matchers_on_the_device(modality, corpus):
    class Locating(fusion.Matcher):
        def extract(self, samples):
            return [samples.pitch if modality == "voice" else samples[0]]

    elsewhere, front_end = torch.device("meta"), front_end_for(modality)
    samples = read_corpus(corpus).select(modality)[:30]
    decoded = [sample.read(front_end.device_beside(elsewhere)) for sample in samples]
    front_end.fit(decoded)
    assert (
        extract(front_end, {"own": Locating()}, decoded[:1], elsewhere).features["own"][0].is_meta
    )


def test_sums_by_group_repeat_exactly(device):
    random = np.random.default_rng(0)
    values, groups = random.normal(size=(100_000, 3)).astype("f4"), random.integers(7, size=100_000)
    sums = [group_reduce(tensor(values, device), tensor(groups, device), 8) for _ in range(5)]
    assert all(torch.equal(sums[0], other) for other in sums)
    expected = np.array([values[groups == group].sum(0) for group in range(8)])
    assert sums[0].cpu().numpy() == pytest.approx(expected, abs=0.01)
