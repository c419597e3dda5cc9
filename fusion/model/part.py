from typing import Any

from torch import Tensor

from fusion.registry import RegisteredModule
from fusion.tensors import as_tensor


class ScoreModule(RegisteredModule):
    """A module of scores (trials, inputs), which may also be called with an array or a frame."""

    def __call__(self, x: Any) -> Tensor:
        return super().__call__(x if isinstance(x, Tensor) else as_tensor(x).double())
