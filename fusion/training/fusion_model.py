"""The whole fusion half: a tree of steps, calibration and a threshold."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from fusion.errors import InputError
from fusion.metrics.costs import OperatingPoint
from fusion.metrics.roc import Roc, require_both_classes
from fusion.model.step import Remember, Step
from fusion.model.topology import FUSED, inputs_of, run_tree, wire
from fusion.registry import Part, require_count, require_positive
from fusion.solvers.calibration import calibrate
from fusion.splits import Folds, make_folds
from fusion.tensors import block_rows, sample_per_class
from fusion.training.finetune import descend, hinge_loss
from fusion.trials import Trials

MAX_INPUTS = 63  # A pattern of missing inputs is the bits of one integer.
MAX_PATTERNS = 4096
MAX_TRAINING_TRIALS, STORED_TRIALS, BATCH_TRIALS = 100_000, 20_000, 2000  # Of each class.


@dataclass(frozen=True)
class Decisions:
    """Each step's score for each trial (`fused` is the log-likelihood ratio), and the verdict."""

    steps: dict[str, Tensor]
    accept: Tensor

    def take(self, rows: Tensor) -> "Decisions":
        return Decisions({name: own[rows] for name, own in self.steps.items()}, self.accept[rows])


class FusionModel(Part, name="fusion_model"):
    """Named scores in, a log-likelihood ratio out.

    Beside its tree it keeps one tree per fold and the dev scores that each holds out, without
    their ids. From these it calibrates any pattern of missing scores when it first meets it.
    `fit` sets `inputs`, `fold_trees` and `fold_unit`, and lowers `finetune_steps` to those kept.
    """

    def __init__(
        self,
        steps: Sequence[Step],
        operating_point: OperatingPoint | None = None,
        seed: int = 0,
        finetune_steps: int = 0,
        learning_rate: float = 0.01,
        inputs: Sequence[str] = (),
        fold_trees: Sequence[Sequence[Step]] = (),
        fold_unit: str = "",
    ) -> None:
        super().__init__()
        require_count("finetune", least=0, steps=finetune_steps)
        require_positive("finetune", learning_rate=learning_rate)
        self.steps: Any = nn.ModuleList(steps)
        self.finetune_steps, self.learning_rate = finetune_steps, learning_rate
        self.operating_point = operating_point or OperatingPoint()
        self.seed, self.inputs, self.fold_unit = seed, list(inputs), fold_unit
        self.fold_trees = nn.ModuleList(nn.ModuleList(tree) for tree in fold_trees)
        self.declare(buffers="sign finite_range line threshold far plain_thresholds")
        self.declare(buffers="dev_scores dev_genuine dev_fold")
        self._patterns: dict[int, Tensor] = {}

    def fit(self, dev: Trials, absent: Sequence[str] = ()) -> Self:
        self.fit_predict(dev, absent)
        return self

    @torch.no_grad()
    def fit_predict(
        self, dev: Trials, absent: Sequence[str] = (), remember: Remember | None = None
    ) -> Decisions:
        """Fit, and return the dev trials' out-of-fold results (NaN where no fold holds one out)."""
        self.steps = nn.ModuleList(wire(copy.deepcopy(list(self.steps)), dev.names, absent))
        read = {name for step in self.steps for name in step.inputs}
        self.inputs = [n for n in dev.names if n in read - {step.name for step in self.steps}]
        if len(self.inputs) > MAX_INPUTS:
            raise InputError(f"{len(self.inputs)} scores are more than the limit of {MAX_INPUTS}")
        if not dev.labelled.all():
            raise InputError("every dev trial needs a label")
        scores, genuine = dev.columns(self.inputs).double(), dev.genuine
        require_both_classes(int(genuine.sum()), int((~genuine).sum()))
        sample = sample_per_class(genuine, MAX_TRAINING_TRIALS, self.seed)
        self._learn_directions(scores[sample], genuine[sample])
        folds = make_folds(dev, self.seed)
        self.fold_unit, training = folds.unit, folds.take(sample)

        self._fit_trees(
            scores[sample], genuine[sample], training, bool(dev.chimeric_modalities), remember
        )
        if self.finetune_steps:
            self._finetune(scores[sample], genuine[sample], training)
        held = (folds.held_out >= 0).nonzero()[:, 0]
        limit = max(STORED_TRIALS, round(30 / (self.operating_point.far or 1)))
        kept = held[sample_per_class(genuine[held], limit, self.seed)]
        self.learn(
            dev_scores=scores[kept], dev_genuine=genuine[kept], dev_fold=folds.held_out[kept].char()
        )
        return self._calibrate(scores, genuine, folds.held_out)

    def _fit_trees(
        self,
        scores: Tensor,
        genuine: Tensor,
        folds: Folds,
        repeats: bool,
        remember: Remember | None,
    ) -> None:
        """Step by step, each on the out-of-fold outputs of those before it."""
        columns, fitted = self.orient(scores), []
        for step in self.steps:
            x = inputs_of(step, columns)
            fit = partial(step.cross_fit, x, genuine, folds, repeats)
            data = x, genuine, folds.training, folds.held_out, repeats
            fitted.append(remember(step, data, fit) if remember else fit())
            columns[step.name] = x.new_full((len(x),), torch.nan)
            for fold, twin in enumerate(fitted[-1].twins):
                rows = (folds.held_out == fold).nonzero()[:, 0]
                columns[step.name][rows] = twin(x[rows])
        self.steps = nn.ModuleList(own.step for own in fitted)
        trees = zip(*(own.twins for own in fitted), strict=True)
        self.fold_trees = nn.ModuleList(nn.ModuleList(tree) for tree in trees)

    def _finetune(self, scores: Tensor, genuine: Tensor, folds: Folds) -> None:
        """All the trees move in step, and stop together where the folds' held-out loss is least."""

        def held_out() -> Tensor:
            return self.held_out(scores, folds.held_out)[:, -1]

        scored = ~(fused := held_out()).isnan()
        offset, slope = calibrate(fused[scored], genuine[scored])
        trees = [self.steps, *self.fold_trees]
        rows = [mask.nonzero()[:, 0] for mask in (torch.ones_like(genuine), *folds.training)]

        def training_loss(step: int) -> Tensor:
            batches = [own[sample_per_class(genuine[own], BATCH_TRIALS, step)] for own in rows]
            return torch.stack([
                hinge_loss(offset + slope * self.run(scores[batch], tree)[:, -1], genuine[batch])
                for tree, batch in zip(trees, batches, strict=True)
            ]).sum()  # fmt: skip

        self.finetune_steps = descend(
            self.parameters(),
            training_loss,
            lambda: hinge_loss(offset + slope * held_out(), genuine),
            self.finetune_steps,
            self.learning_rate,
        )

    def _learn_directions(self, scores: Tensor, genuine: Tensor) -> None:
        signs, ranges = [], []
        for name, column in zip(self.inputs, scores.T, strict=True):
            finite = column.isfinite()
            try:
                require_both_classes(int((finite & genuine).sum()), int((finite & ~genuine).sum()))
            except InputError as error:
                raise InputError(f"among the dev trials with a score for {name}, {error}") from None
            signs.append(-1.0 if Roc(column, genuine).auc() < 0.5 - 1e-12 else 1.0)
            ranges.append(torch.stack(column[finite].aminmax()))
        self.learn(sign=scores.new_tensor(signs), finite_range=torch.stack(ranges, 1))

    @property
    def distances(self) -> list[str]:
        """The inputs that are lower for genuine trials, and are turned round."""
        return [
            name for name, sign in zip(self.inputs, self.sign.tolist(), strict=True) if sign < 0
        ]

    def orient(self, scores: Tensor) -> dict[str, Tensor]:
        """Named columns in which higher is better, with infinities at the ends of dev's range."""
        scores = torch.where(scores.abs() > 1e150, scores.clamp(*self.finite_range), scores)
        return dict(zip(self.inputs, (scores * self.sign).unbind(1), strict=True))

    def run(self, scores: Tensor, tree: Any = None) -> Tensor:
        """Uncalibrated step outputs (trials, steps)."""
        blocks = scores.split(block_rows(scores.shape[1], scores))
        outputs = [run_tree(tree or self.steps, self.orient(block)) for block in blocks]
        return torch.cat([torch.stack(list(output.values()), 1) for output in outputs])

    def held_out(self, scores: Tensor, fold: Tensor) -> Tensor:
        """Step outputs (trials, steps) of dev trials, each from the tree that did not see it."""
        outputs = scores.new_full((len(scores), len(self.steps)), torch.nan)
        for index, tree in enumerate(self.fold_trees):
            rows = (fold == index).nonzero()[:, 0]
            outputs[rows] = self.run(scores[rows], tree)
        return outputs

    def _calibrate(self, scores: Tensor, genuine: Tensor, fold: Tensor) -> Decisions:
        """Set the calibration and threshold of complete trials from out-of-fold dev outputs."""
        outputs = self.held_out(scores, fold)
        rows = _covering(scores, torch.ones_like(self.sign).bool(), genuine, outputs[:, -1])
        line = calibrate(outputs[rows, -1], genuine[rows])
        roc = Roc(line[0] + line[1] * outputs[rows, -1], genuine[rows])
        threshold = line.new_tensor([self.operating_point.threshold(roc)])
        far = self.operating_point.far or roc.rates(threshold)[0].item()
        self.learn(line=line, threshold=threshold, far=line.new_tensor([far]))
        self._patterns = {}
        decisions = self._decide(scores, outputs)
        systems = self.orient(scores) | decisions.steps
        chosen = self.operating_point.thresholds(systems, genuine)
        self.learn(plain_thresholds=line.new_tensor([chosen[name] for name in systems][:-1]))
        return decisions

    @torch.no_grad()
    def set_operating_point(self, point: OperatingPoint) -> None:
        """Calibrate and set the thresholds anew, from the dev scores that the model keeps."""
        self.operating_point = point
        self._calibrate(self.dev_scores, self.dev_genuine, self.dev_fold)

    def thresholds(self) -> dict[str, float]:
        """Where each input and each inner step would decide alone, at the same operating point."""
        names = self.inputs + [step.name for step in self.steps[:-1]]
        return dict(zip(names, self.plain_thresholds.tolist(), strict=True))

    @torch.no_grad()
    def pattern_calibration(self, missing: int) -> Tensor:
        """(offset, slope, threshold) for trials that lack the inputs whose bits are set.

        The dev trials are scored with those inputs withheld. The threshold holds the FAR of
        complete trials, so that withholding a score gains an impostor nothing.
        """
        if missing in (0, 2 ** len(self.inputs) - 1):
            return torch.cat([self.line, self.threshold])
        if missing not in self._patterns:
            present = self._bits() & missing == 0
            scores = self.dev_scores.masked_fill(~present, torch.nan)
            fused = self.held_out(scores, self.dev_fold)[:, -1]
            rows = _covering(scores, present, self.dev_genuine, fused)
            fused, genuine = fused[rows], self.dev_genuine[rows]
            line = calibrate(fused, genuine)
            threshold = Roc(line[0] + line[1] * fused, genuine).far_threshold(self.far.item())
            if self.operating_point.prior is not None:
                threshold = max(threshold, self.operating_point.bayes_threshold)
            # Rounding differs between batches, and must not lift a tied score over the threshold.
            self._patterns[missing] = torch.cat([line, line.new_tensor([threshold + 1e-9])])
        return self._patterns[missing].to(self.line)

    def _bits(self) -> Tensor:
        return 1 << torch.arange(len(self.inputs), device=self.sign.device)

    def missing_patterns(self, scores: Tensor) -> Tensor:
        """For each trial, an integer whose bit i says that input i is missing."""
        blocks = scores.split(block_rows(scores.shape[1], scores))
        return torch.cat([(block.isnan() * self._bits()).sum(1) for block in blocks])

    def _decide(self, scores: Tensor, outputs: Tensor) -> Decisions:
        patterns = self.missing_patterns(scores)
        kinds = torch.cat([patterns.new_zeros(1), patterns[patterns != 0].unique()])
        if len(kinds) > MAX_PATTERNS:
            raise InputError(
                f"scores are missing in {len(kinds):,} different patterns, past the limit of "
                f"{MAX_PATTERNS:,}; choose fewer with data.columns"
            )
        table = torch.stack([self.pattern_calibration(kind) for kind in kinds.tolist()])
        offset, slope, threshold = table[torch.searchsorted(kinds, patterns)].unbind(1)
        steps = dict(zip((step.name for step in self.steps), outputs.unbind(1), strict=True))
        steps[FUSED] = offset + slope * steps[FUSED]
        return Decisions(steps, steps[FUSED] >= threshold)

    def decide(self, scores: Trials | Mapping[str, Tensor] | Tensor) -> Decisions:
        """Fuse trials, named columns, or a tensor (trials, inputs) in the order of `inputs`.

        NaN is a missing score. A trial with no score has a NaN ratio and is rejected.
        """
        if isinstance(scores, Mapping):
            columns = [
                torch.as_tensor(own, dtype=torch.float64, device=self.sign.device)
                for own in scores.values()
            ]
            table = torch.stack(columns, 1)
            scores = Trials(list(scores), table, table[:, 0])
        if isinstance(scores, Trials):
            scores = scores.columns(self.inputs)
        if scores.dim() != 2 or scores.shape[1] != len(self.inputs):
            raise InputError(
                f"the model takes (trials, {len(self.inputs)}) scores, {', '.join(self.inputs)}; "
                f"it was given {tuple(scores.shape)}"
            )
        scores = scores.to(self.sign)
        return self._decide(scores, self.run(scores))

    def forward(self, scores: Trials | Mapping[str, Tensor] | Tensor) -> Tensor:
        """The log-likelihood ratio of each trial, differentiable in the scores and the tree."""
        return self.decide(scores).steps[FUSED]


def _covering(scores: Tensor, present: Tensor, genuine: Tensor, fused: Tensor) -> Tensor:
    """Fused trials that have all the `present` inputs or, if those are few, any fused trial."""
    scored = ~fused.isnan()
    covering = scored & (~scores.isnan() | ~present).all(1)
    for side in (genuine, ~genuine):
        if (covering & side).sum() < (scored & side).sum().clamp(min=1, max=20):
            return scored
    return covering
