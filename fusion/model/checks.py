from typing import Any

import torch
from torch import Tensor

from fusion.errors import InputError
from fusion.metrics.roc import as_genuine


def training_data(x: Any, labels: Any) -> tuple[Tensor, Tensor]:
    """Checked float64 scores (trials, inputs) and the mask of genuine trials."""
    x = (x if isinstance(x, Tensor) else torch.as_tensor(x, device="cpu")).detach().double()
    if x.dim() != 2:
        raise InputError(f"scores must have shape (trials, inputs), not {tuple(x.shape)}")
    if not x.isfinite().all():
        raise InputError("training scores must be finite; FusionModel handles missing ones")
    return x, as_genuine(labels, x)
