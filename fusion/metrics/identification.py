"""Closed-set identification: how highly each probe ranks its own subject."""

from collections.abc import Mapping

import polars as pl
import torch
from torch import Tensor

from fusion.tensors import group_reduce
from fusion.trials import Trials

MAX_RANK = 20


def closed_set(trials: Trials) -> tuple[Tensor, Tensor] | None:
    """Which trials are of enrolled subjects' probes, and each one's probe number.

    It is None unless every probe was tried against every claim.
    """
    if not {"claim", "probe"} <= set(trials.ids.columns):
        return None
    claims, genuine = trials.ids["claim"].n_unique(), trials.genuine
    if claims < 2 or len(trials) % claims or int(genuine.sum()) * claims > len(trials):
        return None
    names = [name for name in ("subject", "probe", "side") if name in trials.ids]
    numbers = trials.ids.select(pl.struct(names).hash().rank("dense").cast(pl.Int64) - 1)
    probe = torch.from_numpy(numbers.to_series().to_numpy(writable=True)).to(genuine.device)
    mates = torch.bincount(probe, genuine.double())
    if (torch.bincount(probe) != claims).any() or mates.max() != 1:
        return None
    enrolled = mates[probe] == 1
    return enrolled, (mates.long().cumsum(0) - 1)[probe[enrolled]]


def cmc_curves(trials: Trials, systems: Mapping[str, Tensor]) -> dict[str, list[float]]:
    """Empty unless the trials are a closed set."""
    if not (closed := closed_set(trials)):
        return {}
    rows, probe = closed
    return {name: cmc(s[rows], trials.genuine[rows], probe) for name, s in systems.items()}


def cmc(scores: Tensor, genuine: Tensor, probe: Tensor) -> list[float]:
    """The share of probes whose own subject is among the best 1, 2, ... claims.

    Ties are broken at random, in expectation. A probe with no score for its subject is a miss.
    """
    probes = int(probe.max()) + 1
    mate = group_reduce(scores[genuine], probe[genuine], probes)[probe]
    above, tied = (group_reduce(m.double(), probe, probes) for m in (scores > mate, scores == mate))
    ranks = torch.arange(1, min(MAX_RANK, len(scores) // probes) + 1, device=scores.device)
    found = ((ranks[:, None] - above) / tied.clamp(min=1)).clamp(0, 1) * (tied > 0)
    return found.mean(1).tolist()
