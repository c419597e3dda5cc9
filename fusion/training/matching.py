"""Fitting matchers on a corpus and scoring its trials, through the cache."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor

from fusion.datasets.corpus import Corpus
from fusion.datasets.protocol import Protocol, samples_of
from fusion.datasets.sample import Sample, versions
from fusion.datasets.videos import refusals
from fusion.errors import InputError, blaming
from fusion.frontends.base import FrontEnd, Measures
from fusion.frontends.takes import middle_take
from fusion.io.cache import Cache, package_code
from fusion.io.checkpoints import digest
from fusion.matchers.back_end import AUTO
from fusion.matchers.base import Matcher, problem_with
from fusion.matchers.embedding import VectorMatcher
from fusion.splits import BACKGROUND, DEV, matcher_folds
from fusion.training.features import FeatureStore, Streamed
from fusion.training.quality import trial_quality
from fusion.training.recipes import choose_recipe
from fusion.training.scoring import score_protocol
from fusion.training.training_samples import training_samples
from fusion.trials import Trials

#: Copies of one matcher, each with the dev people whom it never saw.
Copies = list[tuple[set[str], Matcher]]


def _one_take(device: torch.device, sample: Sample) -> Any:
    return middle_take(sample.read(device))


class Matching:
    """The front ends and matchers of a corpus's modalities. `fit` replaces them with fitted ones.

    Attributes:
        folds: For a matcher that was trained on dev people, the copies that score their trials.
        training: The samples that `fit` gave each matcher.
    """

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
        self.folds: dict[str, Copies] = {}
        self.training: dict[str, list[Sample]] = {}
        self._reasons: dict[str, dict[Sample, str]] = {name: {} for name in self.matchers}

    @property
    def problems(self) -> dict[str, str]:
        """The reason for each unusable sample that was met, by its label. Crops that were made
        for training are not the corpus's, and do not count."""
        found = {
            s: why for own in reversed(self._reasons.values()) for s, why in own.items() if why
        }
        tested = [sample for p in self.corpus.protocols.values() for sample in p.samples]
        met = (
            [*tested, *(sample for sample in found if sample.split == BACKGROUND)] if found else []
        )
        return {sample.label: reason for sample, reason in refusals(met, found).items()}

    def prepare(self, splits: Sequence[str], training: Sequence[Sample] = ()) -> None:
        protocols = [protocol for split in splits for protocol in self.corpus.split(split).values()]
        self.store.prepare([*training, *(s for protocol in protocols for s in protocol.samples)])

    def fit(self, splits: Sequence[str], rule: str, seed: int) -> list[str]:
        """Returns a note on what each was trained on. The files of `splits` are checked first."""
        for split in splits:
            self.corpus.split(split)  # Refuses too many trials, or too few, before any work.
        for name, matcher in self.matchers.items():
            self.training[name] = training_samples(self.corpus, matcher, rule)
        everything = list(dict.fromkeys(s for samples in self.training.values() for s in samples))
        for modality, front_end in self.front_ends.items():
            samples = [sample for sample in everything if sample.modality == modality]
            read = Streamed(partial(_one_take, front_end.device_beside(self.device)), samples)
            fit, data = partial(front_end.fit, read), versions(samples)
            self.front_ends[modality] = self.cache.fitted(front_end, data, fit, self.device).eval()
        self.prepare(splits, everything)
        notes = []
        for name, samples in self.training.items():
            fitted = self._fitted(name, samples) if samples else self.matchers[name]
            if samples and fitted.state_dict():
                notes.append(self._cross_fit(name, samples, rule, seed))
            self.matchers[name] = fitted
            if isinstance(fitted, VectorMatcher):
                chosen = samples and DEV in splits and not self.corpus.cross_validated
                why = self._choose_recipe(name, fitted) if chosen else ""
                notes.append(f"{name} is scored with {fitted.back_end.description()}{why}.")
        self._check_background()
        return notes

    def _choose_recipe(self, name: str, matcher: VectorMatcher) -> str:
        copies = self.folds.get(name, [])
        back_ends = [cast(VectorMatcher, one).back_end for _, one in [(set(), matcher), *copies]]
        if AUTO not in matcher.back_end.settings().values():
            return ""
        [dev] = [p for p in self.corpus.split(DEV).values() if matcher.modality in p.modalities]
        with blaming(f"{self.corpus.root}: the dev scores of {name}"):
            recipe = choose_recipe(back_ends, dev, partial(self.score_in_training, name, copies))
        for back_end in back_ends:
            back_end.use(recipe)
        return ", which dev trials chose"

    def with_tuned(self, name: str, matcher: Matcher, copies: Copies) -> "Matching":
        """Another, with these in the place of a fitted matcher and its held-out copies."""
        matchers = self.matchers | {name: matcher}
        tuned = Matching(self.corpus, self.front_ends, matchers, self.cache, self.device)
        tuned.store = replace(self.store, matchers=tuned.matchers)
        tuned.folds, tuned.training = self.folds | {name: copies}, self.training
        tuned._check_background()
        return tuned

    def _check_background(self) -> None:
        for name, samples in self.training.items():
            self._problems_for(name, [sample for sample in samples if sample.split == BACKGROUND])

    def _cross_fit(self, name: str, samples: list[Sample], rule: str, seed: int) -> str:
        splits = " and ".join(sorted({sample.split for sample in samples}))
        note = f"{name} was trained on {len({s.subject for s in samples})} {splits} subjects"
        if all(sample.split == BACKGROUND for sample in samples):
            return f"{note}."
        if rule == "enrolment":
            return f"{note}' enrolment samples. It will do worse on people who enrol later."
        self.folds[name] = []
        for unseen in matcher_folds((s.subject for s in samples if s.split == DEV), seed):
            others = [sample for sample in samples if sample.subject not in unseen]
            if len({sample.subject for sample in others}) < self.matchers[name].least_subjects:
                raise InputError(
                    f"{self.corpus.root}: too few people are left to train {name} when dev's are "
                    "held out in turn; add people, or give matcher_training=enrolment"
                )
            self.folds[name].append((unseen, self._fitted(name, others)))
        return f"{note}. Dev trials were scored by copies that had not seen their people."

    def _fitted(self, name: str, samples: list[Sample]) -> Matcher:
        data = self.store.recipe(name), versions(samples), [(s.subject, s.split) for s in samples]
        fit = partial(self._fit, name, samples)
        return self.cache.fitted(self.matchers[name], data, fit, self.device).eval()

    def _fit(self, name: str, samples: list[Sample]) -> Matcher:
        matcher = copy.deepcopy(self.matchers[name])
        return self._learn(name, matcher, matcher.fit, samples)

    def refit(self, name: str, matcher: Matcher, unseen: set[str]) -> None:
        """Bring the statistics of a copy that is being tuned into line with its weights."""
        left_out = unseen if name in self.folds else set()
        samples = [sample for sample in self.training[name] if sample.subject not in left_out]
        self._learn(name, matcher, matcher.refit, samples)

    @torch.no_grad()
    def _learn(
        self, name: str, matcher: Matcher, learn: Callable, samples: list[Sample]
    ) -> Matcher:
        read = self.store.reader(name)
        usable = [s for s in samples if isinstance(rows := read(s), Tensor) and len(rows)]
        numbers = {subject: i for i, subject in enumerate(sorted({s.subject for s in usable}))}
        with blaming(self.corpus.root):
            if not usable:
                problem = problem_with(read(samples[0]), name, matcher)
                example = f"{samples[0].label}: {problem.reason}" if problem else ""
                raise InputError(f"none of the training samples of {name} is usable; {example}")
            training = Streamed(read, usable), [numbers[s.subject] for s in usable]
            learn(*training)
        background = all(sample.split == BACKGROUND for sample in usable)
        return matcher.eval().fit_cohort(*training) if background else matcher

    def score(self, protocols: Mapping[str, Protocol]) -> dict[str, Trials]:
        """The trials of each population that has a matcher."""
        parts = {}
        for population, protocol in protocols.items():
            present = protocol.modalities
            if used := {name: m for name, m in self.matchers.items() if m.modality in present}:
                problems = self.find_problems(protocol.samples)
                names = [column for name, m in used.items() for column in m.columns(name)]
                columns = [self._score(n, self.folds.get(n), protocol, problems) for n in used]
                trials = protocol.trials(names, torch.cat(columns, 1), problems)
                front_ends = {m: end for m, end in self.front_ends.items() if m in present}
                quality = trial_quality(front_ends, protocol, self.usable(protocol), self.device)
                parts[population] = replace(trials, quality=quality)
        return parts

    def usable(self, protocol: Protocol) -> dict[Sample, Measures]:
        """The measures of each sample that the matchers of its modality all take."""
        samples = [sample for sample in protocol.samples if sample.modality in self.front_ends]
        problems = self.find_problems(samples)
        return self.store.measures([sample for sample in samples if sample not in problems])

    def find_problems(self, samples: Sequence[Sample]) -> dict[Sample, str]:
        """The first matcher's reason for each unusable sample."""
        problems: dict[Sample, str] = {}
        for name, matcher in self.matchers.items():
            theirs = [sample for sample in samples if sample.modality == matcher.modality]
            problems = self._problems_for(name, theirs) | problems
        return problems

    @torch.no_grad()
    def _problems_for(self, name: str, samples: Sequence[Sample]) -> dict[Sample, str]:
        matcher, known = self.matchers[name], self._reasons[name]
        new = [sample for sample in samples if sample not in known]

        def reasons() -> list[str]:
            read = self.store.reader(name)
            found = (problem_with(read(sample), name, matcher) for sample in new)
            return [problem.reason if problem else "" for problem in found]

        if new and not self.store.is_cached(name):
            known.update(zip(new, reasons(), strict=True))
        elif new:
            key = self._key(name, matcher, versions(new))
            known.update(zip(new, self.cache.value("problems", key, reasons), strict=True))
        return {sample: known[sample] for sample in samples if known[sample]}

    def score_in_training(self, name: str, copies: Copies, protocol: Protocol) -> Tensor:
        """Dev scores with gradients, by copies of a matcher. The usable samples stay the same."""
        return self._score(name, copies, protocol, self.find_problems(protocol.samples), False)

    def _score(
        self,
        name: str,
        copies: Copies | None,
        protocol: Protocol,
        problems: Mapping[Sample, str],
        cached: bool = True,
    ) -> Tensor:
        read, nothing = self.store.reader(name), torch.empty(0, device=self.device)

        def features(sample: Sample) -> Tensor:
            rows = None if sample in problems else read(sample)
            return rows if isinstance(rows, Tensor) else nothing

        def by(matcher: Matcher, part: Protocol) -> Tensor:
            score = partial(score_protocol, name, matcher, part, features, self.device)
            if not cached:
                return score()
            if not self.store.is_cached(name):
                with torch.no_grad():
                    return score()
            evidence = [*part.enrolment.values(), *part.probes]
            files = [[(s.version, s in problems) for s in samples_of(e)] for e in evidence]
            key = self._key(name, matcher, files, len(part.probes), part.listed)
            with torch.no_grad():
                return self.cache.value("scores", key, score).to(self.device)

        if not copies or protocol.samples[0].split != DEV:
            return by(self.matchers[name], protocol)
        pairs, columns = protocol.pairs, len(self.matchers[name].columns(name))
        scores = nothing.new_full((len(pairs), columns), torch.nan, dtype=torch.float64)
        seen = set().union(*(unseen for unseen, _ in copies))
        for unseen, matcher in copies:
            rows = protocol.without(seen - unseen)
            scores[rows.to(self.device)] = by(matcher, protocol.take(rows))
        return scores

    def _key(self, name: str, matcher: Matcher, *data: object) -> str:
        return digest(package_code(), self.store.recipe(name), matcher, self.device.type, data)
