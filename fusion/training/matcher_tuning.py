"""Fine-tuning the matchers through the fused loss."""

import copy
from dataclasses import replace

import numpy as np
from torch import Tensor, nn

from fusion.datasets.corpora import CorpusSource, joint_trials
from fusion.datasets.dataset import Dataset, Source
from fusion.datasets.protocol import Protocol
from fusion.datasets.sample import DEV
from fusion.errors import InputError
from fusion.registry import require_count
from fusion.training.finetune import descend, hinge_loss
from fusion.training.fusion_model import FusionModel
from fusion.training.matching import Matching

BATCH_SUBJECTS = 8
HELD_OUT_SHARE, MAX_HELD_OUT = 1 / 3, 30
BATCH_TRIALS = 2000


def with_tuned_matchers(
    source: Source, dataset: Dataset, model: FusionModel, steps: int, learning_rate: float
) -> Dataset:
    """The dataset scored again, after `model` was fitted to it and the matchers to that model."""
    require_count("finetune", matcher_steps=steps)
    if not isinstance(source, CorpusSource) or not (matching := dataset.matching):
        raise InputError(
            "finetune.matcher_steps needs a corpus, since score files have no matchers"
        )
    model = copy.deepcopy(model).fit(dataset.splits[DEV], dataset.absent)
    kept = tune_matchers(matching, model, steps, learning_rate)
    note = "Fine-tuning the matchers did not help held-out people, so they are unchanged."
    if kept:
        note = f"The matchers were fine-tuned on dev for {kept} steps: dev figures are optimistic."
    scored = source.score(matching, list(dataset.splits), model.seed)
    return replace(scored, notes=[*dataset.notes, note], absent=dataset.absent)


def fused_loss(matching: Matching, model: FusionModel, protocols: dict[str, Protocol]) -> Tensor:
    """The hinge loss of the protocols' trials, with gradients down to the matchers' weights."""
    trials = joint_trials(matching.score(protocols, cached=False), BATCH_TRIALS, model.seed, False)
    return hinge_loss(model(trials), trials.genuine)


def tune_matchers(matching: Matching, model: FusionModel, steps: int, learning_rate: float) -> int:
    random, protocols = np.random.default_rng(model.seed), matching.corpus.split(DEV)
    held_out, training = {}, {}
    for name, protocol in protocols.items():
        people = random.permutation(protocol.tested_subjects).tolist()
        if (size := min(round(len(people) * HELD_OUT_SHARE), MAX_HELD_OUT)) < 2:
            raise InputError(f"fine-tuning the matchers needs at least 5 dev subjects of {name}")
        held_out[name], training[name] = protocol.restricted(set(people[:size])), people[size:]

    def batch_loss(step: int) -> Tensor:
        drawn = {
            name: set(random.permutation(own)[:BATCH_SUBJECTS]) for name, own in training.items()
        }
        return fused_loss(
            matching, model, {n: protocols[n].restricted(own) for n, own in drawn.items()}
        )

    if not (weights := list(nn.ModuleDict(matching.matchers).parameters())):
        return 0
    return descend(
        weights, batch_loss, lambda: fused_loss(matching, model, held_out), steps, learning_rate
    )
