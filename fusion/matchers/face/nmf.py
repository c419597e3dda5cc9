"""Non-negative matrix factorisation by hierarchical alternating least squares."""

from typing import Any, Self

import torch
from torch import Tensor

from fusion.errors import InputError
from fusion.parts import Part, require_count

# A sweep over one factor costs far less than the products that prepare it, so it is repeated.
SWEEPS = 2


def sweep_(factor: Tensor, gram: Tensor, target: Tensor, times: int) -> Tensor:
    """Lower ½ tr(Fᵀ·gram·F) − tr(Fᵀ·target) over F ≥ 0, one row of F at a time, in place."""
    scale = gram.diagonal().clamp(min=1e-20)[:, None]
    coupling, target = (gram / scale).fill_diagonal_(0), target / scale
    rows = list(zip(factor.unbind(), coupling.unbind(), target.unbind(), strict=True))
    columns = factor.T
    for row, others, wanted in rows * times:
        torch.clamp_min(torch.addmv(wanted, columns, others, alpha=-1), 0, out=row)
    return factor


class NMF(Part, name="nmf"):
    """images (n, pixels) ≈ codes (n, parts) @ basis (parts, pixels), all non-negative."""

    def __init__(self, parts: int = 60, max_iter: int = 60) -> None:
        super().__init__()
        require_count("nmf", parts=parts, max_iter=max_iter)
        self.parts, self.max_iter = parts, max_iter
        self.declare(buffers="basis")

    @torch.no_grad()
    def fit(self, images: Any) -> Self:
        x = images if isinstance(images, Tensor) else torch.as_tensor(images, device="cpu")
        if x.dim() != 2 or not x.numel() or not x.min() >= 0:
            raise InputError("NMF needs images (n, pixels) with no negative or missing value")
        x = x if x.is_floating_point() else x.float()
        codes, basis = self._start(x)
        ahead, momentum = basis, 0.5
        for step in range(self.max_iter):
            # Each factor is solved against a point ahead of the other, on its line of travel.
            push = momentum * step / (step + 2)
            previous, codes = codes, sweep_(codes.clone(), ahead @ ahead.T, ahead @ x.T, SWEEPS)
            ahead = torch.lerp(codes, previous, -push).relu_()
            previous, basis = basis, sweep_(basis.clone(), ahead @ ahead.T, ahead @ x, SWEEPS)
            ahead = torch.lerp(basis, previous, -push).relu_()
        self.learn(basis=basis / basis.norm(dim=1, keepdim=True).clamp(min=1e-20))
        return self

    def _start(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The larger signed half of each leading singular pair (NNDSVD)."""
        span = x[
            torch.linspace(0, len(x) - 1, min(len(x), self.parts + 10), device=x.device).long()
        ]
        for _ in range(2):
            span = torch.linalg.qr(x @ span.T).Q.T @ x
        right = torch.linalg.svd(span, full_matrices=False).Vh[: self.parts]
        right = right[torch.arange(self.parts, device=x.device) % len(right)]
        left = right @ x.T
        sizes = [(s * left).relu().norm(dim=1) * (s * right).relu().norm(dim=1) for s in (1, -1)]
        sign = torch.where(sizes[0] >= sizes[1], 1, -1)[:, None]
        return (sign * left).relu(), (sign * right).relu() + 1e-6

    def pseudo_inverse(self) -> Tensor:
        """The linear map (pixels, parts) to least-squares codes, which may be negative."""
        return torch.linalg.pinv(self.basis.double(), rtol=1e-5).to(self.basis)

    @torch.no_grad()
    def forward(self, images: Any) -> Tensor:
        """Non-negative codes (n, parts)."""
        x = torch.as_tensor(images, device=self.basis.device).to(self.basis)
        codes = (x @ self.pseudo_inverse()).T.relu().contiguous()
        return sweep_(codes, self.basis @ self.basis.T, self.basis @ x.T, 50).T
