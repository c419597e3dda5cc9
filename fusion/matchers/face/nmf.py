"""Non-negative matrix factorisation by alternating least squares, each solved by ADMM."""

from functools import reduce
from typing import Any, Self

import torch
from torch import Tensor

from fusion.errors import InputError, require_count
from fusion.registry import RegisteredModule, empty_buffer
from fusion.tensors import as_tensor

# A step on one factor costs far less than the products that prepare it, so it is repeated.
STEPS = 3
MOMENTUM = 0.35  # From about 0.5 on, the iteration diverges.
# All but the last iterations see the images at this rank per part, which makes products cheap.
SKETCH, SKETCHED_SHARE = 2, 0.95
POWER_STEPS = 3  # Enough for the sketch, since faces' singular values fall quickly.
CODING_STEPS = 100  # From the least-squares codes, by when the loss has stopped falling.


def descend(state: Tensor, gram: Tensor, target: Tensor, steps: int) -> tuple[Tensor, Tensor]:
    """Lower ½ tr(Fᵀ·gram·F) − tr(Fᵀ·target) over F ≥ 0, by ADMM in Peaceman and Rachford's form.

    The positive part of `state` tends to F, and its negative part to the constraint's multipliers.
    Returns the next state, and an estimate of F that fits better but may be slightly negative.
    """
    identity = torch.eye(len(gram), dtype=gram.dtype, device=gram.device)
    penalty = gram.diagonal().mean().clamp(min=1e-20)
    # Unlike `inv`, this does not wait for a GPU to say that the matrix was regular.
    solve = 2 * torch.linalg.inv_ex(gram / penalty + identity).inverse
    pull, reflection = (solve / penalty) @ target, solve - identity
    for _ in range(steps):
        magnitude = state.abs()
        state = torch.addmm(pull, reflection, magnitude)
    return state, magnitude.lerp(state, 0.5)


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
        ahead, codes_state, basis_state = basis, codes, basis
        for step in range(self.max_iter):
            terms = sketch if step < SKETCHED_SHARE * self.max_iter else [x]
            # Each factor is solved against a point ahead of the other, on its line of travel.
            push = MOMENTUM * step / (step + 2)
            target = reduce(torch.mm, [term.T for term in terms[::-1]], ahead)
            codes_state, better = descend(codes_state, ahead @ ahead.T, target, STEPS)
            ahead, codes = torch.lerp(better, codes, -push), better
            target = reduce(torch.mm, terms, ahead)
            basis_state, better = descend(basis_state, ahead @ ahead.T, target, STEPS)
            ahead, basis = torch.lerp(better, basis, -push), better
        basis = basis_state.relu()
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
        codes, basis = (sign * left).relu() * scale, (sign * right).relu() / scale + 1e-6
        # One penalty suits all the parts only if each has the same norm in both factors.
        balance = (codes.norm(dim=1) / basis.norm(dim=1)).sqrt().clamp(min=1e-10)[:, None]
        return codes / balance, basis * balance

    def pseudo_inverse(self) -> Tensor:
        """The linear map (pixels, parts) to least-squares codes, which may be negative."""
        return torch.linalg.pinv(self.basis.double(), rtol=1e-5).to(self.basis)

    @torch.no_grad()
    def forward(self, images: Any) -> Tensor:
        """Non-negative codes (n, parts)."""
        x = as_tensor(images).to(self.basis)
        start = (x @ self.pseudo_inverse()).T.relu()
        state, _ = descend(start, self.basis @ self.basis.T, self.basis @ x.T, CODING_STEPS)
        return state.relu().T
