"""Results on disk, named by everything that affects them and shared safely between processes."""

import inspect
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import torch
from filelock import FileLock
from torch import Tensor

from fusion.errors import InputError, blaming
from fusion.io.checkpoints import digest, load_part, load_tensors, save_part, save_tensors
from fusion.registry import Part

PartT = TypeVar("PartT", bound=Part)


@cache
def _package_code() -> str:
    return digest(
        [file.read_text("utf-8") for file in sorted(Path(__file__).parents[1].rglob("*.py"))]
    )


@cache
def _module_code(name: str) -> str:
    try:
        return digest(inspect.getsource(sys.modules[name]))
    except (OSError, TypeError):
        return name


def code_version(*parts: Part) -> list[str]:
    """Stands for our code and that of users' own parts, so that an edit is never masked."""
    modules = {type(module).__module__ for part in parts for module in part.modules()}
    outside = sorted(name for name in modules if name.split(".")[0] not in ("fusion", "torch"))
    return [_package_code(), *map(_module_code, outside)]


def file_version(path: Path) -> list[Any]:
    """Stands for a file's content. The change time catches edits that restore the other two."""
    with blaming(path):
        status = path.stat()
    return [str(path.absolute()), status.st_size, status.st_mtime_ns, status.st_ctime_ns]


class Cache:
    """A damaged entry counts as absent."""

    def __init__(self, folder: Path) -> None:
        self.folder = Path(folder).expanduser()

    def path(self, kind: str, key: str) -> Path:
        return self.folder / kind / key[:2] / f"{key}.safetensors"

    def lock(self, key: str) -> FileLock:
        with blaming(self.folder):
            (self.folder / "locks").mkdir(parents=True, exist_ok=True)
        return FileLock(self.folder / "locks" / key)

    def read(self, kind: str, key: str) -> Tensor | None:
        try:
            tensors, content = load_tensors(self.path(kind, key))
        except InputError:
            return None
        return tensors["value"] if content == key else None

    def write(self, kind: str, key: str, value: Tensor) -> None:
        save_tensors(self.path(kind, key), {"value": value}, key, durable=False)

    def tensor(self, kind: str, key: str, compute: Callable[[], Tensor]) -> Tensor:
        """The stored value. Of several processes that want it, one computes and the others wait."""
        with self.lock(key):
            if (value := self.read(kind, key)) is None:
                self.write(kind, key, value := compute())
        return value

    def part(self, part: Part, data: Any, fit: Callable[[], PartT], device: torch.device) -> PartT:
        """The result of `fit`, which depends on the settings of `part` and on `data`."""
        key = digest(code_version(part), part, data, device.type)
        path = self.path("fitted", key)
        with self.lock(key):
            try:
                return load_part(path).to(device)
            except InputError:
                save_part(path, fitted := fit(), durable=False)
                return fitted
