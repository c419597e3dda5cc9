"""An output folder that holds one run's files at a time, and leaves all others alone."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path

from filelock import FileLock

from fusion.errors import InputError, blaming
from fusion.io.checkpoints import atomically

MODEL_FILE = "model.safetensors"
BEST = "best"  # The winner's folder in a sweep's.
OUTPUTS = Path("outputs")
REMEDY = "choose another output"


class RunFolder:
    """`path` may be None for a new folder named after the time."""

    def __init__(self, path: Path | None) -> None:
        self.path = path

    def check(self, names: Iterable[str], inputs: Iterable[Path] = ()) -> None:
        """Refuse to write files of these names if that would lose anything but an old run."""
        if (folder := self.path) is None:
            return
        with blaming(folder):
            nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
            if not nearest.is_dir() or not os.access(nearest, os.W_OK):
                raise InputError("the output must be a folder that can be written")
            names, owned = set(names), _owned(folder)
            if MODEL_FILE in owned - names:
                raise InputError(f"it holds a trained model; {REMEDY}")
            if foreign := [name for name in sorted(names - owned) if (folder / name).exists()]:
                raise InputError(f"its {foreign[0]} is not from a run of ours; {REMEDY}")
            replaced = {(folder / name).resolve() for name in owned}
            if read := [path for path in inputs if owned and path.resolve() in replaced]:
                raise InputError(f"{read[0]} is an input and would be replaced; {REMEDY}")

    def clear(self) -> None:
        """Remove the last run's files, the model first."""
        if self.path:
            with blaming(self.path):
                for name in sorted(_owned(self.path), key=lambda name: name != MODEL_FILE):
                    (self.path / name).unlink()

    @contextmanager
    def replacing(self) -> Iterator[Path]:
        """A staging folder, whose files replace the last run's if the block finishes.

        At every moment the folder has a whole model if it had one, and files of one run only.
        """
        folder = self.path = self.path or _new_folder()
        with blaming(folder):
            (state := folder / ".fusion").mkdir(parents=True, exist_ok=True)
        with FileLock(state / "lock"), blaming(folder):
            shutil.rmtree(staging := state / "staging", ignore_errors=True)
            staging.mkdir()
            try:
                yield staging
                files = (path for path in staging.rglob("*") if path.is_file())
                names = {path.relative_to(staging).as_posix() for path in files}
                old = _owned(folder)
                self.check(names)
                _record(folder, old | names)
                for name in old - {MODEL_FILE}:
                    (folder / name).unlink()
                for name in sorted(names, key=lambda name: name != MODEL_FILE):
                    (folder / name).parent.mkdir(exist_ok=True)
                    (staging / name).replace(folder / name)
                _record(folder, names)
            finally:
                shutil.rmtree(staging, ignore_errors=True)


def _owned(folder: Path) -> set[str]:
    record = folder / ".fusion" / "files.json"
    with blaming(record, ValueError):
        names = json.loads(record.read_text("utf-8")) if record.exists() else []
    inside = (name for name in names if (folder / name).resolve().is_relative_to(folder.resolve()))
    return {name for name in inside if (folder / name).is_file()}


def _record(folder: Path, names: set[str]) -> None:
    with atomically(folder / ".fusion" / "files.json") as temporary:
        temporary.write_text(json.dumps(sorted(names)), "utf-8")


def _new_folder() -> Path:
    stem = f"{datetime.now():%Y-%m-%d_%H-%M-%S}"
    folder, numbers = OUTPUTS / stem, count(1)
    while True:
        with blaming(folder), suppress(FileExistsError):
            folder.mkdir(parents=True)
            return folder
        folder = OUTPUTS / f"{stem}_{next(numbers)}"
