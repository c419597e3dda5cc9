"""The estimator of the fusion half: settings in, a trained network out."""

import copy
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Self

import torch
from torch import Tensor

from fusion.errors import InputError, require_count, require_positive
from fusion.io.cache import Cache
from fusion.io.checkpoints import digest
from fusion.metrics.costs import OperatingPoint
from fusion.metrics.roc import require_both_classes
from fusion.model.network import Decisions, FusionNetwork
from fusion.model.step import Step
from fusion.model.tree import FUSED, Tree, wire
from fusion.registry import RegisteredModule
from fusion.splits import make_folds
from fusion.tensors import sample_per_class
from fusion.training.calibration import (
    FALSE_ACCEPTS,
    HeldOut,
    calibrate_complete,
    calibrate_incomplete,
    far_error,
    set_threshold,
)
from fusion.training.finetune import finetune_trees
from fusion.training.trainer import fit_trees
from fusion.trials import Trials

MAX_INPUTS = 63
MAX_TRAINING_TRIALS, STORED_TRIALS = 100_000, 20_000  # Of each class.
STALE = "the weights were trained after the thresholds were set; call recalibrate(trials) first"

Scores = Trials | Mapping[str, Tensor] | Tensor


class FusionModel(RegisteredModule, name="fusion_model"):
    """Named scores in, a log-likelihood ratio out.

    Attributes:
        network_: What `fit` made, and all that deciding needs.
        held_out_: What recalibration needs.
        thresholds_: Where each input and step would decide alone, at the same operating point.
        finetune_steps_: The steps of fine-tuning that were kept.
        calibrated_for_: Stands for the weights that the calibration and the thresholds fit.
    """

    network_: FusionNetwork
    held_out_: HeldOut
    thresholds_: dict[str, float]
    finetune_steps_: int
    calibrated_for_: str

    def __init__(
        self,
        steps: Sequence[Step],
        operating_point: OperatingPoint | None = None,
        seed: int = 0,
        finetune_steps: int = 0,
        learning_rate: float = 0.01,
    ) -> None:
        super().__init__()
        require_count("finetune", least=0, steps=finetune_steps)
        require_positive("finetune", learning_rate=learning_rate)
        self.steps, self.operating_point = list(steps), operating_point or OperatingPoint()
        self.seed, self.finetune_steps, self.learning_rate = seed, finetune_steps, learning_rate

    @property
    def inputs(self) -> list[str]:
        return self.network_.tree.inputs

    @property
    def distances(self) -> list[str]:
        """The inputs that are lower for genuine trials, and are turned round."""
        return [n for n, sign in zip(self.inputs, self.network_.tree.sign, strict=True) if sign < 0]

    def fit(self, dev: Trials, absent: Sequence[str] = ()) -> Self:
        self.fit_predict(dev, absent)
        return self

    @torch.no_grad()
    def fit_predict(
        self, dev: Trials, absent: Sequence[str] = (), cache: Cache | None = None
    ) -> Decisions:
        """Fit, and return the dev trials' out-of-fold results (NaN where no fold holds one out)."""
        steps = wire(self.steps, dev.names, absent)
        read = {name for step in steps for name in step.inputs} - {step.name for step in steps}
        if len(read) > MAX_INPUTS:
            raise InputError(f"{len(read)} scores are more than the limit of {MAX_INPUTS}")
        if not dev.labelled.all():
            raise InputError("every dev trial needs a label")
        tree = Tree([name for name in dev.names if name in read], steps).to(dev.scores.device)
        scores, genuine = dev.columns(tree.inputs).double(), dev.genuine
        require_both_classes(int(genuine.sum()), int((~genuine).sum()))
        folds = make_folds(dev, self.seed)

        sample = sample_per_class(genuine, MAX_TRAINING_TRIALS, self.seed)
        training = scores[sample], genuine[sample], folds.take(sample)
        tree, *fold_trees = fit_trees(tree, scores[sample], dev.labels[sample], folds.take(sample), bool(dev.chimeric_modalities), cache)
        self.network_, self.held_out_ = FusionNetwork(tree), HeldOut(fold_trees, folds.unit)
        schedule = self.finetune_steps, self.learning_rate
        self.finetune_steps_ = finetune_trees(tree, self.held_out_, *training, *schedule)
        return self._calibrate(scores, genuine, folds.held_out, dev.people)

    @torch.no_grad()
    def recalibrate(self, trials: Trials) -> None:
        """Calibrate and set the thresholds anew, on trials that the weights were not trained on."""
        trials = trials.take(trials.labelled).to(self.network_.line.device)
        scores, genuine = trials.columns(self.inputs).double(), trials.genuine
        scored = ~scores.isnan().all(1)
        require_both_classes(int((scored & genuine).sum()), int((scored & ~genuine).sum()))
        self.held_out_ = HeldOut([copy.deepcopy(self.network_.tree)], "the trials given")
        self._calibrate(scores, genuine, torch.zeros_like(genuine).long(), trials.people)

    @torch.no_grad()
    def set_operating_point(self, point: OperatingPoint) -> None:
        """Set the thresholds anew, from the dev scores that the model keeps."""
        self.require_calibrated()
        self.operating_point, dev = point, self.held_out_
        self._set_thresholds(dev.scores, dev.genuine, dev(dev.scores, dev.fold))

    def _calibrate(
        self, scores: Tensor, genuine: Tensor, fold: Tensor, people: Tensor | None
    ) -> Decisions:
        dev, held = self.held_out_, (fold >= 0).nonzero()[:, 0]
        limit = max(STORED_TRIALS, round(FALSE_ACCEPTS / (self.operating_point.far or 1)))
        kept = held[sample_per_class(genuine[held], limit, self.seed)]
        dev.scores, dev.genuine, dev.fold = scores[kept], genuine[kept], fold[kept].char()
        outputs = dev(scores, fold)
        calibrate_complete(self.network_, dev, scores, outputs[:, -1], genuine)
        dev.far_error_ = far_error(outputs[:, -1], genuine, people)
        self.calibrated_for_ = self.weights_digest()
        return self._set_thresholds(scores, genuine, outputs)

    def _set_thresholds(self, scores: Tensor, genuine: Tensor, outputs: Tensor) -> Decisions:
        network, point = self.network_, self.operating_point
        calibrate_incomplete(network, self.held_out_, set_threshold(network, self.held_out_, point))
        decisions = network.decide(scores, outputs)
        systems = network.tree.orient(scores) | decisions.steps
        del systems[FUSED]
        self.thresholds_ = point.thresholds(systems, genuine)
        return decisions

    def weights_digest(self) -> str:
        return digest([weights.float() for weights in self.network_.parameters()])

    def require_calibrated(self) -> None:
        if self.weights_digest() != self.calibrated_for_:
            raise InputError(STALE)

    def decide(self, scores: Scores) -> Decisions:
        """Fuse trials, named columns, or a tensor (trials, inputs) in the order of `inputs`."""
        self.require_calibrated()
        decisions = self.network_.decide(self._table(scores))
        if isinstance(scores, Trials):
            return decisions.without(scores.refused.to(decisions.accept.device))
        return decisions

    def _table(self, scores: Scores) -> Tensor:
        if isinstance(scores, Mapping):
            cast = partial(torch.as_tensor, dtype=torch.float64, device=self.network_.line.device)
            columns = list(map(cast, scores.values()))
            scores = Trials(list(scores), torch.stack(columns, 1), labels=columns[0])
        if isinstance(scores, Trials):
            scores = scores.columns(self.inputs)
        if scores.dim() != 2 or scores.shape[1] != len(self.inputs):
            raise InputError(
                f"the model takes (trials, {len(self.inputs)}) scores, {', '.join(self.inputs)}; "
                f"it was given {tuple(scores.shape)}"
            )
        return scores

    def forward(self, scores: Scores) -> Tensor:
        """The log-likelihood ratio of each trial, differentiable in the scores and the tree."""
        return self.network_(self._table(scores))
