import sys

import numpy as np
import pytest
import torch
import yaml
from sklearn.decomposition import NMF

import fusion
from fusion.cli.config import CONF
from fusion.frontends.base import Problem
from fusion.frontends.face import FaceFrontEnd
from fusion.frontends.vision import grey
from fusion.io.media.images import read_image
from fusion.matchers.face.matcher import FaceMatcher, damping, fisher_projection
from fusion.matchers.face.views import gradient_histograms, misaligned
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


def default_matcher(**changes):
    settings = yaml.safe_load((CONF / "matchers/face.yaml").read_text())["face"] | changes
    nmf, _ = settings.pop("nmf"), settings.pop("_target_")
    return FaceMatcher(fusion.NMF(nmf["parts"], nmf["max_iter"]), **settings)


def impostor_scores(matcher, faces, enrolments=4):
    """Of people with nine faces each."""
    templates = [matcher.enrol(faces[i : i + enrolments]) for i in range(0, len(faces), 9)]
    scores = matcher(faces, templates)[..., 0].detach().cpu().numpy()
    return scores[np.arange(len(faces))[:, None] // 9 != np.arange(len(templates))]


def test_damping_whitens_within_the_span_of_the_parts_and_keeps_the_rest(device):
    random, subjects = np.random.default_rng(0), np.arange(400) % 4
    x = random.normal(size=(400, 4)) * [9, 3, 1, 5] + 20 * random.normal(size=(4, 4))[subjects]
    nmf = fusion.NMF(3)
    nmf.basis = tensor([[1.0, 0, 0, 0], [1, 1, 0, 0], [0, 1, 1, 0]], device)
    change = damping(tensor(x, device), subjects.tolist(), nmf, 1e-4) @ nmf.basis
    y = x + x @ change.cpu().numpy()
    within = y - np.array([y[subjects == subject].mean(0) for subject in range(4)])[subjects]
    covariance = np.cov(within[:, :3].T)
    assert covariance / covariance[0, 0] == pytest.approx(np.eye(3), abs=0.01)
    assert y[:, 3] == pytest.approx(x[:, 3])


def test_histograms_are_blind_to_contrast_and_to_a_mirror(corpus, device):
    faces = torch.cat(pixels(corpus.rglob("p00*-0.png"), device)).view(-1, 56, 46)
    histograms = gradient_histograms(faces)
    assert torch.allclose(gradient_histograms(0.3 * faces.flip(2) + 0.1), histograms, atol=0.01)
    assert not torch.allclose(gradient_histograms(faces.flip(1)), histograms, atol=0.5)


def test_the_lift_takes_most_of_the_effect_from_a_shift_that_strangers_share(corpus, device):
    faces, rises = pixels(corpus.rglob("*.png"), device), []
    for changes in ({"lift": 0}, {}):
        matcher = default_matcher(**changes).fit(faces[:135], [i // 9 for i in range(135)])
        before = impostor_scores(matcher, faces[135:])
        shift = np.random.default_rng(0).normal(0, 0.2, len(matcher.mean_face))
        matcher.mean_face += tensor(shift, device)
        rises.append((impostor_scores(matcher, faces[135:]) - before).mean() / before.std())
    assert rises[1] < 0.5 * rises[0]


def test_a_threshold_from_one_corpus_holds_on_another(real_data):
    def faces_of(folder, people):
        photographs = [sorted(person.iterdir()) for person in sorted(folder.iterdir())[people]]
        paths = [path for theirs in photographs if len(theirs) >= 9 for path in theirs[:9]]
        images = [tensor(read_image(path)) for path in paths]
        faces = FaceFrontEnd()(images)
        # A refused photograph's place is taken by its neighbour, who is seldom someone else.
        faces = [faces[i - 1] if isinstance(f, Problem) else f for i, f in enumerate(faces)]
        return matcher.extract([grey(face.image) for face in faces])

    matcher, orl = default_matcher(), real_data / "librispeech_orl/face"
    matcher.fit(faces_of(orl, slice(20)), [i // 9 for i in range(180)])
    threshold = np.quantile(impostor_scores(matcher, faces_of(orl, slice(20, 40))), 0.99)
    strangers = impostor_scores(matcher, faces_of(real_data / "caltech/face", slice(16)))
    assert (strangers >= threshold).mean() < 0.04


def test_more_enrolment_images_do_not_raise_impostors_scores(corpus, device):
    faces = pixels(corpus.rglob("*.png"), device)
    matcher = default_matcher().fit(faces[:135], [i // 9 for i in range(135)])
    one, nine = (impostor_scores(matcher, faces[135:], count) for count in (1, 9))
    assert nine.mean() - one.mean() < 0.3 * one.std()


def test_training_on_degraded_copies_makes_clipping_matter_less(corpus, device):
    faces, moved = pixels(corpus.rglob("*.png"), device), []
    for degrade in (False, True):
        matcher = default_matcher(degrade=degrade).fit(faces[:90], [i // 9 for i in range(90)])
        clipped = [face.clamp(max=0.5) for face in faces[90:]]
        moved.append((matcher.embed(clipped) - matcher.embed(faces[90:])).norm().item())
    assert moved[1] < 0.8 * moved[0]


def test_a_broken_torchvision_is_one_line_with_the_remedy(monkeypatch):
    monkeypatch.setitem(sys.modules, "torchvision.transforms.v2.functional", None)
    with pytest.raises(fusion.InputError, match="pip install .* torchvision$"):
        misaligned(torch.zeros(1, 8, 8))


def test_misaligned_copies_move_a_spot_as_stated(device):
    face = np.zeros((1, 50, 50), "f4")
    face[0, 24:26, 39:41] = 1  # 15 pixels to the right of the middle.
    x = np.arange(50) - 24.5
    copies = [copy[0].cpu().numpy() for copy in misaligned(tensor(face, device))]
    spots = [(copy * (x + 1j * x[:, None])).sum() / copy.sum() for copy in copies]
    turn = np.exp(1j * np.radians(7))
    expected = [17, 15 + 2j, 16.2, 15 * turn, 13, 15 - 2j, 13.8, 15 / turn]
    assert spots == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize("shape", ["one image", "copies", "black", "black margins"])
def test_nmf_fits_images_that_leave_parts_idle(shape, device):
    x = np.random.default_rng(0).random((6, 300), "f4")
    x = {
        "one image": x[:1],
        "copies": x[[0] * 9],
        "black": 0 * x,
        "black margins": np.pad(x, [(0, 3), (0, 50)]),
    }[shape]
    nmf = fusion.NMF(20).fit(x := tensor(x, device))
    assert (nmf(x) @ nmf.basis - x).norm() <= 0.01 * x.norm()
