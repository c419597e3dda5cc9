"""A network in a file: frozen, and known by its SHA-256."""

import copy
import hashlib
from typing import Any, Self
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn

from fusion.errors import InputError, blaming
from fusion.matchers.encoders.exported_program import ExportedProgram
from fusion.matchers.encoders.files import ONNX, locate, weights_beside
from fusion.matchers.encoders.onnx_network import OnnxNetwork

#: Every fold has a copy of its matcher, and one network in memory serves them all.
_opened: WeakValueDictionary[str, OnnxNetwork | ExportedProgram] = WeakValueDictionary()


class NetworkFile(nn.Module):
    """Its only tensor is its hash, which so stands for the weights in caches and templates."""

    def __init__(self, model: str, sha256: str | None) -> None:
        super().__init__()
        with blaming(model):
            self.name, path = locate(model)
            data, beside = path.read_bytes(), {f.name: f.read_bytes() for f in weights_beside(path)}
            self.sha256 = hashlib.sha256(b"".join([data, *beside.values()])).hexdigest()
            if sha256 not in (None, self.sha256):
                raise InputError(f"these are other weights: SHA-256 {self.sha256}, not {sha256}")
            self.function = _opened.get(self.sha256) or _open(path.suffix, data, beside)
        _opened[self.sha256] = self.function
        self.shape = self.function.shape
        self.fingerprint = nn.Buffer(torch.tensor([*bytes.fromhex(self.sha256)], device="cpu"))

    def forward(self, batch: Tensor) -> Tensor:
        # ONNX Runtime's errors have no common class.
        with blaming(f"{self.name}, given a tensor {tuple(batch.shape)}", Exception):
            return self.function(batch)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = copy.copy(self)
        twin._buffers = {"fingerprint": self.fingerprint.clone()}
        return twin


def _open(suffix: str, data: bytes, beside: dict[str, bytes]) -> OnnxNetwork | ExportedProgram:
    try:
        return OnnxNetwork(data, beside) if suffix == ONNX else ExportedProgram(data)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"it is damaged, or not a {suffix} file that we can run: {error}"
        ) from None
