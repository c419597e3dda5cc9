from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fusion import InputError
from fusion.io import checkpoints
from fusion.io.cache import Cache
from fusion.io.run_folder import MODEL_FILE, RunFolder

VALUE = torch.arange(12.0).view(3, 4)


@given(place=st.floats(0, 1, exclude_max=True), bit=st.integers(0, 7), truncate=st.booleans())
def test_a_damaged_cache_entry_is_computed_again(place, bit, truncate, tmp_path):
    cache = Cache(tmp_path)
    cache.write("scores", "key", VALUE)
    data = bytearray(cache.path("scores", "key").read_bytes())
    data[at := int(place * len(data))] ^= 1 << bit
    cache.path("scores", "key").write_bytes(data[:at] if truncate else data)
    assert torch.equal(cache.value("scores", "key", lambda: VALUE), VALUE)


def test_a_newer_format_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "FORMAT_VERSION", 99)
        checkpoints.save_tensors(tmp_path / "file", {})
    with pytest.raises(InputError, match="format 99, which needs a newer release"):
        checkpoints.load_tensors(tmp_path / "file")


def write_run(folder, text, *names):
    with RunFolder(folder).replacing() as staging:
        for name in (MODEL_FILE, *names):
            (staging / name).write_text(text)


@pytest.mark.parametrize("moment", range(5))
def test_a_run_stopped_at_any_moment_leaves_a_model_and_no_mix(moment, tmp_path, monkeypatch):
    write_run(tmp_path, "old", "a", "b")
    replace, moves = Path.replace, iter(range(9))

    def stopping(source, target):
        if next(moves) == moment:
            raise KeyboardInterrupt
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", stopping)
    with pytest.raises(KeyboardInterrupt):
        write_run(tmp_path, "new", "a", "c")
    assert {p.read_text() for p in tmp_path.glob("[!.]*")} == {(tmp_path / MODEL_FILE).read_text()}
    write_run(tmp_path, "last", "d")
    assert {path.name for path in tmp_path.glob("[!.]*")} == {MODEL_FILE, "d"}


def test_other_files_are_left_alone(tmp_path):
    (tmp_path / "mine").write_text("mine")
    write_run(tmp_path, "run")
    with pytest.raises(InputError, match="its mine is not from a run of ours"):
        write_run(tmp_path, "again", "mine")
    assert [(tmp_path / name).read_text() for name in ("mine", MODEL_FILE)] == ["mine", "run"]
