"""Logistic regression beside the user's fusion, since a monotone fuser has no negative weights."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fusion.metrics.measures import Measures
from fusion.metrics.summary import summarise
from fusion.model.fusers.logistic import LogisticFusion
from fusion.model.normalizers import ZScore
from fusion.model.step import Step
from fusion.model.tree import FUSED, Tree
from fusion.splits import make_folds, out_of_fold
from fusion.training.examples import Examples
from fusion.training.fusion_model import FusionModel
from fusion.training.trainer import fit_trees
from fusion.trials import Trials

LOGISTIC = "logistic"


@dataclass(frozen=True)
class Baseline:
    """`negative` names the inputs that logistic regression counts against a claim."""

    measures: Measures
    fused_eer: float
    negative: list[str]

    def note(self) -> str:
        note = (
            f"Out of fold on dev, the fusion has an EER of {100 * self.fused_eer:.3f}%, and "
            f"logistic regression on the same scores {100 * self.measures['eer']:.3f}%."
        )
        if "eer_versus" not in self.measures or self.measures["eer_versus"]["interval"][1] >= 0:
            return note
        why = f", with negative weights for {', '.join(self.negative)}" if self.negative else ""
        return f"{note} That is significantly better{why}; try fusion=one_step f1=logistic."


@torch.no_grad()
def logistic_baseline(model: FusionModel, dev: Trials, fused: Tensor, replicates: int) -> Baseline:
    """On the model's own folds. `fused` is its out-of-fold output."""
    rows, folds = dev.figure_rows, make_folds(dev, model.seed)
    dev, fused, folds = dev.take(rows), fused[rows], folds.take(rows)
    step = Step(FUSED, model.inputs, ZScore(), LogisticFusion())
    tree = Tree(model.inputs, [step]).to(fused.device)
    examples = Examples(*tree.tables(dev), dev.labels, torch.zeros_like(dev.genuine), folds)
    whole, *by_fold = fit_trees(tree, examples, bool(dev.chimeric_modalities), None)
    logistic = out_of_fold(by_fold, folds.held_out, examples.scores)[:, -1]
    summary = summarise(dev, {FUSED: fused, LOGISTIC: logistic}, replicates=replicates)
    summary.compare(FUSED)
    found, weights = summary.measures[LOGISTIC], whole.steps[0].fuser.get_parameter("weight")
    return Baseline(
        {key: found[key] for key in ("eer", "min_cllr", "eer_versus") if key in found},
        summary.measures[FUSED]["eer"],
        [name for name, weight in zip(model.inputs, weights.tolist(), strict=True) if weight < 0],
    )
