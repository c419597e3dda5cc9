"""Templates laid out so that a probe meets them all at once."""

import operator
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from fusion.errors import InputError
from fusion.matchers.base import Matcher
from fusion.verifier.template import Template


class Gallery:
    """`digests` stand for the matchers' weights, and `measures` names the quality that is read."""

    def __init__(
        self,
        templates: Sequence[Template],
        matchers: Mapping[str, Matcher],
        digests: Mapping[str, str],
        measures: Sequence[str],
        like: Tensor,
    ) -> None:
        for name, weights in {made for template in templates for made in template.made_by.items()}:
            if weights != digests.get(name):
                raise InputError(f"the template was made by another {name} matcher; enrol again")
        self.templates, self.matchers, self.digests = templates, matchers, digests
        self.blank = like.new_full((len(templates),), torch.nan)
        self.quality = {
            name: like.new_tensor([template.quality.get(name, torch.nan) for template in templates])
            for name in measures
        }
        self.rows, self.prepared = {}, {}
        for name, matcher in matchers.items():
            if rows := [row for row, template in enumerate(templates) if name in template.models]:
                models = [templates[row].models[name].to(like.device) for row in rows]
                self.rows[name] = torch.tensor(rows, device=like.device)
                self.prepared[name] = matcher.gallery(models)

    def holds(
        self, templates: Sequence[Template], digests: Mapping[str, str], device: torch.device
    ) -> bool:
        """Whether it was made of these very templates, with these weights and on this device."""
        return (
            digests == self.digests
            and device == self.blank.device
            and len(templates) == len(self.templates)
            and all(map(operator.is_, templates, self.templates))
        )

    def scores(self, features: Mapping[str, Sequence[Tensor]]) -> dict[str, Tensor]:
        """Each score for each template, NaN where it or the probe lacks that matcher."""
        scores = {c: self.blank for name, m in self.matchers.items() for c in m.columns(name)}
        for name in features.keys() & self.rows.keys():
            found = self.matchers[name].search(features[name], self.prepared[name]).double().mean(0)
            for column, values in zip(self.matchers[name].columns(name), found.T, strict=True):
                scores[column] = self.blank.index_copy(0, self.rows[name], values)
        return scores
