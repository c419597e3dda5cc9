"""Results on disk, named by everything that affects them and shared safely between processes."""

import inspect
import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from torch import Tensor, nn

from fusion.errors import InputError, blaming
from fusion.io.checkpoints import digest, load_tensors, restore, save_module, save_tensors, unpack
from fusion.registry import RegisteredModule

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


def _entry(kind: str, key: str) -> str:
    return f"{kind}/{key[:2]}/{key}.safetensors"


class Cache:
    """A damaged entry counts as absent.

    Attributes:
        given: The user's folder.
        folder: Where entries are written: that one, or a temporary one if it is read-only.
    """

    def __init__(self, folder: Path) -> None:
        self.given = self.folder = Path(folder).expanduser()
        existing = [self.given, *self.given.glob("*/")] if self.given.is_dir() else []
        if not all(os.access(path, os.W_OK) for path in existing):
            self.folder = Path(tempfile.mkdtemp(prefix="fusion-"))
            weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)

    def find(self, name: str) -> Path:
        """Where to read a file or folder of the cache."""
        own = self.folder / name
        return own if self.folder == self.given or own.exists() else self.given / name

    def has(self, kind: str, key: str) -> bool:
        # A run asks for every file of its corpus, and a Path costs more than the system call.
        folders = self.folder, self.given
        return any(os.access(f"{folder}/{_entry(kind, key)}", os.R_OK) for folder in folders)

    def path(self, kind: str, key: str) -> Path:
        """Where to write an entry."""
        return self.folder / _entry(kind, key)

    def lock(self, key: str) -> FileLock:
        with blaming(self.folder):
            (self.folder / "locks").mkdir(parents=True, exist_ok=True)
        return FileLock(self.folder / "locks" / key)

    def read(self, kind: str, key: str) -> Any:
        """A tensor, JSON data, or None."""
        try:
            tensors, content, _ = load_tensors(self.find(_entry(kind, key)))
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

    def fitted[Module: RegisteredModule](
        self, module: nn.Module, data: Any, fit: Callable[[], Module], device: torch.device
    ) -> Module:
        """The result of `fit`, which depends on `module` as it is now and on `data`."""
        key = digest(package_code(), plugin_code(module), module, data, device.type)
        with self.lock(key):
            try:
                return restore(*unpack(load_tensors(self.find(_entry("fitted", key))))).to(device)
            except InputError:
                save_module(self.path("fitted", key), fitted := fit(), durable=False)
                return fitted.to(device)
