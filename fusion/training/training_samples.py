"""Which of a corpus's samples a matcher learns from."""

from fusion.datasets.corpus import Corpus
from fusion.datasets.sample import ENROL, Sample
from fusion.errors import InputError, require_choice
from fusion.matchers.base import Matcher
from fusion.matchers.embedding import VectorMatcher
from fusion.splits import BACKGROUND, DEV, EVAL

LEAST_FOR_BACK_END = 8  # People.


def training_samples(corpus: Corpus, matcher: Matcher, rule: str) -> list[Sample]:
    """The background people if they are enough, and otherwise others too.

    By the rule `unseen`, the others are the dev people who are not in eval. By `enrolment`, as in
    XM2VTS's protocol, they are the enrolment samples of everyone.
    """
    require_choice("settings", "matcher_training", rule, ("unseen", "enrolment"))
    background = corpus.select(matcher.modality, split=BACKGROUND)
    has_dev = not corpus.cross_validated and any(split == DEV for split, _ in corpus.protocols)
    if isinstance(matcher, VectorMatcher) and not has_dev:  # It can do without any.
        return background if len({s.subject for s in background}) >= LEAST_FOR_BACK_END else []
    if rule == "enrolment" and not corpus.paired:
        if background and (corpus.own_split or matcher.enough_subjects == 1):
            return background
        enrolment = corpus.select(matcher.modality, role=ENROL)
        return background + [sample for sample in enrolment if sample.split != BACKGROUND]
    tested = {s.subject for s in corpus.select(matcher.modality, split=EVAL)}
    dev = corpus.select(matcher.modality, split=DEV)
    tested_anywhere = tested | {sample.subject for sample in dev}
    samples = [sample for sample in background if sample.subject not in tested_anywhere]
    if len({sample.subject for sample in samples}) < matcher.enough_subjects:
        samples += [sample for sample in dev if sample.subject not in tested]
    if not samples and not isinstance(matcher, VectorMatcher):
        raise InputError(
            f"{corpus.root}: everyone with {matcher.modality} samples is in eval, so no matcher "
            "can be trained apart; add background people, or give matcher_training=enrolment"
        )
    return samples
