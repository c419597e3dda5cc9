"""The fusion as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
import polars as pl
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

from fusion.errors import InputError, require_choice
from fusion.io.scores.cells import LABELS, label_words
from fusion.metrics.costs import OperatingPoint
from fusion.model.fusers.logistic import LogisticFusion
from fusion.model.fusers.mixture import MixtureFusion
from fusion.model.fusers.svm.fuser import KernelSVM
from fusion.model.fusers.weighting import MatcherWeighting
from fusion.model.normalizers import HistogramEqualizer, ImpostorEqualizer, ZScore
from fusion.model.step import Step
from fusion.model.tree import FUSED
from fusion.tensors import choose_device
from fusion.training.fusion_model import FusionModel
from fusion.trials import GENUINE, QUALITY, Trials

NORMALIZERS = {"zscore": ZScore, "histogram": HistogramEqualizer, "impostor": ImpostorEqualizer}
OTHER_FUSERS = {"logistic": LogisticFusion, "mixture": MixtureFusion, "weighting": MatcherWeighting}
CHECKS: dict[str, Any] = {"dtype": np.float64, "ensure_all_finite": "allow-nan"}
SURE = 1e3  # No margin is wider, so that scikit-learn's scorers meet no infinity.


class FusionClassifier(ClassifierMixin, BaseEstimator):
    """What `train.py data=scores` fits, with its settings. NaN is a missing score.

    The genuine class is the one named so, such as `target` or `genuine`, or else the greater.
    Columns of a frame that are named `quality.*` steer the fusion.

    Attributes:
        model_: The fitted `FusionModel`.
        genuine_class_: Which of `classes_` is accepted.
    """

    def __init__(
        self,
        fuser: str = "svm",
        C: float | str = "auto",
        kernel: str = "monotone",
        gamma: float | str = "auto",
        normalizer: str = "zscore",
        far: float | None = None,
        prior: float | None = None,
        objective: str = "hinge",
        seed: int = 0,
        device: str = "cpu",
    ) -> None:
        self.fuser, self.C, self.kernel, self.gamma = fuser, C, kernel, gamma
        self.normalizer, self.far, self.prior, self.objective = normalizer, far, prior, objective
        self.seed, self.device = seed, device

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan, tags.classifier_tags.multi_class = True, False
        return tags

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """`groups` has each trial's person, or its claim and its subject. Folds hold them out."""
        X, y = validate_data(self, X, y, **CHECKS)
        check_classification_targets(y)
        if (kind := type_of_target(y)) != "binary":
            raise InputError(f"Only binary classification is supported, and y is {kind}.")
        self.classes_ = np.unique(y)
        if len(self.classes_) < 2:
            raise InputError("y has one class; genuine and impostor trials are both needed")
        self.genuine_class_ = _genuine_among(self.classes_)
        self.model_ = self._model().fit(self._trials(X, y == self.genuine_class_, groups))
        return self

    def llr(self, X: Any) -> np.ndarray:
        """The calibrated natural-log likelihood ratio for the genuine class; NaN with no score."""
        return self._decide(X)[0]

    def decision_function(self, X: Any) -> np.ndarray:
        """The ratio less the trial's threshold, signed so that above zero means `classes_[1]`."""
        llr, threshold, accept = self._decide(X)
        margin = np.nan_to_num(np.abs(llr - threshold), nan=SURE).clip(1e-12, SURE)
        return np.where(accept == (self.genuine_class_ == self.classes_[1]), margin, -margin)

    def predict(self, X: Any) -> np.ndarray:
        chosen = self.decision_function(X) > 0
        return self.classes_[chosen.astype(int)]

    def _model(self) -> FusionModel:
        require_choice("FusionClassifier", "fuser", self.fuser, ("svm", *OTHER_FUSERS))
        require_choice("FusionClassifier", "normalizer", self.normalizer, tuple(NORMALIZERS))
        # A grid made by NumPy holds its own kinds of number.
        C, gamma, seed = (np.asarray(value).item() for value in (self.C, self.gamma, self.seed))
        svm = KernelSVM(C, self.kernel, gamma, balanced=True)
        fuser = svm if self.fuser == "svm" else OTHER_FUSERS[self.fuser]()
        step = Step(FUSED, ["*"], NORMALIZERS[self.normalizer](), fuser)
        point = OperatingPoint(self.far, self.prior)
        return FusionModel([step], point, seed, objective=self.objective)

    def _trials(self, X: np.ndarray, genuine: np.ndarray, groups: Any = None) -> Trials:
        names = getattr(self, "feature_names_in_", [f"x{i}" for i in range(X.shape[1])])
        table = torch.from_numpy(X.copy())
        quality = {str(n): table[:, i] for i, n in enumerate(names) if n.startswith(QUALITY)}
        scores = [i for i, name in enumerate(names) if name not in quality]
        ids = pl.DataFrame() if groups is None else _people(groups, len(X))
        labels = torch.from_numpy(genuine).char()
        trials = Trials(
            [str(names[i]) for i in scores], table[:, scores], labels, ids, quality=quality
        )
        return trials.to(choose_device(self.device))

    @torch.no_grad()
    def _decide(self, X: Any) -> list[np.ndarray]:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, **CHECKS)
        found = self.model_.decide(self._trials(X, np.zeros(len(X), bool)))
        return [v.cpu().numpy() for v in (found.steps[FUSED], found.threshold, found.accept)]


def _genuine_among(classes: np.ndarray) -> Any:
    """Of two sorted classes, the greater, unless the other is a word such as `genuine`."""
    lesser, greater = classes
    meaning = LABELS.get(label_words(pl.Series([str(lesser)]))[0])
    return lesser if classes.dtype.kind in "OU" and meaning == GENUINE else greater


def _people(groups: Any, trials: int) -> pl.DataFrame:
    people = np.asarray(groups).astype(str)
    if people.shape not in ((trials,), (trials, 1), (trials, 2)):
        raise InputError(f"groups of shape {people.shape} do not fit {trials} trials")
    return pl.DataFrame(dict(zip(("claim", "subject"), people.reshape(trials, -1).T, strict=False)))
