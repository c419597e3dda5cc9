"""Files that are either whole or absent, and tensors that are either intact or refused."""

import hashlib
import json
import os
import uuid
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from fusion.errors import InputError, blaming
from fusion.registry import Part, describe, rebuild

FORMAT_VERSION = 1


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


def _bytes_of(tensor: Tensor) -> memoryview:
    return tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data


def digest(*values: Any) -> str:
    """A name for tensors, parts (settings and weights) and JSON data, nested to any depth."""

    def encode(value: Any) -> Any:
        if isinstance(value, Tensor):
            return [str(value.dtype), value.shape, hashlib.sha256(_bytes_of(value)).hexdigest()]
        if isinstance(value, Part):
            return [describe(value), value.state_dict()]
        return os.fspath(value)

    return hashlib.sha256(json.dumps(values, default=encode).encode()).hexdigest()[:32]


def _checksum(tensors: Mapping[str, Tensor], content: str) -> str:
    total = zlib.crc32(content.encode())
    for name, tensor in sorted(tensors.items()):
        total = zlib.crc32(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode(), total)
        total = zlib.crc32(_bytes_of(tensor), total)
    return f"{total:08x}"


def save_tensors(
    path: Path, tensors: Mapping[str, Tensor], content: Any = None, durable: bool = True
) -> None:
    """Write tensors and JSON `content`. A `durable` file also survives a power cut."""
    own = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    text = json.dumps({"version": FORMAT_VERSION, "content": content})
    # One entry, since safetensors writes several in an order that differs between runs.
    data = safetensors.torch.save(own, {"fusion": f"{_checksum(own, text)} {text}"})
    with atomically(path) as temporary, temporary.open("wb") as file:
        file.write(data)
        if durable:
            file.flush()
            os.fsync(file.fileno())


def load_tensors(path: Path) -> tuple[dict[str, Tensor], Any]:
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
        return tensors, stored["content"]


def save_part(path: Path, part: Part, durable: bool = True) -> None:
    """A part's settings and weights. Equal tensors, as the folds' trees share, are stored once."""
    first: dict[str, str] = {}
    tensors, copies = {}, {}
    for name, tensor in part.state_dict().items():
        if (original := first.setdefault(digest(tensor), name)) == name:
            tensors[name] = tensor
        else:
            copies[name] = original
    save_tensors(path, tensors, {"part": describe(part), "copies": copies}, durable)


def load_part(path: Path) -> Any:
    tensors, content = load_tensors(path)
    with blaming(path):
        if not isinstance(content, dict) or "part" not in content:
            raise InputError("it is not a model")
        part = rebuild(content["part"])
        part.load_state_dict(
            tensors | {name: tensors[of] for name, of in content["copies"].items()}
        )
    return part
