"""Virtual people, made by pairing the trials of modalities that come from different people."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl
import torch

from fusion.errors import blaming
from fusion.metrics.roc import require_both_classes
from fusion.splits import FOLD_GROUPS, deal_people
from fusion.trials import Trials

GENUINE_SHARE = 0.25
IDS = ("claim", "model", "subject", "probe", "problem")


def pair_trials(
    parts: Mapping[str, Trials],
    count: int,
    seed: int,
    in_folds: bool,
    beside: Mapping[str, Trials] | None = None,
) -> Trials:
    """`count` trials, each made of one random trial of the same label from every part.

    Every trial of a part is used about equally often. With `in_folds`, the claims of a trial come
    from one group of `make_folds`, and so do its subjects: any other could never be held out.
    People are dealt together with those of the parts `beside`, which will share the folds.
    """
    if len(parts) == 1:
        return next(iter(parts.values()))
    random = np.random.default_rng(seed)
    genuine = {name: trials.genuine.cpu().numpy() for name, trials in parts.items()}
    for name, mask in genuine.items():
        with blaming(name):
            require_both_classes(mask.sum(), (~mask).sum())
    strata = {name: np.zeros(len(trials), int) for name, trials in parts.items()}
    if in_folds:
        for name, trials in parts.items():
            dealt = concatenate([trials, beside[name]]) if beside else trials
            strata[name] = _strata(dealt, seed)[: len(trials)]
    first = next(iter(parts))
    rows: dict[str, list[np.ndarray]] = {name: [] for name in parts}
    wanted = round(count * GENUINE_SHARE)
    for label, size in ((True, wanted), (False, count - wanted)):
        pools = {name: np.flatnonzero(mask == label) for name, mask in genuine.items()}
        drawn = _cycle(pools[first], size, random)
        for stratum, number in sorted(Counter(strata[first][drawn].tolist()).items()):
            for name, pool in pools.items():
                within = pool[strata[name][pool] == stratum]
                rows[name].append(_cycle(within if len(within) else pool, number, random))
    order = random.permutation(count)
    return combine(parts, {name: np.concatenate(chosen)[order] for name, chosen in rows.items()})


def _strata(trials: Trials, seed: int) -> np.ndarray:
    assert trials.people is not None
    claim, subject = deal_people(trials.people, FOLD_GROUPS, seed).cpu().numpy().T
    return claim * FOLD_GROUPS + subject


def _cycle(pool: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    return random.permutation(np.resize(random.permutation(pool), count))


def gallery(parts: Mapping[str, Trials], seed: int) -> Trials | None:
    """Closed-set trials for identification: each virtual probe against every virtual person.

    People are paired one to one, so there are as many as the smallest part has. It is None unless
    every part tries all its probes against all its claims.
    """
    random = np.random.default_rng(seed)
    grids = {}
    for name, trials in parts.items():
        claims = trials.ids["claim"].unique(maintain_order=True)
        repeats, rest = divmod(len(trials), len(claims))
        if rest or (trials.ids["claim"].to_numpy() != np.tile(claims.to_numpy(), repeats)).any():
            return None
        grid = trials.genuine.cpu().numpy().reshape(-1, len(claims))
        grids[name] = grid, random.permutation(np.flatnonzero(grid.any(0)))
    size = min(len(people) for _, people in grids.values())
    rows: dict[str, list[np.ndarray]] = {name: [] for name in parts}
    for person in range(size):
        probes = {n: np.flatnonzero(grid[:, people[person]]) for n, (grid, people) in grids.items()}
        for name, (grid, people) in grids.items():
            chosen = _cycle(probes[name], max(map(len, probes.values())), random)
            rows[name].append((chosen[:, None] * grid.shape[1] + people[:size]).ravel())
    return combine(parts, {name: np.concatenate(chosen) for name, chosen in rows.items()})


def concatenate(tables: Sequence[Trials]) -> Trials:
    """One after another. They have the same scores and measures of quality."""
    return Trials(
        tables[0].names,
        torch.cat([trials.scores for trials in tables]),
        torch.cat([trials.labels for trials in tables]),
        pl.concat([trials.ids for trials in tables], how="diagonal"),
        quality={name: torch.cat([t.quality[name] for t in tables]) for name in tables[0].quality},
    )


def combine(parts: Mapping[str, Trials], rows: Mapping[str, np.ndarray]) -> Trials:
    taken = {name: trials.take(torch.from_numpy(rows[name])) for name, trials in parts.items()}
    ids = pl.DataFrame(
        [c.alias(f"{name}.{c.name}") for name, t in taken.items() for c in t.ids if c.name in IDS]
    )
    joint = ids.select(
        pl.concat_str([f"{name}.{column}" for name in parts], separator="+").alias(column)
        for column in ("claim", "subject", "probe")
    )
    return Trials(
        [name for trials in parts.values() for name in trials.names],
        torch.cat([trials.scores for trials in taken.values()], 1),
        next(iter(taken.values())).labels,
        joint.hstack(ids.drop(f"{name}.probe" for name in parts)).hstack(_side_columns(taken)),
        quality={name: v for trials in taken.values() for name, v in trials.quality.items()},
    )


def _side_columns(parts: Mapping[str, Trials]) -> list[pl.Series]:
    """A column of several parts has their values joined, as in f+m, and each as in voice_sex.

    With a dot, a column of numbers would be taken for a score when the table is read again.
    """
    columns = {}
    for name in dict.fromkeys(c for t in parts.values() for c in t.ids.columns if c not in IDS):
        own = pl.DataFrame({f"{p}_{name}": t.ids[name] for p, t in parts.items() if name in t.ids})
        values = pl.concat_list(pl.all()).list.drop_nulls().list.unique(maintain_order=True)
        columns[name] = own.select(values.list.join("+").replace("", None)).to_series()
        if own.width > 1:
            columns |= own.to_dict()
    return [column.alias(name) for name, column in columns.items()]
