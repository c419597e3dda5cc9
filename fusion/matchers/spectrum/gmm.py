"""A diagonal Gaussian mixture, trained by EM."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from fusion.errors import InputError, require_count
from fusion.registry import RegisteredModule, empty_buffer, empty_parameter
from fusion.tensors import LOG2_E, as_tensor, block_rows, group_reduce, owners_of, permutation

VARIANCE_FLOOR = 1e-3  # Of the narrower of each dimension's overall and within-cluster variances.
LLOYD_STEPS = 10
#: k-means and its seeding see this many frames, or this many a component if that is more.
LLOYD_FRAMES, SEED_FRAMES = (20_000, 40), (2000, 8)
SEED_DRAWS = 4
# Clusters this far apart for their width cancel float32's digits in x² − 2xμ + μ².
FLOAT32_REACH = 1e4
PIECE_FRAMES = 128
SHARD_FRAMES = 400  # For each component, at least.
MAX_SHARDS, WHOLE_STEPS = 16, 2
# All but the last steps move the means this many times as far, since EM's own steps fall short.
OVERSHOOT = 1.7


def moments(frames: Tensor) -> Tensor:
    """[1, x, x²], in which a diagonal Gaussian's log-density is linear."""
    return pad(torch.cat([frames, frames.square()], -1), (1, 0), value=1.0)


def normalise_(log2_joint: Tensor, dim: int) -> tuple[Tensor, Tensor, Tensor]:
    """Joint densities over their largest, in place; their sum; and the natural log of the true sum.

    Exponents are in base 2, which is the fastest, and floored, because subnormals are slow.
    """
    top = log2_joint.detach().amax(dim, keepdim=True)
    joint = log2_joint.sub_(top).clamp_(min=-60).exp2_()
    total = joint.sum(dim, keepdim=True)
    return joint, total, (total.log() + top / LOG2_E).squeeze(dim)


class GMM(RegisteredModule, name="gmm"):
    """Diagonal Gaussians. EM stops when the mean log-likelihood gains less than `tol`."""

    def __init__(
        self, components: int = 32, max_iter: int = 30, tol: float = 1e-3, seed: int = 0
    ) -> None:
        super().__init__()
        require_count("gmm", components=components, max_iter=max_iter)
        self.components, self.max_iter, self.tol, self.seed = components, max_iter, tol, seed
        self.means = empty_parameter()
        self.weights, self.variances, self.centre = (empty_buffer() for _ in range(3))

    @torch.no_grad()
    def fit(self, frames: Any) -> Self:
        frames = as_tensor(frames)
        if frames.dim() != 2 or len(frames) < self.components or not frames.sum().isfinite():
            raise InputError(
                f"a GMM of {self.components} components needs at least that many finite frames "
                f"(frames, values), not {tuple(frames.shape)}"
            )
        centre = frames.mean(0)
        floor = self._start(frames, centre)
        precise = bool(((self.means - centre) ** 2 / self.variances).sum(1).max() > FLOAT32_REACH)
        self.to(torch.float64 if precise else frames.dtype)
        rows = block_rows(max(self.components, 2 * frames.shape[1]), frames)
        shards = min(max(len(frames) // (SHARD_FRAMES * self.components), 1), MAX_SHARDS)
        shuffled = permutation(len(frames), self.seed, frames.device).chunk(shards)
        parts = [[moments(frames[i] - self.centre) for i in part.split(rows)] for part in shuffled]
        whole, previous = [block for part in parts for block in part], -math.inf
        for step in range(self.max_iter):
            # Early steps only need a direction, which a share of the frames gives as well.
            early = step < self.max_iter - WHOLE_STEPS
            if early and len(parts) > 1:
                self._em_step(parts[step % len(parts)], floor)
                continue
            likelihood = self._em_step(whole, floor, OVERSHOOT if early else 1) / len(frames)
            if self.tol > 0:
                if float(likelihood) - previous < self.tol:
                    break
                previous = float(likelihood)
        return self

    def _start(self, frames: Tensor, centre: Tensor) -> Tensor:
        """k-means on a sample, from k-means++ seeds. Returns the variance floor."""
        chosen = permutation(len(frames), self.seed, frames.device)
        many, few = (max(n, each * self.components) for n, each in (LLOYD_FRAMES, SEED_FRAMES))
        x = (frames[chosen[:many]] - centre).double()
        # Seeding is many small steps, with running sums that a GPU does not repeat exactly.
        means = _spread_seeds(x[:few].cpu(), self.components, self.seed).to(x.device)
        for _ in range(LLOYD_STEPS):
            nearest = torch.addmm(means.square().sum(1), x, means.T, alpha=-2).argmin(1)
            counts = group_reduce(torch.ones_like(nearest), nearest, self.components)
            means = group_reduce(x, nearest, len(means), "mean").where(counts[:, None] > 0, means)
        residuals = (x - means[nearest]).square()
        pooled = residuals.mean(0) + 1e-6
        counts = counts.double() + 1  # Each cluster gets one more frame, of the pooled variance.
        self.variances = (group_reduce(residuals, nearest, len(means)) + pooled) / counts[:, None]
        self.weights, self.centre = counts / counts.sum(), centre.double()
        self.means = nn.Parameter(means + centre)
        return VARIANCE_FLOOR * pooled

    def _em_step(self, blocks: list[Tensor], floor: Tensor, stride: float = 1) -> Tensor:
        coefficients = self.coefficients(self.means)
        sums = torch.zeros_like(coefficients, dtype=torch.float64)
        likelihood = sums.new_zeros(())
        for block in blocks:
            joint, total, log_likelihood = normalise_(coefficients @ block.T, 0)
            sums += joint.div_(total) @ block
            likelihood += log_likelihood.sum()
        counts = sums[:, :1] + 1e-10
        first, second = (sums[:, 1:] / counts).chunk(2, 1)
        self.means.lerp_((first + self.centre).to(self.means), stride)
        self.variances.copy_(torch.maximum(second - first**2, floor))
        self.weights.copy_(counts[:, 0] / counts.sum())
        return likelihood

    def coefficients(self, means: Tensor) -> Tensor:
        """Rows (..., components, 1 + 2 × values) that give log₂ w·N(x) from centred `moments`."""
        means, precision = means - self.centre, 1 / self.variances
        spread = (means.square() * precision + (2 * math.pi * self.variances).log()).sum(-1)
        constant = (self.weights.log() - spread / 2)[..., None]
        linear, quadratic = means * precision, -precision.expand_as(means) / 2
        return LOG2_E * torch.cat([constant, linear, quadratic], -1)

    def statistics(self, recordings: Sequence[Tensor]) -> Tensor:
        """(recordings, components, 1 + values): each component's share of a recording's frames,
        and the sum of their offsets from its mean."""
        frames = torch.cat(list(recordings)).to(self.means) - self.centre
        lengths, coefficients = list(map(len, recordings)), self.coefficients(self.means)
        # Pieces of equal length make one batched product, however long the recordings are.
        pieces = [-(-length // PIECE_FRAMES) for length in lengths]
        starts = frames.new_tensor([0, *accumulate(pieces)], dtype=torch.long) * PIECE_FRAMES
        moved = starts - starts.new_tensor([0, *accumulate(lengths)])
        place = moved[owners_of(lengths, frames.device)]
        place += torch.arange(len(frames), device=frames.device)
        padded = frames.new_zeros(sum(pieces) * PIECE_FRAMES, 1 + frames.shape[1])
        padded = padded.index_copy_(0, place, pad(frames, (1, 0), value=1.0))
        sums = []
        rows = block_rows(PIECE_FRAMES * self.components, frames)
        for block in padded.view(-1, PIECE_FRAMES, padded.shape[1]).split(rows):
            terms = torch.cat([block, block[..., 1:].square()], 2)
            joint, total, _ = normalise_(terms @ coefficients.T, 2)
            sums.append(joint.mT @ (block / total))
        found = group_reduce(torch.cat(sums), owners_of(pieces, frames.device), len(lengths))
        return found - found[..., :1] * pad(self.means - self.centre, (1, 0))

    def log_likelihoods(self, frames: Tensor, means: Tensor) -> Tensor:
        """(models, frames), under mixtures that differ from this one in means (models, ...)."""
        coefficients = self.coefficients(means)
        linear = 1 + frames.shape[1]
        each, shared = coefficients[..., :linear].flatten(0, 1), coefficients[0, :, linear:]
        results = []
        for block in frames.split(max(64, block_rows(len(each), frames))):
            terms = moments(block - self.centre).T
            joint = (each @ terms[:linear]).view(*means.shape[:2], -1).add_(shared @ terms[linear:])
            results.append(normalise_(joint, 1)[2])
        return torch.cat(results, 1)

    def forward(self, frames: Any) -> Tensor:
        """The log-likelihood of each frame."""
        frames = as_tensor(frames).to(self.means.device)
        return self.log_likelihoods(frames.to(self.means), self.means[None])[0].to(frames.dtype)


def _spread_seeds(x: Tensor, count: int, seed: int) -> Tensor:
    """Greedy k-means++: each seed is the best of a few, drawn by their squared distances."""
    luck = (permutation(count * SEED_DRAWS, seed, x.device) + 0.5) / (count * SEED_DRAWS)
    norms, seeds = x.square().sum(1), []
    distance = 4 * (norms.max() + 1).expand_as(norms)
    for draws in luck.view(count, SEED_DRAWS):
        cumulative = distance.cumsum(0)
        drawn = torch.searchsorted(cumulative, draws * cumulative[-1])
        to_drawn = torch.addmm(norms + norms[drawn, None], x[drawn], x.T, alpha=-2).relu_()
        nearest = torch.minimum(distance, to_drawn)
        best = nearest.sum(1).argmin(0, keepdim=True)
        distance = nearest[best][0]
        seeds.append(drawn[best])
    return x[torch.cat(seeds)]
