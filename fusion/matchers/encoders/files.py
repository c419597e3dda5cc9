"""Finding a network's file, on disk or on the Hugging Face hub."""

import importlib
import re
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from fusion.errors import InputError

ONNX, PROGRAM = ".onnx", ".pt2"
#: What exporters add to an ONNX file's name, for weights that they keep beside it.
WEIGHTS_ENDINGS = ".data", "_data"
HUB_NAME = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(/(?P<file>[^@]+))?(@(?P<revision>[\w.-]+))?")


class Located(NamedTuple):
    """`name` finds the same file again from any folder, and after its repository has changed."""

    name: str
    path: Path


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        remedy = f'run pip install -e ".[{extra}]" in the checkout'
        raise InputError(f"this needs {module}: {remedy}") from None


def locate(model: str) -> Located:
    """`model` is a path, or else `owner/name[/file][@revision]`."""
    path, on_hub = Path(model).expanduser(), HUB_NAME.fullmatch(model)
    if path.is_file() and path.suffix in (ONNX, PROGRAM):
        return Located(str(path.absolute()), path)
    if path.exists():
        raise InputError(f"an encoder is a {ONNX} file, or a {PROGRAM} file of torch.export.save")
    if not on_hub or on_hub["repo"].endswith((ONNX, PROGRAM)) or Path(on_hub["repo"]).is_dir():
        raise InputError("there is no such file")
    return _downloaded(**on_hub.groupdict())


def weights_beside(path: Path) -> list[Path]:
    candidates = (path.with_name(path.name + ending) for ending in WEIGHTS_ENDINGS)
    return [file for file in candidates if file.is_file()]


def _downloaded(repo: str, file: str | None, revision: str | None) -> Located:
    hub = import_extra("huggingface_hub", "hub")
    if file and not file.endswith((ONNX, PROGRAM)):
        raise InputError(f"name a {ONNX} or {PROGRAM} file of {repo}")
    try:
        file = file or _only_network(repo, hub.list_repo_files(repo, revision=revision))
        path = Path(hub.hf_hub_download(repo, file, revision=revision))
        commit = path.parents[file.count("/")].name  # The cache has snapshots/COMMIT/FILE.
        for name in (file + ending for ending in WEIGHTS_ENDINGS):
            if Path(name).name.encode() in path.read_bytes():
                hub.hf_hub_download(repo, name, revision=commit)
    except InputError:
        raise
    except Exception as error:  # The hub's client lets those of its HTTP library through.
        cause = (str(error) or type(error).__name__).strip().splitlines()[0]
        raise InputError(f"it is not a file here, and the hub did not give it: {cause}") from None
    return Located(f"{repo}/{file}@{commit}", path)


def _only_network(repo: str, files: list[str]) -> str:
    networks = sorted(file for file in files if file.endswith((ONNX, PROGRAM)))
    if not networks:
        raise InputError(f"it has no {ONNX} or {PROGRAM} file; export its network to one")
    if len(networks) > 1:
        listed = ", ".join(networks)
        raise InputError(f"it has {listed}; name one, as in {repo}/{networks[0]}")
    return networks[0]
