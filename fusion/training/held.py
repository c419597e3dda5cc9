"""Tensors that stay on their device between uses, within a budget."""

import threading

import torch
from torch import Tensor

HOST_BYTES = 2**28
GPU_SHARE = 0.25


def budget_bytes(device: torch.device) -> float:
    if device.type == "cuda":
        return GPU_SHARE * torch.cuda.get_device_properties(device).total_memory
    return HOST_BYTES


class HeldTensors:
    """The first to come stay. A corpus is read round and round, so that dropping the oldest would
    always drop what is wanted next."""

    def __init__(self) -> None:
        self.bytes = 0
        self._tensors: dict[str, Tensor] = {}
        self._lock = threading.Lock()

    def get(self, key: str) -> Tensor | None:
        return self._tensors.get(key)

    def offer(self, key: str, tensor: Tensor) -> None:
        with self._lock:
            fits = self.bytes + tensor.nbytes <= budget_bytes(tensor.device)
            if fits and key not in self._tensors:
                # A view would keep the memory of its whole batch.
                self._tensors[key] = tensor.clone(memory_format=torch.contiguous_format)
                self.bytes += tensor.nbytes
