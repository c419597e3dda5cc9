"""How the quality of a trial's samples changes what its scores mean."""

import torch
from torch import Tensor

from fusion.registry import RegisteredModule, empty_buffer, empty_parameter

LEAST_GAIN = 0.1  # Any gain above zero keeps the order of the scores at one quality.


class QualityScale(RegisteredModule, name="quality_scale"):
    """Measures (trials, measures) to conditions (trials, 2 × measures).

    They are each measure's z-score and half its square, less their means over dev. So an unknown
    measure counts as typical. One beyond those that were trained on is taken at their limit.
    """

    def __init__(self) -> None:
        super().__init__()
        self.limits, self.mean, self.deviation, self.typical = (empty_buffer() for _ in range(4))

    def powers(self, quality: Tensor) -> Tensor:
        z = (quality.clamp(self.limits[0], self.limits[1]) - self.mean) / self.deviation
        return torch.cat([z, z.square() / 2], 1)

    def forward(self, quality: Tensor) -> Tensor:
        return (self.powers(quality) - self.typical).nan_to_num()


class Steering(RegisteredModule, name="steering"):
    """Shifts each score, and stretches it about its pivot, by linear functions of the conditions.

    The result is the score that would be the same evidence in a typical trial.
    """

    def __init__(self) -> None:
        super().__init__()
        self.pivot, self.unit = empty_buffer(), empty_buffer()
        self.shifts, self.gains = empty_parameter(), empty_parameter()  # (conditions, scores)

    def forward(self, scores: Tensor, conditions: Tensor) -> Tensor:
        missing = scores.isnan()
        gain = (1 + conditions @ self.gains).clamp(min=LEAST_GAIN)
        steered = self.pivot + gain * (scores.masked_fill(missing, 0) - self.pivot)
        return (steered + self.unit * (conditions @ self.shifts)).masked_fill(missing, torch.nan)
