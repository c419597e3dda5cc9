"""Fine-tuning the matchers through the fused loss, one after another.

Beside a matcher, six copies are tuned, each without two of four groups of dev people. They move in
step with it, and score the trials of the people whom they never saw. Those scores say when to stop,
and then train and calibrate the fusion.
"""

import copy
from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor, nn

from fusion.datasets.chimeric import pair_trials
from fusion.errors import InputError, require_count
from fusion.io.checkpoints import digest
from fusion.matchers.base import Matcher
from fusion.splits import DEV, EVAL, matcher_folds, shuffled_names
from fusion.training.dataset import Dataset, dataset_of_corpus
from fusion.training.finetune import BATCH_TRIALS, descend
from fusion.training.fusion_model import FusionModel
from fusion.training.matching import Copies, Matching
from fusion.trials import Trials

BATCH_SUBJECTS, HELD_OUT_SUBJECTS, MAX_SUBJECTS = 8, 60, 200
HELD_OUT_TRIALS = 20_000  # If they are chimeric.


def with_tuned_matchers(dataset: Dataset, model: FusionModel, steps: int) -> Dataset:
    """The dataset scored again, after `model` was fitted to it and the matchers to that model."""
    require_count("finetune", matcher_steps=steps)
    if not (matching := dataset.matching):
        raise InputError("finetune.matcher_steps needs a corpus; score files have no matchers")
    model = copy.deepcopy(model).fit(dataset.splits[DEV], dataset.absent, dataset.degraded)
    notes = [*dataset.notes]
    # Each stops by itself, or one that only overfits would hide what another gains.
    for name in [name for name, matcher in matching.matchers.items() if _trainable(matcher)]:
        matching, note = MatcherTuning(matching, name, model).run(steps)
        notes.append(note)
    count, degrade = len(dataset.splits[DEV]), dataset.degraded is not None
    scored = dataset_of_corpus(matching, list(dataset.splits), count, model.seed, degrade)
    return replace(scored, notes=notes, absent=dataset.absent, folds=dataset.folds)


def fused_loss(model: FusionModel, parts: Mapping[str, Trials], count: int, seed: int) -> Tensor:
    trials = pair_trials(parts, count, seed, in_folds=False)
    return model.goal().loss(model(trials), trials.labels)


def _trainable(module: nn.Module) -> list[nn.Parameter]:
    return [weights for weights in module.parameters() if weights.requires_grad and weights.numel()]


class MatcherTuning:
    """Tunes copies of the matcher `name`, and leaves `matching` as it is.

    Attributes:
        people: The dev people who take part, in a random order. None of them is in eval.
        copies: The matcher that learns from all of them, and then those of the folds.
        parts: Each population's dev trials before tuning, which supply the other matchers' scores.
        losses: The held-out loss at each check.
    """

    def __init__(self, matching: Matching, name: str, model: FusionModel) -> None:
        self.matching, self.name, self.model = matching, name, model
        matcher, protocols = matching.matchers[name], matching.corpus.split(DEV)
        [self.population] = [n for n, p in protocols.items() if matcher.modality in p.modalities]
        dev, test = (
            {sample.subject for sample in matching.corpus.select(matcher.modality, split=split)}
            for split in (DEV, EVAL)
        )
        tested = (dev - test).intersection(protocols[self.population].tested_subjects)
        self.people = shuffled_names(tested, model.seed, "tuning")[:MAX_SUBJECTS]
        alike = [(unseen, matcher) for unseen in matcher_folds(self.people, model.seed)]
        folds = matching.folds.get(name, alike)
        if not folds or any(len(set(self.people) - unseen) < 2 for unseen, _ in folds):
            raise InputError(
                f"fine-tuning {name} needs more dev subjects who have probes and are not in eval"
            )
        self.copies: Copies = [copy.deepcopy(one) for one in [(set(), matcher), *folds]]
        self.weights = _trainable(nn.ModuleList(matcher for _, matcher in self.copies))
        self.protocol = protocols[self.population].restricted(set(self.people))
        self.parts = matching.score(protocols | {self.population: self.protocol})
        self.losses: list[float] = []
        self._refitted_for = digest(self.weights)

    def run(self, steps: int) -> tuple[Matching, str]:
        """The matchers with this one tuned, and a note on what that gained."""
        # Matchers' weights have any scale, so the rate is a share of their norm.
        norm = nn.utils.get_total_norm(_trainable(self.copies[0][1])).item()
        name, rate = self.name, self.model.learning_rate * norm
        if not (kept := descend(self.weights, self._training_loss, self._check, steps, rate)):
            note = f"Fine-tuning {name} did not help held-out people, so it is unchanged."
            return self.matching, note
        self._refit()
        (_, whole), *folds = self.copies
        return self.matching.with_tuned(name, whole, folds), (
            f"{name} was fine-tuned on dev for {kept} steps, which took the loss of held-out "
            f"people from {self.losses[0]:.4g} to {min(self.losses):.4g}. Dev trials were scored "
            "by copies that were not tuned on their people."
        )

    def _refit(self) -> None:
        """It costs as much as several steps, so the steps between two checks go without."""
        if (now := digest(self.weights)) != self._refitted_for:
            for unseen, matcher in self.copies:
                self.matching.refit(self.name, matcher, unseen)
            self._refitted_for = now

    def _check(self) -> Tensor:
        self._refit()
        parts = self._scored(self.people[:HELD_OUT_SUBJECTS], self.copies[1:])
        loss = fused_loss(self.model, parts, HELD_OUT_TRIALS, self.model.seed)
        self.losses.append(float(loss))
        return loss

    def _training_loss(self, step: int) -> Tensor:
        # The copies share no weights, so only one graph at a time need be in memory.
        for fold in self.copies[1:]:
            self._batch_loss(*fold, step).backward(inputs=self.weights)
        return self._batch_loss(*self.copies[0], step)

    def _batch_loss(self, unseen: set[str], matcher: Matcher, step: int) -> Tensor:
        batch = shuffled_names(set(self.people) - unseen, self.model.seed, step)[:BATCH_SUBJECTS]
        return fused_loss(self.model, self._scored(batch, [(unseen, matcher)]), BATCH_TRIALS, step)

    def _scored(self, people: list[str], copies: Copies) -> dict[str, Trials]:
        """`parts`, with the trials among these people alone, scored by the copies."""
        rows = self.protocol.without(set(self.people).difference(people))
        trials = self.parts[self.population].take(rows.to(self.matching.device))
        among = self.protocol.take(rows)
        found = self.matching.score_in_training(self.name, copies, among)
        names = self.matching.matchers[self.name].columns(self.name)
        columns = trials.by_name() | dict(zip(names, found.T, strict=True))
        scores = torch.stack(list(columns.values()), 1)
        return self.parts | {self.population: replace(trials, scores=scores)}
