"""`fusion.summarise`, for scores in whatever a notebook holds them."""

from typing import Any

import torch
from torch import Tensor

from fusion.errors import InputError, blaming
from fusion.io.frames import columns_of
from fusion.metrics import summary
from fusion.tensors import as_tensor
from fusion.training.given_trials import as_trials
from fusion.trials import Trials


def summarise(
    trials: Any, systems: Any = None, accepts: Any = None, *options: Any, **named: Any
) -> summary.Summary:
    """Measure each of `systems`, by default the table's own scores, on its labelled trials.

    `systems` and `accepts` have a column for each name. The further arguments are
    `operating_point`, `replicates`, `by` (side columns to group by) and `priors` (for minDCF).
    """
    trials = as_trials(trials)
    scores = _columns(trials.by_name() if systems is None else systems, trials, torch.float64)
    decisions = {} if accepts is None else _columns(accepts, trials, torch.bool)
    return summary.summarise(trials.take(trials.labelled), scores, decisions, *options, **named)


def _columns(table: Any, trials: Trials, dtype: torch.dtype) -> dict[str, Tensor]:
    """The labelled trials' rows. One column alone needs no name."""
    found, columns = {}, columns_of(table)
    for name, values in ({"score": table} if columns is None else columns).items():
        with blaming(name):
            column = as_tensor(values).detach().to(trials.labels.device, dtype)
            if column.shape != (len(trials),):
                raise InputError(f"it is not one number for each of {len(trials):,} trials")
        found[name] = column[trials.labelled]
    return found
