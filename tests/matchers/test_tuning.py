"""Training the matchers through the fused loss."""

import copy
from dataclasses import replace

import pytest
import torch

import fusion
from fusion.datasets.corpora import CorpusFolder
from fusion.io.checkpoints import digest
from fusion.training.matcher_tuning import MatcherTuning, fused_loss, with_tuned_matchers
from tests.support import corpus_dataset, one_step

SMALL = "spectral.ubm.components=8", "spectral.robust=false", "face.nmf.parts=10"


@pytest.fixture
def dataset(corpus, corpus_run, cache):
    """The spectral matcher is trained on the background people, and the face matcher on dev too."""
    return corpus_dataset(CorpusFolder(corpus), cache, ["spectral", "face"], SMALL)


@pytest.fixture
def model(dataset):
    return one_step("logistic").fit(dataset.splits["dev"])


def tuned(matching, name, model):
    return MatcherTuning(matching, name, model).run(1)[0]


def loss_on(split, matching, model):
    return fused_loss(model, matching.score(matching.corpus.split(split)), 0, 0)


@pytest.mark.parametrize("name", ["spectral", "face"])
def test_gradients_reach_a_matcher_and_lower_the_loss(name, dataset, model, one_blind_step):
    matching = dataset.matching
    losses = [
        loss_on("dev", matching.with_tuned(name, each.matchers[name], []), model)
        for each in (matching, tuned(matching, name, model))
    ]
    assert losses[1] < losses[0]


def test_the_statistics_are_those_of_the_tuned_weights(dataset, model, one_blind_step):
    before, after = dataset.matching, tuned(dataset.matching, "spectral", model)
    samples = before.training["spectral"]
    samples = [sample for sample in samples if sample.label not in before.problems]
    features = list(map(before.store.reader("spectral"), samples))
    subjects = [int(sample.subject[1:]) for sample in samples]
    for _, matcher in [(None, after.matchers["spectral"]), *after.folds["spectral"]]:
        fresh = copy.deepcopy(before.matchers["spectral"])
        fresh.ubm = matcher.ubm
        with torch.no_grad():
            fresh.refit(features, subjects).fit_cohort(features, subjects)
        for name in ("nuisance", "cohort_probes", "cohort_templates"):
            assert torch.allclose(getattr(matcher, name), getattr(fresh, name), atol=1e-5)
            assert not torch.equal(getattr(fresh, name), getattr(before.matchers["spectral"], name))


@pytest.mark.parametrize("name", ["spectral", "face"])
def test_dev_is_scored_by_copies_not_tuned_on_its_people(name, dataset, model, one_blind_step):
    matching, first = dataset.matching, tuned(dataset.matching, name, model)
    [protocol] = matching.corpus.split("dev").values()
    person, other = protocol.tested_subjects[:2]
    mislabelled = {
        modality: [replace(sample, subject=person) for sample in samples]
        for modality, samples in protocol.enrolment[other].items()
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(protocol.enrolment, person, mislabelled)
        misled = tuned(matching, name, model)
    for (unseen, one), (_, again) in zip(first.folds[name], misled.folds[name], strict=True):
        assert (digest(one) == digest(again)) == (person in unseen)
    tables = [each.score({"": protocol})[""] for each in (first, misled)]
    theirs = torch.tensor((tables[0].ids["claim"] == person).to_numpy())
    assert torch.equal(*(trials.scores[theirs].nan_to_num() for trials in tables))
    assert not torch.equal(*(trials.scores[~theirs].nan_to_num() for trials in tables))


@pytest.mark.parametrize(("rate", "helps"), [(0.01, True), (100, False)])
def test_tuning_mends_a_spoilt_matcher_or_changes_nothing(rate, helps, corpus, corpus_run, cache):
    dataset = corpus_dataset(CorpusFolder(corpus), cache, ["spectral"], SMALL[:2], degrade=False)
    matching, model = dataset.matching, one_step("logistic", learning_rate=rate)
    matching.matchers["spectral"].ubm.means.data += 1.0 * helps
    matching.refit("spectral", matching.matchers["spectral"], set())
    [dev] = matching.score(matching.corpus.split("dev")).values()
    dataset, weights = (
        replace(dataset, splits=dataset.splits | {"dev": dev}),
        digest(matching.matchers),
    )
    result = with_tuned_matchers(dataset, model, 5)
    before, after = (loss_on("eval", m, model.fit(dev)) for m in (matching, result.matching))
    assert after < before if helps else after == before
    assert ("took the loss of held-out people from" in result.notes[-1]) == helps
    assert digest(matching.matchers) == weights


def test_no_eval_person_is_tuned_on(dataset, model):
    corpus = dataset.matching.corpus
    shared = [replace(s, split="eval") for s in corpus.samples if s.split == "dev"]
    dataset.matching.corpus = replace(corpus, samples=corpus.samples + shared)
    with pytest.raises(fusion.InputError, match="are not in eval"):
        with_tuned_matchers(dataset, model, 1)
