"""Finite sets of kernel features, in which an SVM is a linear classifier."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from fusion.registry import RegisteredModule, empty_buffer, empty_parameter
from fusion.tensors import LOG2_E, in_blocks, permutation

JITTER = 1e-10  # Of the kernel's diagonal, so that equal centres can still be factorised.
MIN_PIVOT = 1000 * JITTER  # A centre that adds less than this to the others' span adds only noise.
SPARE_DRAWS = 1.5  # More centres are drawn than wanted, since some add nothing.
FAR_FROM_ZERO = 30  # Standard deviations: beyond this, a polynomial loses its digits.


class Basis(RegisteredModule):
    """Maps scores (trials, inputs) to features (trials, size). This one is the linear kernel."""

    non_negative = False

    def __init__(self) -> None:
        super().__init__()
        self.origin, self.log_scale = empty_buffer(), empty_parameter()

    def usual_gamma(self, inputs: int) -> float:
        return 1 / inputs

    def learn_features(self, x: Tensor, genuine: Tensor, training: Tensor) -> None:
        """Fit the first features, if they depend on the labels. Each fold fits its own."""

    def learned_features(self, x: Tensor) -> Tensor:
        return x[:, :0]

    def place(self, x: Tensor, genuine: Tensor, gamma: float) -> None:
        self.origin, self.log_scale = x.mean(0), nn.Parameter(torch.zeros_like(x[0]))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.origin) * self.log_scale.exp()

    def times(self, x: Tensor, weights: Tensor) -> Tensor:
        """self(x) @ weights, without holding the features of every trial."""
        return in_blocks(lambda block: self(block) @ weights, x, len(weights))


class CentredKernel(Basis):
    """The kernel's value at chosen centres: Nyström features, before whitening."""

    def __init__(self) -> None:
        super().__init__()
        self.centres = empty_buffer()

    def place(self, x: Tensor, genuine: Tensor, gamma: float) -> None:
        self.origin, self.centres = x.mean(0), x[:0].clone()
        self.log_scale = nn.Parameter(torch.full_like(x[0], math.log(gamma) / 2))

    def factors(self, x: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
        """Rows for the trials and for the centres, of whose products the kernel is a function."""
        return Basis.forward(self, x), Basis.forward(self, centres)

    def of_products(self, products: Tensor) -> Tensor:
        raise NotImplementedError

    def diagonal(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        return self.gram(x, self.centres)

    def times(self, x: Tensor, weights: Tensor) -> Tensor:
        return self.weighted_sum(x, self.centres, weights)

    def gram(self, x: Tensor, centres: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        left, right = (rows.to(dtype) for rows in self.factors(x, centres))
        return self.of_products(left @ right.T)

    def weighted_sum(self, x: Tensor, centres: Tensor, weights: Tensor) -> Tensor:
        """gram(x, centres) @ weights, a block at a time and in the precision of the weights."""
        left, right = (rows.to(weights.dtype) for rows in self.factors(x, centres))
        right = right.T.contiguous()
        return in_blocks(lambda rows: self.of_products(rows @ right) @ weights, left, len(weights))


class Rbf(CentredKernel):
    """exp(−γ|x − c|²), with a trainable width for each input."""

    def factors(self, x: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
        a, b = super().factors(x, centres)
        a = pad(torch.cat([a, a.square().sum(1, keepdim=True)], 1), (0, 1), value=1.0)
        b = torch.cat([pad(2 * b, (0, 1), value=-1.0), -b.square().sum(1, keepdim=True)], 1)
        return a, LOG2_E * b

    def of_products(self, products: Tensor) -> Tensor:
        # One product gives every exponent, and exp2 is several times faster than exp on CPUs.
        return products.exp2_()

    def diagonal(self, x: Tensor) -> Tensor:
        return torch.ones_like(x[:, 0])


class Polynomial(CentredKernel):
    """(γ x·c + coef0) ** degree. Only an input that lies far from zero is centred."""

    def __init__(self, degree: int, coef0: float) -> None:
        super().__init__()
        self.degree, self.coef0 = degree, coef0

    def place(self, x: Tensor, genuine: Tensor, gamma: float) -> None:
        super().place(x, genuine, gamma)
        self.origin *= self.origin.abs() > FAR_FROM_ZERO * x.std(0)

    def of_products(self, products: Tensor) -> Tensor:
        return (products + self.coef0) ** self.degree

    def diagonal(self, x: Tensor) -> Tensor:
        return self.of_products(Basis.forward(self, x).square().sum(1))


class Whitening:
    """Coordinates in which the kernel's norm is Euclidean: a growing Cholesky factorisation.

    Adding centres only appends coordinates, so a solution stays valid as a warm start.
    """

    def __init__(self, basis: CentredKernel) -> None:
        self.basis = basis
        self.factor = basis.centres.new_zeros(0, 0)

    def __call__(self, x: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self.factor, self.basis(x).T, upper=False).T

    def weights(self, whitened: Tensor) -> Tensor:
        """The weights of the plain kernel features that give the same function."""
        return torch.linalg.solve_triangular(self.factor.T, whitened[..., None], upper=True)[..., 0]

    def grow(self, x: Tensor, importance: Tensor, count: int) -> bool:
        """Add up to `count` rows of `x` as centres, drawn by importance; whether any was new."""
        luck = (permutation(len(x), len(self.factor), x.device) + 1) / (len(x) + 1)
        drawn = x[(importance / -luck.log()).topk(min(len(x), int(SPARE_DRAWS * count))).indices]
        known, scale = self(drawn), self.basis.diagonal(drawn)
        unexplained = self.basis.gram(drawn, drawn) - known @ known.T
        unexplained.diagonal().add_(JITTER * scale + 1e-300)
        factor, failed = torch.linalg.cholesky_ex(unexplained)
        pivots = factor.diagonal()[: int(failed) - 1 if failed else None] ** 2
        new = (pivots > MIN_PIVOT * scale[: len(pivots)] + 1e-200).nonzero()[:count, 0]
        corner, failed = torch.linalg.cholesky_ex(unexplained[new][:, new])
        if failed or not len(new):
            return False
        below = torch.cat([known[new], corner], 1)
        self.factor = torch.cat([pad(self.factor, (0, len(new))), below])
        self.basis.centres = torch.cat([self.basis.centres, drawn[new]])
        return True
