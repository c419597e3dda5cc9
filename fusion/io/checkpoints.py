"""Files that are either whole or absent, and tensors that are either intact or refused."""

import hashlib
import json
import os
import uuid
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from fusion.errors import InputError, blaming
from fusion.registry import RegisteredModule, describe, rebuild

FORMAT_VERSION = 2


class Checkpoint(NamedTuple):
    tensors: dict[str, Tensor]
    content: Any
    version: int


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """A temporary path that takes the place of `path` if the block finishes."""
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    with blaming(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


def bytes_of(tensor: Tensor) -> memoryview:
    return tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data


def digest(*values: Any) -> str:
    """A name for tensors, modules (settings and weights) and JSON data, nested to any depth."""

    def encode(value: Any) -> Any:
        if isinstance(value, Tensor):
            return [str(value.dtype), value.shape, hashlib.sha256(bytes_of(value)).hexdigest()]
        if isinstance(value, RegisteredModule):
            return [describe(value), value.state_dict()]
        return os.fspath(value)

    return hashlib.sha256(json.dumps(values, default=encode).encode()).hexdigest()[:32]


def _checksum(tensors: Mapping[str, Tensor], content: str) -> str:
    total = zlib.crc32(content.encode())
    for name, tensor in sorted(tensors.items()):
        total = zlib.crc32(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode(), total)
        total = zlib.crc32(bytes_of(tensor), total)
    return f"{total:08x}"


def save_tensors(
    path: Path, tensors: Mapping[str, Tensor], content: Any = None, durable: bool = True
) -> None:
    """Write tensors and JSON `content`. A `durable` file also survives a power cut."""
    on_host = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    text = json.dumps({"version": FORMAT_VERSION, "content": content})
    # One entry, since safetensors writes several in an order that differs between runs.
    data = safetensors.torch.save(on_host, {"fusion": f"{_checksum(on_host, text)} {text}"})
    with atomically(path) as temporary, temporary.open("wb") as file:
        file.write(data)
        if durable:
            file.flush()
            os.fsync(file.fileno())


def load_tensors(path: Path) -> Checkpoint:
    with blaming(path):
        data = path.read_bytes()
        try:
            with torch.device("cpu"):
                tensors = safetensors.torch.load(data)
            header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
            checksum, text = header["__metadata__"]["fusion"].split(" ", 1)
            intact = checksum == _checksum(tensors, text)
        except (safetensors.SafetensorError, ValueError, KeyError, RuntimeError):
            intact = False
        if not intact:
            raise InputError("it is damaged, or was not written by this program")
        stored = json.loads(text)
        if stored["version"] > FORMAT_VERSION:
            raise InputError(f"it has format {stored['version']}, which needs a newer release")
        return Checkpoint(tensors, stored["content"], stored["version"])


def save_module(path: Path, module: RegisteredModule, durable: bool = True) -> None:
    """Settings and weights. Equal tensors, as the folds' trees share, are stored once."""
    first: dict[str, str] = {}
    tensors, copies = {}, {}
    for name, tensor in module.state_dict().items():
        if (original := first.setdefault(digest(tensor), name)) == name:
            tensors[name] = tensor
        else:
            copies[name] = original
    save_tensors(path, tensors, {"part": describe(module), "copies": copies}, durable)


def unpack(checkpoint: Checkpoint) -> tuple[Any, dict[str, Tensor]]:
    """The description and the state of what `save_module` wrote."""
    tensors, content, _ = checkpoint
    if not isinstance(content, dict) or "part" not in content:
        raise InputError("it is not a model")
    return content["part"], tensors | {name: tensors[of] for name, of in content["copies"].items()}


def restore(description: Any, state: dict[str, Tensor]) -> Any:
    module = rebuild(description)
    try:
        module.load_state_dict(state)
    except RuntimeError as error:
        cause = " ".join(str(error).split())
        raise InputError(f"its weights do not fit the code: {cause}") from None
    return module
