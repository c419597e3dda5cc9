"""The estimator of the fusion half: settings in, a trained network out."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from fusion.datasets.chimeric import concatenate
from fusion.errors import InputError, require_choice, require_count, require_positive
from fusion.io.cache import Cache
from fusion.io.checkpoints import digest
from fusion.metrics.costs import OperatingPoint
from fusion.metrics.objectives import Objective
from fusion.metrics.roc import require_both_classes
from fusion.model.network import Decisions, FusionNetwork
from fusion.model.step import Step
from fusion.model.tree import FUSED, Tree, wire
from fusion.registry import RegisteredModule
from fusion.solvers.calibration import fit_line
from fusion.splits import Folds, make_folds
from fusion.tensors import sample_per_class
from fusion.training.calibration import (
    FALSE_ACCEPTS,
    HeldOut,
    calibrate_complete,
    calibrate_incomplete,
    far_error,
    set_threshold,
)
from fusion.training.examples import Examples
from fusion.training.finetune import finetune_trees
from fusion.training.given_trials import as_trials, scores_and_quality
from fusion.training.quality_bands import calibrate_bands
from fusion.training.steering import tells_label, varies
from fusion.training.trainer import fit_trees
from fusion.trials import IMPOSTOR, Trials

MAX_INPUTS = 63
MAX_TRAINING_TRIALS, STORED_TRIALS = 100_000, 20_000  # Of each class.
FINETUNE_STEPS = 100  # For any objective but the hinge, which the SVM's solver has minimised.
STALE = "the weights were trained after the thresholds were set; call recalibrate(trials) first"

#: Trials, a frame, a mapping of columns, or an array (trials, inputs) in the order of `inputs`.
Scores = Any


class FusionModel(RegisteredModule, name="fusion_model"):
    """Named scores in, a log-likelihood ratio out. With `quality`, trials' measures steer it.

    Attributes:
        network_: What `fit` made, and all that deciding needs.
        held_out_: What recalibration needs.
        thresholds_: Where each input and step would decide alone, at the same operating point.
        finetune_steps_: The steps of fine-tuning that were kept.
        measured_: The objective's out-of-fold measure before and after fine-tuning, if any.
        telling_: Measures of quality that were left out, as they tell dev's classes apart.
        calibrated_for_: Stands for the weights that the calibration and the thresholds fit.
    """

    network_: FusionNetwork
    held_out_: HeldOut
    thresholds_: dict[str, float]
    finetune_steps_: int
    measured_: list[float] | None = None
    telling_: list[str] | None = None
    calibrated_for_: str

    def __init__(
        self,
        steps: Sequence[Step],
        operating_point: OperatingPoint | None = None,
        seed: int = 0,
        finetune_steps: int | None = None,
        learning_rate: float = 0.01,
        quality: bool = True,
        objective: str = "hinge",
    ) -> None:
        super().__init__()
        require_count("finetune", least=0, steps=0 if finetune_steps is None else finetune_steps)
        require_positive("finetune", learning_rate=learning_rate)
        require_choice("settings", "quality", quality, (True, False))
        self.quality, self.objective = quality, objective
        self.steps, self.operating_point = list(steps), operating_point or OperatingPoint()
        self.seed, self.finetune_steps, self.learning_rate = seed, finetune_steps, learning_rate
        self.goal()

    def goal(self) -> Objective:
        return Objective(self.objective, self.operating_point)

    @property
    def inputs(self) -> list[str]:
        return self.network_.tree.inputs

    @property
    def distances(self) -> list[str]:
        """The inputs that are lower for genuine trials, and are turned round."""
        return [n for n, sign in zip(self.inputs, self.network_.tree.sign, strict=True) if sign < 0]

    def fit(self, dev: Scores, absent: Sequence[str] = (), degraded: Trials | None = None) -> Self:
        """`dev` is trials, or a frame or a mapping with a score file's columns."""
        self.fit_predict(as_trials(dev), absent, degraded=degraded)
        return self

    @torch.no_grad()
    def fit_predict(
        self,
        dev: Trials,
        absent: Sequence[str] = (),
        cache: Cache | None = None,
        degraded: Trials | None = None,
    ) -> Decisions:
        """Fit, and return the dev trials' out-of-fold results (NaN where no fold holds one out).

        `degraded` are further trials of dev's people, to train on but not to calibrate with.
        """
        wired = wire(self.steps, dev.names, absent)
        read = {name for step in wired for name in step.inputs} - {step.name for step in wired}
        if len(read) > MAX_INPUTS:
            raise InputError(f"{len(read)} scores are more than the limit of {MAX_INPUTS}")
        if len(dev.quality) > MAX_INPUTS:
            raise InputError(f"{len(dev.quality)} measures of quality are more than {MAX_INPUTS}")
        if not dev.labelled.all():
            raise InputError("every dev trial needs a label")
        require_both_classes(int(dev.genuine.sum()), int((~dev.genuine).sum()))
        trials = concatenate([dev, degraded]) if degraded and self.quality else dev
        sample = sample_per_class(trials.genuine, MAX_TRAINING_TRIALS, self.seed)
        measures = self._usable_measures(trials, sample)
        tree = Tree([n for n in dev.names if n in read], wired, measures).to(dev.scores.device)
        is_degraded = torch.arange(len(trials), device=sample.device) >= len(dev)
        folds = make_folds(trials, self.seed)
        examples = Examples(*tree.tables(trials), trials.labels, is_degraded, folds)

        chimeric = bool(dev.chimeric_modalities)
        tree, *fold_trees = fit_trees(tree, examples.take(sample), chimeric, cache)
        self.network_, self.held_out_ = FusionNetwork(tree), HeldOut(fold_trees, folds.unit)
        examples = replace(examples, quality=trials.measures(tree.measures))
        self.finetune_steps_, self.measured_ = 0, None
        usual_steps = 0 if self.objective == "hinge" else FINETUNE_STEPS
        steps = usual_steps if self.finetune_steps is None else self.finetune_steps
        if not steps and self.objective == "hinge":
            return self._calibrate(examples, dev.people)
        return self._finetune(examples, sample, steps, dev)

    def _usable_measures(self, trials: Trials, rows: Tensor) -> list[str]:
        quality = {name: q[rows] for name, q in trials.quality.items() if self.quality}
        names = [name for name, values in quality.items() if varies(values)]
        self.telling_ = [name for name in names if tells_label(quality[name], trials.genuine[rows])]
        return [name for name in names if name not in self.telling_]

    def _finetune(self, examples: Examples, sample: Tensor, steps: int, dev: Trials) -> Decisions:
        goal, held_out, own = self.goal(), self.held_out_, examples.undegraded()
        fused = held_out(own.scores, own.quality, own.folds.held_out)[:, -1]
        offset, slope = fit_line(fused[~fused.isnan()], dev.genuine[~fused.isnan()])
        before = goal.measure(offset + slope * fused, dev.labels)
        training = examples.take(sample), goal, steps, self.learning_rate
        self.finetune_steps_ = finetune_trees(self.network_.tree, held_out, *training)
        decisions = self._calibrate(examples, dev.people)
        self.measured_ = [before, goal.measure(decisions.steps[FUSED], dev.labels)]
        return decisions

    @torch.no_grad()
    def recalibrate(self, scores: Scores, labels: Any = None) -> None:
        """Calibrate and set the thresholds anew, on trials that the weights were not trained on."""
        trials = as_trials(scores, labels, self.inputs)
        trials = trials.take(trials.labelled).to(self.network_.line.device)
        tree, old = self.network_.tree, self.held_out_
        scores, quality = tree.tables(trials)
        scored, genuine = ~scores.isnan().all(1), trials.genuine
        require_both_classes(int((scored & genuine).sum()), int((scored & ~genuine).sum()))
        # The degraded impostors stay, since these trials may all be of good quality.
        scores = torch.cat([scores, old.scores[old.degraded]])
        quality = torch.cat([quality, old.quality[old.degraded]])
        labels = pad(trials.labels, (0, len(scores) - len(trials)), value=IMPOSTOR)
        degraded = torch.arange(len(labels), device=labels.device) >= len(trials)
        one_fold = Folds(degraded[None][:0], torch.zeros_like(labels).long(), "the trials given")
        self.held_out_ = HeldOut([copy.deepcopy(tree)], one_fold.unit)
        self._calibrate(Examples(scores, quality, labels, degraded, one_fold), trials.people)

    @torch.no_grad()
    def set_operating_point(self, point: OperatingPoint) -> None:
        """Set the thresholds anew, from the dev scores that the model keeps."""
        self.require_calibrated()
        self.operating_point, dev = point, self.held_out_
        rows = ~dev.degraded
        self._set_thresholds(
            dev.scores[rows], dev.quality[rows], dev.genuine[rows], dev.outputs(rows)
        )

    def _calibrate(self, examples: Examples, people: Tensor | None) -> Decisions:
        limit = max(STORED_TRIALS, round(FALSE_ACCEPTS / (self.operating_point.far or 1)))
        dev = self.held_out_
        dev.keep(examples, limit, self.seed)
        own = examples.undegraded()
        outputs = dev(own.scores, own.quality, own.folds.held_out)
        around = self.operating_point.bayes_threshold if self.objective == "dcf" else 0.0
        calibrate_complete(self.network_, dev, own.scores, outputs[:, -1], own.genuine, around)
        dev.far_error_ = far_error(outputs[:, -1], own.genuine, people)
        self.calibrated_for_ = self.weights_digest()
        return self._set_thresholds(own.scores, own.quality, own.genuine, outputs)

    def _set_thresholds(
        self, scores: Tensor, quality: Tensor, genuine: Tensor, outputs: Tensor
    ) -> Decisions:
        network, point, tree = self.network_, self.operating_point, self.network_.tree
        far = set_threshold(network, self.held_out_, point)
        calibrate_incomplete(network, self.held_out_, far)
        calibrate_bands(network, self.held_out_, far)
        decisions = network.decide(scores, quality, outputs)
        systems = tree.named(tree.orient(scores)) | decisions.steps
        del systems[FUSED]
        self.thresholds_ = point.thresholds(systems, genuine)
        return decisions

    def weights_digest(self) -> str:
        return digest([weights.float() for weights in self.network_.parameters()])

    def require_calibrated(self) -> None:
        if self.weights_digest() != self.calibrated_for_:
            raise InputError(STALE)

    def decide(self, scores: Scores) -> Decisions:
        """Fuse trials, named columns, or a tensor (trials, inputs) in the order of `inputs`.

        The first two may have measures of quality. Without them, a trial is taken to be typical.
        """
        self.require_calibrated()
        decisions = self.network_.decide(*self.tables(scores))
        if isinstance(scores, Trials):
            return decisions.without(scores.refused.to(decisions.accept.device))
        return decisions

    def tables(self, scores: Scores) -> tuple[Tensor, Tensor]:
        """The scores and the quality that the network takes. Tensors keep their gradients."""
        tree, device = self.network_.tree, self.network_.line.device
        if isinstance(scores, Trials):
            table, quality = tree.tables(scores)
        else:
            table, quality = scores_and_quality(scores, self.inputs, tree.measures)
        return table.to(device), quality.to(device)

    def forward(self, scores: Scores) -> Tensor:
        """The log-likelihood ratio of each trial, differentiable in the scores and the tree."""
        return self.network_(*self.tables(scores))
