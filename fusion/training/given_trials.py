"""Trials from whatever a notebook holds its scores in."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from fusion.errors import InputError, blaming
from fusion.io.frames import columns_of
from fusion.io.scores.reader import read_trials
from fusion.tensors import as_tensor
from fusion.trials import Trials


def scores_and_quality(
    given: Any, inputs: Sequence[str], measures: Sequence[str] = ()
) -> tuple[Tensor, Tensor]:
    """Of a frame or a mapping, only the named columns are looked at."""
    quality, columns = {}, given if isinstance(given, Mapping) else columns_of(given)
    if columns is None:
        scores = as_tensor(given)
        scores = scores[:, None] if scores.dim() == 1 and len(inputs) == 1 else scores
        if scores.dim() != 2 or scores.shape[1] != len(inputs):
            raise InputError(
                f"the model takes (trials, {len(inputs)}) scores, {', '.join(inputs)}; "
                f"it was given {tuple(scores.shape)}"
            )
    else:
        if absent := [name for name in inputs if name not in columns]:
            given_names = ", ".join(map(str, columns))
            raise InputError(f"there is no score named {', '.join(absent)}; it has {given_names}")
        found = {}
        for name in (*inputs, *(name for name in measures if name in columns)):
            with blaming(name):
                found[name] = torch.atleast_1d(as_tensor(columns[name])).double()
            if found[name].shape != found[inputs[0]].shape[:1]:
                raise InputError(f"{name} is not one number for each trial")
        device = max((column.device for column in found.values()), key=lambda d: d.type != "cpu")
        scores = torch.stack([found.pop(name).to(device) for name in inputs], 1)
        quality = found
    unknown = scores.new_full(scores.shape[:1], torch.nan, dtype=torch.float64)
    table = [quality[name].to(unknown) if name in quality else unknown for name in measures]
    return scores.double(), torch.stack([unknown, *table], 1)[:, 1:]


def as_trials(given: Any, labels: Any = None, inputs: Sequence[str] = ()) -> Trials:
    """A table is read as a score file is. An array needs its `labels`, and a model's `inputs`."""
    if isinstance(given, Trials):
        return given if labels is None else replace(given, labels=_codes(labels))
    if (columns := columns_of(given)) is None:
        if labels is None or not inputs:
            raise InputError("these scores have no labels; give a table with a label column")
        columns = dict(zip(inputs, scores_and_quality(given, inputs)[0].T, strict=True))
    return read_trials(columns if labels is None else {**columns, "label": labels}, needed=inputs)


def _codes(labels: Any) -> Tensor:
    """As in `Trials.labels`, where −1 is no label. Among only ±1 it is an impostor."""
    codes = as_tensor(labels).char()
    return codes.relu() if (codes.abs() == 1).all() else codes
