"""Fitting matchers on a corpus and scoring its trials, through the cache."""

from collections.abc import Mapping, Sequence
from functools import partial

import torch
from torch import Tensor

from fusion.datasets.corpus import Corpus
from fusion.datasets.protocol import Protocol, samples_of
from fusion.datasets.sample import ENROL, Sample
from fusion.errors import InputError, blaming
from fusion.frontends.base import FrontEnd
from fusion.io.cache import Cache, package_code
from fusion.io.checkpoints import digest
from fusion.matchers.base import Matcher
from fusion.splits import BACKGROUND
from fusion.training.features import FeatureStore, Streamed
from fusion.training.scoring import score_protocol
from fusion.trials import Trials


class Matching:
    """The matchers of a corpus's modalities. `fit` replaces them with fitted ones."""

    def __init__(
        self,
        corpus: Corpus,
        front_ends: Mapping[str, FrontEnd],
        matchers: Mapping[str, Matcher],
        cache: Cache,
        device: torch.device,
    ) -> None:
        self.corpus, self.cache, self.device = corpus, cache, device
        present = corpus.modalities
        self.matchers = {name: m for name, m in matchers.items() if m.modality in present}
        if not self.matchers:
            raise InputError(f"{corpus.root}: there is no matcher for {' or '.join(present)}")
        self.front_ends = {m.modality: front_ends[m.modality] for m in self.matchers.values()}
        for module in (*self.front_ends.values(), *self.matchers.values()):
            module.to(device).eval()
        self.store = FeatureStore(self.front_ends, self.matchers, cache, device)

    def training_samples(self, matcher: Matcher) -> list[Sample]:
        """Background samples or, with none, every split's enrolment samples. Never a probe."""
        background = self.corpus.select(matcher.modality, split=BACKGROUND)
        if background and (self.corpus.own_split or not matcher.learns_from_enrolment):
            return background
        enrolment = self.corpus.select(matcher.modality, role=ENROL)
        return background + [sample for sample in enrolment if sample.split != BACKGROUND]

    def prepare(self, splits: Sequence[str], training: Sequence[Sample] = ()) -> None:
        protocols = [protocol for split in splits for protocol in self.corpus.split(split).values()]
        tested = [e for p in protocols for e in (*p.enrolment.values(), *p.probes)]
        self.store.prepare([*training, *(s for evidence in tested for s in samples_of(evidence))])

    def fit(self, splits: Sequence[str]) -> list[str]:
        """Returns a note on what each was trained on. The files of `splits` are checked first."""
        self.prepare(splits, [s for m in self.matchers.values() for s in self.training_samples(m)])
        notes = []
        for name, matcher in self.matchers.items():
            samples = self.training_samples(matcher)
            data = self.store.recipe(name), [(s.subject, s.split, s.version) for s in samples]
            fit = partial(self._fit, name, matcher, samples)
            self.matchers[name] = self.cache.fitted(matcher, data, fit, self.device).eval()
            if self.matchers[name].state_dict():
                kinds = {"background" if s.split == BACKGROUND else "enrolment" for s in samples}
                people = len({sample.subject for sample in samples})
                source = " and ".join(sorted(kinds))
                notes.append(f"{name} was trained on {source} samples of {people} subjects.")
                if "enrolment" in kinds and matcher.learns_from_enrolment:
                    notes[-1] += " It will do worse on people who enrol later."
        return notes

    @torch.no_grad()
    def _fit(self, name: str, matcher: Matcher, samples: list[Sample]) -> Matcher:
        features = self.store.reader(name)
        usable = [sample for sample in samples if len(features(sample))]
        numbers = {subject: i for i, subject in enumerate(sorted({s.subject for s in usable}))}
        with blaming(self.corpus.root):
            if not usable:
                raise InputError(f"none of the training samples of {name} is usable")
            training = Streamed(features, usable), [numbers[s.subject] for s in usable]
            matcher.fit(*training)
        background = all(sample.split == BACKGROUND for sample in usable)
        return matcher.eval().fit_cohort(*training) if background else matcher

    def score(self, protocols: Mapping[str, Protocol], cached: bool = True) -> dict[str, Trials]:
        """The trials of each population that has a matcher. Uncached scores carry gradients."""
        parts = {}
        for population, protocol in protocols.items():
            present = protocol.modalities
            if used := {name: m for name, m in self.matchers.items() if m.modality in present}:
                names = [column for name, m in used.items() for column in m.columns(name)]
                columns = [self._score(name, protocol, cached) for name in used]
                parts[population] = protocol.trials(names, torch.cat(columns, 1))
        return parts

    def _score(self, name: str, protocol: Protocol, cached: bool) -> Tensor:
        matcher, features = self.matchers[name], self.store.reader(name)
        score = partial(score_protocol, name, matcher, protocol, features, self.device)
        if not cached:
            return score()
        sides = protocol.enrolment.values(), protocol.probes
        files = [[[s.version for s in e.get(matcher.modality, [])] for e in side] for side in sides]
        code = package_code(), self.store.recipe(name), self.device.type
        key = digest(code, matcher, files, protocol.listed)
        with torch.no_grad():
            return self.cache.tensor("scores", key, score).to(self.device)
