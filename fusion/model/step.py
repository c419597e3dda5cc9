"""One node of a fusion tree: normalise, fill in missing inputs, fuse."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from fusion.model.fusers.base import Fuser
from fusion.model.normalizers import Normalizer
from fusion.registry import RegisteredModule, empty_buffer


class Step(RegisteredModule, name="step"):
    """Fuses the named scores or earlier steps into a score called `name`.

    Inputs may be globs; `*` alone is everything that no earlier step reads.
    """

    def __init__(
        self, name: str, inputs: Sequence[str], normalizer: Normalizer, fuser: Fuser
    ) -> None:
        super().__init__()
        self.name, self.inputs, self.normalizer, self.fuser = name, list(inputs), normalizer, fuser
        # Of each normalised input: how far the genuine mean lies above the impostors', and d′².
        self.impostor_mean, self.separation, self.reliability = (empty_buffer() for _ in range(3))
        self.bounds = empty_buffer()  # (low, high) of the inputs, if the fuser is not monotone.
        self.alignment = empty_buffer()  # (offset, slope) of the output, in a fold's copy.

    def gather(self, columns: Mapping[str, Tensor]) -> Tensor:
        return torch.stack([columns[name] for name in self.inputs], 1)

    def prepare(self, x: Tensor) -> Tensor:
        """What the fuser sees.

        A missing input is put as far between its own impostor and genuine means as the present
        inputs lie between theirs. That keeps the trial among the training data, and monotone.
        """
        missing = x.isnan()
        x = self.normalizer(x.masked_fill(missing, 0))
        trust = self.reliability * ~missing
        trust = trust / trust.sum(1, keepdim=True).clamp(min=1e-300)
        position = (trust * (x - self.impostor_mean) / self.separation).sum(1, keepdim=True)
        x = torch.where(missing, self.impostor_mean + position * self.separation, x)
        return x.clamp(*self.bounds) if len(self.bounds) and len(self.inputs) > 1 else x

    def forward(self, x: Tensor) -> Tensor:
        """(trials, inputs), NaN where missing, to (trials,), NaN where every input is."""
        prepared = self.prepare(x)
        fused = prepared[:, 0] if len(self.inputs) == 1 else self.fuser(prepared)
        if len(self.alignment):
            fused = self.alignment[0] + self.alignment[1] * fused
        return fused.masked_fill(x.isnan().all(1), torch.nan)
