import numpy as np
import pytest
import torch
from sklearn.decomposition import NMF
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import fusion
from fusion.io.media.images import read_image
from fusion.matchers.face.fisher import fisher_projection
from fusion.matchers.face.matcher import FaceMatcher
from tests.support import tensor


def pixels(paths, device):
    return FaceMatcher(fusion.NMF()).extract([tensor(read_image(p), device) for p in sorted(paths)])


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


def test_fisher_directions_match_scikit_learn(device):
    random, subjects = np.random.default_rng(0), np.arange(200) % 4
    x = (random.normal(size=(200, 6)) + 2 * random.normal(size=(4, 6))[subjects]) @ random.normal(
        size=(6, 6)
    )
    theirs = LinearDiscriminantAnalysis(solver="eigen").fit(x, subjects).scalings_[:, :3]
    ours = fisher_projection(tensor(x, device), tensor(subjects, device), 0)[:, :3].cpu().numpy()
    assert np.abs(ours) == pytest.approx(np.abs(theirs), abs=1e-4)


def test_a_training_face_is_projected_as_the_fisher_step_saw_it(corpus, device):
    faces = pixels(corpus.rglob("*.png"), device)[:90]
    subjects = tensor(np.arange(90) // 9, device)
    matcher = FaceMatcher(fusion.NMF(20)).fit(faces, subjects.tolist())
    codes = (torch.cat(faces) @ matcher.nmf.pseudo_inverse()).double()
    seen = (codes - codes.mean(0)) @ fisher_projection(codes, subjects, matcher.shrinkage)[:, :9]
    assert torch.allclose(matcher.embed(faces[:1]).double(), seen[:1], atol=1e-3)
