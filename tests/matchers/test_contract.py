"""What every configured matcher does."""

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf

from fusion.cli.build import build_matchers
from fusion.cli.config import CONF, plain
from fusion.datasets.corpus import read_corpus
from fusion.format1 import WholePhotographs
from fusion.frontends import front_end_for
from fusion.frontends.recordings import Recording
from fusion.matchers.base import extract, problem_with
from tests.support import tensor

#: The encoders need a network, and have their own tests.
CONFIGURED = sorted(set(CONF.glob("matchers/*.yaml")) - set(CONF.glob("matchers/*_encoder.yaml")))


@pytest.fixture(params=CONFIGURED, ids=lambda path: path.stem)
def matcher(request):
    settings = OmegaConf.create({"seed": 0, "matchers": OmegaConf.load(request.param)})
    [found] = build_matchers(plain(settings)).values()
    return found


def features(matcher, signals):
    spoken = matcher.modality == "voice"
    decoded = [Recording(s[None], 8000) if spoken else s[None] for s in signals]
    front_end = front_end_for(matcher.modality) if spoken else WholePhotographs()
    return extract(front_end, {"own": matcher}, decoded).features["own"]


def test_a_score_does_not_depend_on_the_batch(matcher, corpus, device):
    samples = read_corpus(corpus).select(matcher.modality)[:81]
    signals = [sample.read(device)[0].squeeze(0) for sample in samples]
    subjects = [i // 9 for i in range(81)]
    training = features(matcher, signals)
    matcher.fit(training, subjects).fit_cohort(training, subjects)
    templates = [matcher.enrol(training[:4]), matcher.enrol(training[9:11])]
    short, long = signals[5][:8000], torch.cat(signals[10:14])
    alone = matcher(features(matcher, [short]), templates[:1])
    together = matcher(features(matcher, [long, short, long]), templates[::-1])
    assert alone.shape == (1, 1, len(matcher.columns("own")))
    assert torch.allclose(alone[0, 0], together[1, 1], atol=1e-3)


def test_a_sample_with_nothing_in_it_has_no_features(matcher, device):
    noise = np.random.default_rng(0).normal(size=8000).astype("f4") / 10
    empty = [0 * noise, noise] if matcher.modality == "voice" else [np.ones((60, 50), "f4")]
    found = features(matcher, [tensor(signal, device) for signal in empty])
    assert all(problem_with(rows, "own", matcher) for rows in found)
