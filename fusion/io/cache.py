"""Results on disk, named by everything that affects them and shared safely between processes."""

import inspect
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import torch
from filelock import FileLock
from torch import Tensor, nn

from fusion.errors import InputError, blaming
from fusion.io.checkpoints import digest, load_tensors, restore, save_module, save_tensors, unpack
from fusion.registry import RegisteredModule

Module = TypeVar("Module", bound=RegisteredModule)
PACKAGE = Path(__file__).parents[1]


@cache
def package_code(*folders: str) -> str:
    """Stands for our code in these folders of the package, or else in all of it."""
    files = [file for name in folders or ["."] for file in sorted((PACKAGE / name).rglob("*.py"))]
    return digest([file.read_text("utf-8") for file in files])


@cache
def _module_code(name: str) -> str:
    try:
        return digest(inspect.getsource(sys.modules[name]))
    except (OSError, TypeError, KeyError):
        return name


def plugin_code(*modules: nn.Module) -> list[str]:
    """Stands for the code of users' own modules among these, so that an edit is never masked."""
    kinds = {kind for module in modules for inner in module.modules() for kind in type(inner).mro()}
    names = sorted({kind.__module__ for kind in kinds})
    return [_module_code(name) for name in names if name.split(".")[0] not in ("fusion", "torch")]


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

    def read(self, kind: str, key: str) -> Any:
        """A tensor, JSON data, or None."""
        try:
            tensors, content, _ = load_tensors(self.path(kind, key))
        except InputError:
            return None
        return tensors.get("value", content[1]) if content[0] == key else None

    def write(self, kind: str, key: str, value: Any) -> None:
        tensors, data = ({"value": value}, None) if isinstance(value, Tensor) else ({}, value)
        save_tensors(self.path(kind, key), tensors, [key, data], durable=False)

    def value(self, kind: str, key: str, compute: Callable[[], Any]) -> Any:
        """The stored value. Of several processes that want it, one computes and the others wait."""
        with self.lock(key):
            if (value := self.read(kind, key)) is None:
                self.write(kind, key, value := compute())
        return value

    def fitted(
        self, module: nn.Module, data: Any, fit: Callable[[], Module], device: torch.device
    ) -> Module:
        """The result of `fit`, which depends on `module` as it is now and on `data`."""
        key = digest(package_code(), plugin_code(module), module, data, device.type)
        path = self.path("fitted", key)
        with self.lock(key):
            try:
                return restore(*unpack(load_tensors(path))).to(device)
            except InputError:
                save_module(path, fitted := fit(), durable=False)
                return fitted
