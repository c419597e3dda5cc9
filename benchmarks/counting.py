"""The operators that a call would run on a GPU, and how often the host would wait for them."""

from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

#: Operators whose result, or its size, the host needs.
WAITING = ("_local_scalar_dense", "nonzero", "unique", "masked_select", "bincount", "equal")
#: Copies to and from the host, which are no operators on a CPU. PyTorch waits for both kinds.
COPIES = ("tolist", "cpu", "new_tensor", "tensor")


class Operators(TorchDispatchMode):
    calls = waits = 0

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        masked = operator.__name__.startswith("index.") and any(
            i is not None and i.dtype == torch.bool for i in args[1]
        )
        self.calls += not operator.is_view
        self.waits += masked or any(name in operator.__name__ for name in WAITING)
        return operator(*args, **(kwargs or {}))


class Copies(TorchFunctionMode):
    count = 0

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        self.count += function.__name__ in COPIES
        return function(*args, **(kwargs or {}))


def operators(call: Callable[[], Any]) -> str:
    """A CPU takes a GPU's path here: large blocks, one thread and no NumPy."""
    with (
        patch("fusion.tensors.CPU_BLOCK_BYTES", 2**30),
        patch("fusion.workers.MAX_WORKERS", 1),
        patch.object(torch.Tensor, "is_cpu", False),
        Operators() as counted,
        Copies() as copies,
    ):
        call()
    return f"{counted.calls:,} operators, {counted.waits:,} waits and {copies.count:,} copies"
