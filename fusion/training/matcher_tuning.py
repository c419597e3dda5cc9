"""Fine-tuning the matchers through the fused loss."""

import copy
from dataclasses import replace
from functools import partial

from torch import Tensor, nn

from fusion.datasets.chimeric import pair_trials
from fusion.datasets.protocol import Protocol
from fusion.errors import InputError, require_count
from fusion.splits import DEV, shuffled_names
from fusion.training.dataset import Dataset, dataset_of_corpus
from fusion.training.finetune import BATCH_TRIALS, descend, hinge_loss
from fusion.training.fusion_model import FusionModel
from fusion.training.matching import Matching

BATCH_SUBJECTS = 8
HELD_OUT_SHARE, MAX_HELD_OUT = 1 / 3, 30


def with_tuned_matchers(dataset: Dataset, model: FusionModel, steps: int) -> Dataset:
    """The dataset scored again, after `model` was fitted to it and the matchers to that model."""
    require_count("finetune", matcher_steps=steps)
    if not (matching := dataset.matching):
        raise InputError("finetune.matcher_steps needs a corpus; score files have no matchers")
    model = copy.deepcopy(model).fit(dataset.splits[DEV], dataset.absent)
    kept = tune_matchers(matching, model, steps)
    note = "Fine-tuning the matchers did not help held-out people, so they are unchanged."
    if kept:
        note = f"The matchers were fine-tuned on dev for {kept} steps: dev figures are optimistic."
    scored = dataset_of_corpus(
        matching,
        list(dataset.splits),
        len(dataset.splits[DEV]),
        model.seed,
        dataset.degraded is not None,
    )
    return replace(scored, notes=[*dataset.notes, note], absent=dataset.absent)


def fused_loss(matching: Matching, model: FusionModel, protocols: dict[str, Protocol]) -> Tensor:
    """The hinge loss of the protocols' trials, with gradients down to the matchers' weights."""
    trials = pair_trials(
        matching.score(
            protocols,
            {n: [(set(), m)] for n, m in matching.matchers.items() if n not in matching.folds},
        ),
        BATCH_TRIALS,
        model.seed,
        False,
    )
    return hinge_loss(model(trials), trials.genuine)


def tune_matchers(matching: Matching, model: FusionModel, steps: int) -> int:
    protocols, held_out, training = matching.corpus.split(DEV), {}, {}
    for name, protocol in protocols.items():
        people = shuffled_names(protocol.tested_subjects, model.seed, "tuning")
        if (size := min(round(len(people) * HELD_OUT_SHARE), MAX_HELD_OUT)) < 2:
            raise InputError(f"fine-tuning the matchers needs at least 5 dev subjects of {name}")
        held_out[name], training[name] = protocol.restricted(set(people[:size])), people[size:]

    def batch_loss(step: int) -> Tensor:
        batch = {}
        for name, people in training.items():
            drawn = shuffled_names(people, model.seed, step)[:BATCH_SUBJECTS]
            batch[name] = protocols[name].restricted(set(drawn))
        return fused_loss(matching, model, batch)

    # One that was trained on dev has no dev people left to stop on, or to set a threshold with.
    free = nn.ModuleList(m for name, m in matching.matchers.items() if name not in matching.folds)
    weights = [w for w in free.parameters() if w.requires_grad]
    held_out_loss = partial(fused_loss, matching, model, held_out)
    return descend(weights, batch_loss, held_out_loss, steps, model.learning_rate) if weights else 0
