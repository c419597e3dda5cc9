"""How the fused system does when scores are missing, withheld or stolen."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import torch

from fusion.errors import InputError
from fusion.metrics.costs import cllr
from fusion.metrics.measures import Measures, decision_measures
from fusion.metrics.roc import Roc, eer
from fusion.model.network import Decisions, FusionNetwork
from fusion.model.tree import FUSED, Tree
from fusion.tensors import in_blocks
from fusion.trials import Trials
from fusion.workers import side_by_side

MAX_PATTERNS = 32


def by_pattern(network: FusionNetwork, trials: Trials, decisions: Decisions) -> list[Measures]:
    """The measures of the labelled trials with each of the commonest patterns of missing scores."""
    scores = trials.columns(network.tree.inputs)
    bits = 1 << torch.arange(scores.shape[1], device=scores.device)
    patterns = in_blocks(lambda block: (block.isnan() * bits).sum(1), scores, len(bits))
    patterns.masked_fill_(~trials.labelled, -1)
    if not (patterns > 0).any():
        return []
    kinds, counts = patterns[patterns >= 0].unique(return_counts=True)
    found = []
    for kind in kinds[counts.argsort(descending=True, stable=True)[:MAX_PATTERNS]].tolist():
        rows = (patterns == kind).nonzero()[:, 0]
        genuine = trials.genuine[rows]
        missing = [name for i, name in enumerate(network.tree.inputs) if kind >> i & 1]
        measures = {"missing": missing, "trials": len(rows), "eer": None, "cllr": None}
        with suppress(InputError):
            roc = Roc(decisions.steps[FUSED][rows], genuine)
            measures |= {"eer": roc.eer(), "cllr": cllr(roc), "min_cllr": roc.min_cllr()}
        found.append(measures | decision_measures(decisions.accept[rows], genuine))
    return found


def contributions(tree: Tree, trials: Trials) -> dict[str, float]:
    """The fused EER when each score, or everything under an inner step, is withheld."""
    under = {name: {name} for name in tree.inputs}
    for step in tree.steps:
        under[step.name] = set().union(*(under[name] for name in step.inputs))
    rows = trials.figure_rows
    scores, quality, genuine = (v[rows] for v in (*tree.tables(trials), trials.genuine))

    def eer_without(withheld: set[str]) -> float | None:
        mask = scores.new_tensor([column in withheld for column in tree.inputs]).bool()
        with suppress(InputError):
            return eer(tree(scores.masked_fill(mask, torch.nan), quality)[:, -1], genuine)
        return None

    rates = side_by_side(eer_without, under.values(), scores.device)
    return {name: rate for name, rate in zip(under, rates, strict=True) if rate is not None}


def stolen_modality(
    network: FusionNetwork, trials: Trials, populations: Mapping[str, Sequence[str]]
) -> dict[str, float]:
    """The FAR of impostors who present the claimed person's own sample of one modality."""
    rows, found = trials.figure_rows, {}
    scores, quality, is_genuine = (v[rows] for v in (*network.tree.tables(trials), trials.genuine))
    impostor, genuine = scores[~is_genuine], scores[is_genuine]
    genuine = genuine[torch.arange(len(impostor), device=scores.device) % len(genuine)]
    for name, columns in populations.items():
        stolen = scores.new_tensor([column in columns for column in network.tree.inputs]).bool()
        accept = network.decide(torch.where(stolen, genuine, impostor), quality[~is_genuine]).accept
        found[name] = float(accept.double().mean())
    return found


def strongest(
    inputs: Sequence[str], without: Mapping[str, float], alone: Mapping[str, float]
) -> list[str]:
    """The two inputs whose withholding raises the EER most, or else whose own EERs are lowest."""
    return sorted(inputs, key=lambda name: (-without.get(name, 0), alone.get(name, 1)))[:2]
