"""How much of the likeness of two supervectors is due to a fault that both recordings have."""

from typing import Self

import torch
from torch import Tensor

from fusion.registry import RegisteredModule, empty_buffer

RANK = 32  # Directions kept of each set. More change nothing.
#: The cosine between two people rises by about this much for each unit of their `degradation`.
COSINE_PER_DEGRADATION = 0.25
#: Fewer subjects say less well what is usual, so the discount is smaller in proportion.
ENOUGH_SUBJECTS = 20


class FaultDiscount(RegisteredModule, name="fault_discount"):
    """A supervector's degradation is ln(its RMS cosine with degraded recordings / with clean ones),
    less what is usual for a clean one. A pair can share no more than the lesser of their two."""

    def __init__(self) -> None:
        super().__init__()
        self.clean, self.degraded, self.usual, self.weight = (empty_buffer() for _ in range(4))

    def fit(self, clean: Tensor, degraded: Tensor, subjects: Tensor) -> Self:
        """Row i of both sets of unit vectors comes from one recording, of subject i."""
        others = subjects[:, None] != subjects
        likeness = [((clean @ rows.T) * others).norm(dim=1) for rows in (degraded, clean)]
        usual = _log_ratio(*likeness).median()
        trust = min(1, (len(subjects.unique()) - 1) / (ENOUGH_SUBJECTS - 1))
        self.learn(clean=_principal(clean), degraded=_principal(degraded), usual=usual)
        self.learn(weight=usual.new_tensor(trust * COSINE_PER_DEGRADATION))
        return self

    def degradation(self, vectors: Tensor) -> Tensor:
        likeness = [(vectors @ rows.T).norm(dim=1) for rows in (self.degraded, self.clean)]
        return (_log_ratio(*likeness) - self.usual).relu()

    def forward(self, probes: Tensor, of_templates: Tensor) -> Tensor:
        """What to take off each cosine (probes, templates), given the templates' degradation."""
        shared = torch.minimum(self.degradation(probes)[:, None], of_templates)
        return self.weight * shared


def _log_ratio(above: Tensor, below: Tensor) -> Tensor:
    return ((above + 1e-8) / (below + 1e-8)).log()


def _principal(rows: Tensor) -> Tensor:
    """A few rows whose products with any vector have nearly the same norm as those of all."""
    mixes = torch.linalg.eigh((rows @ rows.T).double()).eigenvectors[:, -RANK:]
    return mixes.T.to(rows) @ rows
