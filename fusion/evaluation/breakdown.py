"""How the fused system does when scores are missing, withheld or stolen."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import torch

from fusion.errors import InputError
from fusion.metrics.costs import cllr
from fusion.metrics.roc import Roc, eer
from fusion.metrics.summary import Measures, decision_measures
from fusion.model.topology import FUSED
from fusion.tensors import sample_per_class
from fusion.training.fusion_model import Decisions, FusionModel
from fusion.trials import Trials

MAX_PATTERNS = 32
MAX_TRIALS = 50_000  # Of each class.


def by_pattern(model: FusionModel, trials: Trials, decisions: Decisions) -> list[Measures]:
    """The measures of the labelled trials with each of the commonest patterns of missing scores."""
    patterns = model.missing_patterns(trials.columns(model.inputs)).masked_fill(
        ~trials.labelled, -1
    )
    if not (patterns > 0).any():
        return []
    kinds, counts = patterns[patterns >= 0].unique(return_counts=True)
    found = []
    for kind in kinds[counts.argsort(descending=True, stable=True)[:MAX_PATTERNS]].tolist():
        rows = (patterns == kind).nonzero()[:, 0]
        genuine, missing = (
            trials.genuine[rows],
            [n for i, n in enumerate(model.inputs) if kind >> i & 1],
        )
        measures = {"missing": missing, "trials": len(rows), "eer": None, "cllr": None}
        with suppress(InputError):
            roc = Roc(decisions.steps[FUSED][rows], genuine)
            measures |= {"eer": roc.eer(), "cllr": cllr(roc), "min_cllr": roc.min_cllr()}
        found.append(measures | decision_measures(decisions.accept[rows], genuine))
    return found


def _sample(trials: Trials) -> Trials:
    plain = Trials(trials.names, trials.scores, trials.labels).take(trials.labelled)
    return plain.take(sample_per_class(plain.genuine, MAX_TRIALS, 0))


def contributions(model: FusionModel, trials: Trials) -> dict[str, float]:
    """The fused EER when each score, or everything under an inner step, is withheld."""
    sample, under = _sample(trials), {name: {name} for name in model.inputs}
    for step in model.steps:
        under[step.name] = set().union(*(under[name] for name in step.inputs))
    scores, found = sample.columns(model.inputs), {}
    for name, withheld in under.items():
        mask = scores.new_tensor([column in withheld for column in model.inputs]).bool()
        with suppress(InputError):
            found[name] = eer(model.run(scores.masked_fill(mask, torch.nan))[:, -1], sample.genuine)
    return found


def stolen_modality(
    model: FusionModel, trials: Trials, populations: Mapping[str, Sequence[str]]
) -> dict[str, float]:
    """The FAR of impostors who present the claimed person's own sample of one modality."""
    sample, found = _sample(trials), {}
    scores = sample.columns(model.inputs)
    impostor, genuine = scores[~sample.genuine], scores[sample.genuine]
    genuine = genuine[torch.arange(len(impostor), device=scores.device) % len(genuine)]
    for name, columns in populations.items():
        stolen = scores.new_tensor([column in columns for column in model.inputs]).bool()
        found[name] = float(
            model.decide(torch.where(stolen, genuine, impostor)).accept.double().mean()
        )
    return found
