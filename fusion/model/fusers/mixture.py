"""The likelihood ratio of Gaussian mixtures (Nandakumar, Chen, Dass and Jain, 2008)."""

import warnings
from typing import Any, Self

import torch
from torch import Tensor

from fusion.errors import require_count
from fusion.metrics.roc import training_data
from fusion.model.fusers.base import Fuser
from fusion.registry import empty_buffer, empty_parameter
from fusion.tensors import as_tensor, in_blocks, permutation, spread
from fusion.trials import GENUINE

MAX_TRIALS = 20_000  # Of each class.
TRIALS_PER_COMPONENT = 10  # For each input, at least.
LEAST_VARIANCE = 1e-3  # Of an input's own, so that tied scores make no spike.


class MixtureFusion(Fuser, name="mixture"):
    """log p(x | genuine) − log p(x | impostor), with one mixture for each of genuine trials, other
    people and spoofs. BIC chooses each one's size, from powers of two up to `max_components`."""

    tells_spoofs_apart = True

    def __init__(self, max_components: int = 4) -> None:
        super().__init__()
        require_count("mixture", max_components=max_components)
        self.max_components = max_components
        self.unit, self.is_genuine = empty_buffer(), empty_buffer()
        self.log_weights, self.means, self.whitening = (empty_parameter() for _ in range(3))

    def fit(self, x: Tensor, labels: Any) -> Self:
        x, genuine = training_data(x, labels)
        labels, unit = as_tensor(labels).to(x.device).long(), spread(x)
        components = []
        for label in labels.unique().tolist():
            rows = x[labels == label] / unit
            weights, means, whitening = self._mixture(rows)
            share = len(rows) / int((genuine == (label == GENUINE)).sum())
            is_genuine = torch.full_like(weights, label == GENUINE, dtype=torch.bool)
            components.append(((share * weights).log(), means, whitening, is_genuine))
        log_weights, means, whitening, is_genuine = map(torch.cat, zip(*components, strict=True))
        self.learn(unit=unit, is_genuine=is_genuine)
        self.learn(log_weights=log_weights, means=means, whitening=whitening)
        return self

    def _mixture(self, x: Tensor) -> list[Tensor]:
        """Weights, means, and the Cholesky factors of the precisions."""
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.mixture import GaussianMixture

        # A single trial is given twice, since scikit-learn wants two.
        order = permutation(max(len(x), 2), 0, x.device)[:MAX_TRIALS] % len(x)
        rows = x[order].cpu().numpy()
        most = max(1, min(self.max_components, len(rows) // (TRIALS_PER_COMPONENT * x.shape[1])))
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fits = [
                GaussianMixture(2**power, reg_covar=LEAST_VARIANCE, random_state=0).fit(rows)
                for power in range(most.bit_length())
            ]
        best = min(fits, key=lambda fit: fit.bic(rows))
        return [x.new_tensor(v) for v in (best.weights_, best.means_, best.precisions_cholesky_)]

    def forward(self, x: Tensor) -> Tensor:
        return in_blocks(self._ratio, x.to(self.unit) / self.unit, self.means.numel()).to(x.dtype)

    def _ratio(self, x: Tensor) -> Tensor:
        whitened = (x - self.means[:, None]) @ self.whitening.triu()
        log_scales = self.log_weights + self.whitening.diagonal(0, 1, 2).abs().log().sum(1)
        densities = log_scales - whitened.square().sum(2).T / 2
        genuine, impostor = (
            densities.masked_fill(others, -torch.inf).logsumexp(1)
            for others in (~self.is_genuine, self.is_genuine)
        )
        return genuine - impostor
