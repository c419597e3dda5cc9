"""Users' own fusers and matchers."""

import pytest
import torch
from torch import nn

import fusion
from fusion.datasets.corpus import read_corpus
from fusion.format1 import WholePhotographs, WholeRecordings
from fusion.frontends import front_end_for
from fusion.frontends.recordings import Recording
from fusion.io.cache import Cache
from fusion.matchers.base import extract
from fusion.training.matching import Matching
from tests.support import as_trials, score_table, tensor, voiced


class Pessimist(fusion.MatcherWeighting):
    def forward(self, x):
        return x.amin(1)


def saved_and_loaded(fuser, path):
    step = fusion.Step("fused", ["*"], fusion.ZScore(), fuser)
    model = fusion.FusionModel([step]).fit(as_trials(score_table()))
    fusion.System(model).save(path)
    return model, fusion.load(path)


def test_a_subclass_without_a_name_is_not_loaded_as_its_parent(tmp_path):
    model, loaded = saved_and_loaded(Pessimist(), tmp_path / "model")
    trials = as_trials(score_table(seed=1))
    assert torch.equal(model(trials), loaded(trials))


def test_two_classes_of_one_name_are_refused(tmp_path):
    first = type("Twice", (Pessimist,), {"__module__": "one"})
    type("Twice", (Pessimist,), {"__module__": "other"})
    with pytest.raises(fusion.InputError, match="both named 'Twice'"):
        saved_and_loaded(first(), tmp_path / "model")


class Network(fusion.Matcher):
    modality = "face"

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Dropout(0.5), nn.Linear(56 * 46, 8))

    def extract(self, samples):
        return [self.layers(image.flatten()[None]) for image in samples]

    def enrol(self, features):
        return torch.cat(features).mean(0)

    def forward(self, probes, templates):
        return (torch.cat(probes) @ torch.stack(templates).T)[..., None]


def scores_of(matcher, corpus, cache, device):
    parts = {"face": front_end_for("face")}, {"network": matcher}
    matching = Matching(read_corpus(corpus), *parts, Cache(cache), device)
    matching.fit(["dev"], "unseen", 0)
    [trials] = matching.score(matching.corpus.split("dev")).values()
    return trials.scores


def test_features_follow_the_weights_and_are_made_in_eval_mode(corpus, tmp_path, device):
    with torch.device("cpu"):
        matcher = Network()
    first = scores_of(matcher, corpus, tmp_path / "one", device)
    assert torch.equal(first, scores_of(matcher, corpus, tmp_path / "other", device))
    for weights in matcher.parameters():
        weights.data *= 2
    assert torch.allclose(scores_of(matcher, corpus, tmp_path / "one", device), 4 * first)


class Witness(fusion.Matcher):
    def __init__(self, wants):
        super().__init__()
        self.wants = wants

    def extract(self, samples):
        self.got = samples
        return [torch.zeros(1, 1)]


def test_each_matcher_gets_the_rate_and_the_colour_that_it_wants(device):
    matchers = {"usual": Witness(fusion.Wants()), "rich": Witness(fusion.Wants(16_000, True))}
    red = tensor([[[1.0]], [[0.0]], [[0.0]]], device)
    extract(WholePhotographs(), matchers, [red])
    assert matchers["usual"].got[0].tolist() == [[0.299]] and torch.equal(
        matchers["rich"].got[0], red
    )

    signal = voiced(150, rate=48_000) + 0.3 * voiced(6000, rate=48_000)
    extract(WholeRecordings(), matchers, [Recording(tensor(signal, device)[None], 48_000)])
    usual, rich = (torch.fft.rfft(matchers[name].got.waveforms[0]).abs() for name in matchers)
    assert len(usual) == 4001 and rich[6000] / rich[150] == pytest.approx(0.3, rel=0.1)
    assert [m.got.pitch.median().item() for m in matchers.values()] == pytest.approx(
        [150] * 2, rel=0.01
    )
