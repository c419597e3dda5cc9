"""Resampling people, not trials: trials that share a person are far from independent."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad
from torch.special import ndtr

from fusion.tensors import (
    block_rows,
    group_reduce,
    permutation,
    quantiles,
    sample_per_class,
    sorted_values,
)
from fusion.trials import Trials
from fusion.workers import side_by_side

MAX_TRIALS = 200_000  # Of each class. Thinning can only widen an interval.
MIN_PEOPLE = 5
ROW_GROUPS = 2000
LEVELS = 128


class Bootstrap:
    """Replicates in which each modality's people are drawn with replacement.

    A trial counts as often as its claim was drawn, times as often as its subject was if that is
    someone else. Replicate 0 is the sample itself. The same people and seed give the same draws,
    so differences between systems are paired.
    """

    def __init__(self, trials: Trials, replicates: int = 1000, seed: int = 0) -> None:
        self.rows = sample_per_class(trials.genuine, MAX_TRIALS, seed)
        self.genuine, device = trials.genuine[self.rows], self.rows.device
        people = None if trials.people is None else trials.people[self.rows].long()
        self.unit, self.replicates = trials.unit, replicates
        #: How many there are in the smallest population, or 0 if that is unknown.
        self.people = 0 if people is None else min(len(ids.unique()) for ids in people.unbind(1))
        if people is None or self.people < MIN_PEOPLE:
            groups = permutation(len(self.rows), seed, device) % ROW_GROUPS
            people, self.unit = groups[:, None, None].expand(-1, 1, 2), "rows"
        random = np.random.default_rng(seed)
        draws, factors = [np.ones((1, replicates), np.float32)], []
        for ids in people.unbind(1):
            present, ids = ids.unique(return_inverse=True)
            claim, subject = (ids + sum(map(len, draws))).unbind(1)
            factors += [claim, subject.masked_fill(subject == claim, 0)]
            size = len(present)
            drawn = (random.integers(size, size=size) for _ in range(replicates))
            draws.append(np.array([np.bincount(d, minlength=size) for d in drawn], np.float32).T)
        self.draws = pad(torch.from_numpy(np.concatenate(draws)).to(device), (1, 0), value=1.0)
        # Trials with the same people have the same weight, so they form one cell.
        self.cell = torch.zeros_like(self.rows)
        for factor in factors:
            cells, self.cell = (self.cell * len(self.draws) + factor).unique(return_inverse=True)
        self.factors = [group_reduce(factor, self.cell, len(cells), "amax") for factor in factors]

    def within(self, mask: Tensor) -> "Bootstrap | None":
        """The same draws for some of the trials, or None if those are of too few people."""
        part, kept = copy.copy(self), mask[self.rows]
        part.rows, part.genuine = (mask.cumsum(0) - 1)[self.rows[kept]], self.genuine[kept]
        cells, part.cell = self.cell[kept].unique(return_inverse=True)
        part.factors = [factor[cells] for factor in self.factors]
        # A person's number is above 0, which stands for a subject who is the claim.
        pairs = list(zip(part.factors[::2], part.factors[1::2], strict=True))
        fewest = min(
            int(torch.cat([claim[side], subject[side]]).unique().count_nonzero())
            for side in (part.cell[part.genuine], part.cell[~part.genuine])
            for claim, subject in pairs
        )
        part.people = self.people if self.unit == "rows" else fewest
        return part if fewest >= MIN_PEOPLE else None

    def run(
        self, scores: Sequence[Tensor], values: Sequence[Tensor]
    ) -> tuple[list[tuple[Tensor, Tensor]], list[Tensor]]:
        """FAR and FRR curves (replicates, points) of `scores`, and class means of `values`.

        Both are vectors over `rows`, in which NaN is left out. A mean is (2, replicates): over the
        impostor trials, then the genuine.
        """
        bags = side_by_side(self._bags, scores, self.rows.device)
        totals = torch.cat([self._totals(column) for column in values])

        def weighed(draws: Tensor) -> list[Tensor]:
            """For some of the replicates: the sums, and then each score's histogram."""
            draws = draws.contiguous()
            weights = draws.index_select(0, self.factors[0])
            for factor in self.factors[1:]:
                weights *= draws.index_select(0, factor)
            return [totals @ weights] + [
                embedding_bag(cells, weights, starts, mode="sum", per_sample_weights=repeats)
                for cells, starts, repeats in bags
            ]

        blocks = self.draws.split(max(32, block_rows(len(self.factors[0]), self.draws)), 1)
        sums, *histograms = zip(*side_by_side(weighed, blocks, totals.device), strict=True)
        curves = []
        for found in histograms:
            below = pad(torch.cat(found, 1).T.double().unflatten(1, (2, -1)).cumsum(2), (1, 0))
            impostor, genuine = (below / below[..., -1:]).unbind(1)
            curves.append((1 - impostor, genuine))
        total, count = torch.cat(sums, 1).double().view(-1, 2, 2, self.draws.shape[1]).unbind(1)
        return curves, list(total / count)

    def spread(self, estimate: float, replicates: Tensor) -> Tensor:
        """The replicates after the first, moved by what binning and thinning did to the first.

        A few people differ less among themselves than all people do, and by how much is uncertain,
        so the replicates are widened as Student's t widens a normal interval.
        """
        widening = 1.0
        if self.unit != "rows":
            freedom = self.people - 1
            student = 1 + 1.21 / freedom + 1.44 / freedom**2  # Fisher's series for t / z at 97.5%.
            widening = student * (self.people / freedom) ** 0.5
        return estimate + widening * (replicates[1:] - replicates[0])

    def _bags(self, scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each class and score bin: its cells, and how many of its trials each has."""
        present = ~scores.isnan()
        scores, genuine, cell = scores[present].double(), self.genuine[present], self.cell[present]
        levels = ndtr(torch.linspace(-4.5, 4.5, LEVELS, dtype=torch.float64, device=scores.device))
        classes = scores[genuine], scores[~genuine]
        marks = [quantiles(sorted_values(side), levels) for side in classes if len(side)]
        edges = torch.cat([scores[:0], *marks])
        # An edge just above each mark gives a run of ties a bin of its own.
        edges = torch.cat([edges, edges.nextafter(torch.full_like(edges, torch.inf))]).unique()
        bins, cells = len(edges) + 1, len(self.factors[0])
        bag = torch.bucketize(scores, edges, right=True) + bins * genuine
        keys, repeats = sorted_values(bag * cells + cell).unique_consecutive(return_counts=True)
        starts = torch.searchsorted(keys, cells * torch.arange(2 * bins, device=keys.device))
        return keys % cells, starts, repeats.float()

    def _totals(self, values: Tensor) -> Tensor:
        """Each cell's sums and counts for each class: (4, cells)."""
        values, cells = values.float(), len(self.factors[0])
        place = self.cell + cells * self.genuine
        both = (values.nan_to_num(0, 1e20, -1e20), (~values.isnan()).float())
        return torch.stack([group_reduce(column, place, 2 * cells) for column in both]).view(4, -1)


def interval(replicates: Tensor, lowest: float = 0.0, highest: float = torch.inf) -> list[float]:
    """The central 95% of the replicates."""
    ends = replicates.nanquantile(replicates.new_tensor([0.025, 0.975]))
    return ends.clamp(lowest, highest).tolist()
