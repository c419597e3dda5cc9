"""Non-negative matrix factorisation by hierarchical alternating least squares."""

from functools import reduce
from typing import Any, Self

import torch
from torch import Tensor

from fusion.errors import InputError, require_count
from fusion.registry import RegisteredModule, empty_buffer
from fusion.tensors import as_tensor

# A sweep over one factor costs far less than the products that prepare it, so it is repeated.
SWEEPS = 2
MOMENTUM = 0.35  # From about 0.5 on, the iteration diverges.
# All but the last iterations see the images at this rank per part, which makes products cheap.
SKETCH, SKETCHED_SHARE = 2, 0.95
POWER_STEPS = 3  # Enough for the sketch, since faces' singular values fall quickly.
CODING_SWEEPS = 50  # From the least-squares codes, by when the loss has stopped falling.


def sweep_(factor: Tensor, gram: Tensor, target: Tensor, times: int) -> Tensor:
    """Lower ½ tr(Fᵀ·gram·F) − tr(Fᵀ·target) over F ≥ 0, one row of F at a time, in place."""
    scale = gram.diagonal().clamp(min=1e-20)[:, None]
    coupling, target = (gram / scale).fill_diagonal_(0), target / scale
    rows = list(zip(factor.unbind(), coupling.unbind(), target.unbind(), strict=True))
    columns = factor.T
    for row, others, wanted in rows * times:
        torch.clamp_min(torch.addmv(wanted, columns, others, alpha=-1), 0, out=row)
    return factor


def _low_rank(x: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """Orthonormal columns Q near the leading singular vectors of x, and Qᵀx."""
    span = x[torch.linspace(0, len(x) - 1, min(*x.shape, rank), device=x.device).long()]
    for _ in range(POWER_STEPS):
        orthonormal = torch.linalg.qr(x @ span.T).Q
        span = orthonormal.T @ x
    return orthonormal, span


class NMF(RegisteredModule, name="nmf"):
    """images (n, pixels) ≈ codes (n, parts) @ basis (parts, pixels), all non-negative."""

    def __init__(self, parts: int = 60, max_iter: int = 120) -> None:
        super().__init__()
        require_count("nmf", parts=parts, max_iter=max_iter)
        self.parts, self.max_iter = parts, max_iter
        self.basis = empty_buffer()

    @torch.no_grad()
    def fit(self, images: Any) -> Self:
        x = as_tensor(images)
        if x.dim() != 2 or not x.numel() or not x.min() >= 0:
            raise InputError("NMF needs images (n, pixels) with no negative or missing value")
        x = x if x.is_floating_point() else x.float()
        left, right = _low_rank(x, SKETCH * self.parts)
        codes, basis = self._start(left, right)
        sketch = [left, right] if 2 * (left.numel() + right.numel()) < x.numel() else [x]
        ahead = basis
        for step in range(self.max_iter):
            terms = sketch if step < SKETCHED_SHARE * self.max_iter else [x]
            # Each factor is solved against a point ahead of the other, on its line of travel.
            push = MOMENTUM * step / (step + 2)
            target = reduce(torch.mm, [term.T for term in terms[::-1]], ahead)
            previous, codes = codes, sweep_(codes.clone(), ahead @ ahead.T, target, SWEEPS)
            ahead = torch.lerp(codes, previous, -push)
            target = reduce(torch.mm, terms, ahead)
            previous, basis = basis, sweep_(basis.clone(), ahead @ ahead.T, target, SWEEPS)
            ahead = torch.lerp(basis, previous, -push)
        self.basis = basis / basis.norm(dim=1, keepdim=True).clamp(min=1e-20)
        return self

    def _start(self, orthonormal: Tensor, span: Tensor) -> tuple[Tensor, Tensor]:
        """The larger signed half of each leading singular pair (NNDSVD)."""
        mixes = torch.linalg.eigh(span.double() @ span.T.double()).eigenvectors.flip(1).to(span)
        mixes = mixes.T[torch.arange(self.parts, device=span.device) % len(span)]
        left, right = mixes @ orthonormal.T, mixes @ span
        sizes = [(s * left).relu().norm(dim=1) * (s * right).relu().norm(dim=1) for s in (1, -1)]
        sign = torch.where(sizes[0] >= sizes[1], 1, -1)[:, None]
        scale = right.norm(dim=1, keepdim=True).clamp(min=1e-20)
        return (sign * left).relu() * scale, (sign * right).relu() / scale + 1e-6

    def pseudo_inverse(self) -> Tensor:
        """The linear map (pixels, parts) to least-squares codes, which may be negative."""
        return torch.linalg.pinv(self.basis.double(), rtol=1e-5).to(self.basis)

    @torch.no_grad()
    def forward(self, images: Any) -> Tensor:
        """Non-negative codes (n, parts)."""
        x = as_tensor(images).to(self.basis)
        codes = (x @ self.pseudo_inverse()).T.relu().contiguous()
        return sweep_(codes, self.basis @ self.basis.T, self.basis @ x.T, CODING_SWEEPS).T
