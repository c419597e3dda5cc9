import copy
from typing import Any, Self

import torch
from torch import Tensor

from fusion.errors import InputError, require_choice, require_count, require_positive
from fusion.metrics.roc import training_data
from fusion.model.fusers.base import Fuser
from fusion.model.fusers.svm.kernels import Basis, Polynomial, Rbf
from fusion.model.fusers.svm.monotone import Monotone
from fusion.model.fusers.svm.search import Search
from fusion.registry import empty_parameter
from fusion.splits import Folds, make_folds
from fusion.tensors import as_tensor, permutation
from fusion.trials import GENUINE, SPOOF, Trials

AUTO = "auto"
MIN_OF_A_KIND = 10  # With fewer spoofs or other people in a fold, all impostors are one class.
STRONGER = 0.3  # Spoofs are trained on as if up to this much nearer to the genuine trials.
SHARPNESS = 5.0  # Of the soft minimum of two margins.


class KernelSVM(Fuser, name="svm"):
    """A soft-margin SVM: min ½|w|² + C Σ max(0, 1 − y f(x)), solved in the primal.

    If some labels are 2, for spoofs, the monotone kernel has one margin against other people and
    another, `against_spoofs_`. The output is their soft minimum, so a trial must clear both.

    Args:
        C: The cost of the hinge loss. `auto` chooses it on folds, or by a rule for the monotone
            kernel. `C_` is the value used.
        kernel: rbf, poly, linear, or monotone, whose output never falls when an input rises.
        gamma: The kernel's scale, or `auto`. None is 1 / inputs, or 1 for the monotone kernel.
            `gamma_` is the value used.
        balanced: Give the two classes equal total weight.
        max_centres: The most kernel centres to use; fewer are used when they suffice. With None,
            the fit goes on to the exact kernel if 256 do not, or to 1,024 for many trials.
        tol: The fraction of the objective that each approximation may cost.
    """

    C_: float
    gamma_: float
    against_spoofs_: "KernelSVM | None"

    def __init__(
        self,
        C: float | str = 1.0,
        kernel: str = "rbf",
        gamma: float | str | None = None,
        degree: int = 3,
        coef0: float = 1.0,
        balanced: bool = False,
        max_centres: int | None = None,
        tol: float = 0.003,
    ) -> None:
        super().__init__()
        require_choice("svm", "kernel", kernel, ("monotone", "rbf", "poly", "polynomial", "linear"))
        given = {"C": C, "gamma": AUTO if gamma is None else gamma}
        require_positive("svm", tol=tol, **{name: v for name, v in given.items() if v != AUTO})
        require_count("svm", degree=degree, max_centres=1 if max_centres is None else max_centres)
        if not isinstance(coef0, int | float) or coef0 < 0:
            raise InputError(f"svm: coef0 must be zero or more, not {coef0!r}")
        self.C, self.kernel, self.gamma, self.degree, self.coef0 = C, kernel, gamma, degree, coef0
        self.balanced, self.max_centres, self.tol = balanced, max_centres, tol
        plain = {"monotone": Monotone, "rbf": Rbf, "linear": Basis}
        self.basis = plain[kernel]() if kernel in plain else Polynomial(degree, coef0)
        self.weight, self.bias = empty_parameter(), empty_parameter()
        self.against_spoofs_ = None

    @property
    def monotone(self) -> bool:
        return self.basis.non_negative

    def caption(self) -> str:
        return f"{self.kernel} SVM\nC = {self.C_:.2g}"

    def fit(self, x: Tensor, labels: Any) -> Self:
        x, genuine = training_data(x, labels)
        folds = Folds(genuine[None][:0], genuine, "nothing")
        if AUTO in (self.C, self.gamma) and not self.monotone:
            folds = make_folds(Trials([], x[:, :0], genuine), 0)
        self.cross_fit(x, as_tensor(labels).to(x.device), folds)
        return self

    @torch.no_grad()
    def cross_fit(self, x: Tensor, labels: Tensor, folds: Folds) -> list[Self]:
        genuine, spoof = labels == GENUINE, labels == SPOOF
        self.against_spoofs_ = None
        kinds = torch.stack([spoof, ~spoof & ~genuine])
        training = folds.with_whole()
        if not self.monotone or (training[:, None] & kinds).sum(2).min() < MIN_OF_A_KIND:
            return self._fit_margin(Search(self, x, genuine, folds, torch.ones_like(spoof)))
        by_fold = self._fit_margin(Search(self, x, genuine, folds, ~spoof))
        second = KernelSVM(self.C_, self.kernel, self.gamma_, balanced=self.balanced, tol=self.tol)
        x = _with_stronger_spoofs(x, labels)
        seconds = second._fit_margin(Search(second, x, genuine, folds, genuine | spoof))
        for svm, against_spoofs in zip([self, *by_fold], [second, *seconds], strict=True):
            svm.against_spoofs_ = against_spoofs
        return by_fold

    def _fit_margin(self, search: Search) -> list[Self]:
        C = None if self.C == AUTO else float(self.C)
        usual = self.basis.usual_gamma(search.x.shape[1])
        gamma = usual if self.gamma is None or self.gamma == AUTO else float(self.gamma)
        chosen = search.best(C, gamma, vary_gamma=self.gamma == AUTO and self.kernel != "linear")
        self.C_, self.gamma_ = chosen.C, chosen.gamma
        fits = list(search.finish(chosen))
        by_fold = [copy.deepcopy(self, memo={id(self.basis): basis}) for basis, _ in fits[1:]]
        for svm, (basis, w) in zip([self, *by_fold], fits, strict=True):
            svm.basis = basis
            svm.learn(bias=w[0], weight=w[1:])
        return by_fold

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight.clamp(min=0) if self.monotone else self.weight
        values = (self.basis.times(x.to(weight.dtype), weight) + self.bias).to(x.dtype)
        if self.against_spoofs_ is None:
            return values
        both = torch.stack([values, self.against_spoofs_(x)])
        return -(-SHARPNESS * both).logsumexp(0) / SHARPNESS


def _with_stronger_spoofs(x: Tensor, labels: Tensor) -> Tensor:
    """Dev has known attacks, on which countermeasures were trained. New ones will score higher."""
    progress = STRONGER * permutation(len(x), 0, x.device).to(x) / len(x)
    return x.lerp(x[labels == GENUINE].mean(0), (progress * (labels == SPOOF))[:, None])
