import numpy as np
import pytest
import torch
from sklearn.decomposition import NMF

import fusion
from fusion.io.media.images import read_image
from fusion.matchers.face.matcher import FaceMatcher, fisher_projection
from tests.support import tensor


def pixels(paths, device):
    return FaceMatcher(fusion.NMF()).extract(
        [tensor(read_image(p)[0], device) for p in sorted(paths)]
    )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("source", "glob", "parts"), [("corpus", "*.png", 20), ("real_data", "*.pgm", 60)]
)
def test_nmf_reaches_the_loss_of_scikit_learn(source, glob, parts, request, device):
    x = torch.cat(pixels(request.getfixturevalue(source).rglob(glob), device))
    nmf = fusion.NMF(parts).fit(x)
    codes, theirs = nmf(x), NMF(parts, random_state=0).fit(x.cpu().numpy())
    assert codes.min() >= 0 and nmf.basis.min() >= 0
    assert (codes @ nmf.basis - x).norm().item() <= 1.002 * theirs.reconstruction_err_


def test_fisher_directions_whiten_each_subject_and_put_their_differences_first(device):
    random, subjects = np.random.default_rng(0), np.arange(200) % 4
    x = random.normal(size=(200, 6)) + 2 * random.normal(size=(4, 6))[subjects]
    x = x @ random.normal(size=(6, 6))
    y = x @ fisher_projection(tensor(x, device), subjects.tolist(), 0).cpu().numpy()
    means = np.array([y[subjects == subject].mean(0) for subject in range(4)])
    assert np.cov((y - means[subjects]).T, bias=True) == pytest.approx(np.eye(6), abs=0.01)
    assert means[:, :3].std(0).min() > 0.3 and means[:, 3:].std(0).max() < 0.01


def test_one_image_of_each_subject_is_enough(corpus, device):
    faces = pixels(corpus.rglob("*-0.png"), device)
    matcher = FaceMatcher(fusion.NMF(20)).fit(faces, range(len(faces)))
    scores = matcher(faces, [matcher.enrol([face]) for face in faces])[..., 0]
    assert scores.argmax(1).tolist() == list(range(len(faces)))


def test_a_training_face_is_projected_as_the_fisher_step_saw_it(corpus, device):
    faces = pixels(corpus.rglob("*.png"), device)[:90]
    subjects = [i // 9 for i in range(90)]
    matcher = FaceMatcher(fusion.NMF(20)).fit(faces, subjects)
    codes = (torch.cat(faces) @ matcher.nmf.pseudo_inverse()).double()
    seen = (codes - codes.mean(0)) @ fisher_projection(codes, subjects, matcher.shrinkage)[:, :9]
    assert torch.allclose(matcher.embed(faces[:1]).double(), seen[:1], atol=1e-3)
