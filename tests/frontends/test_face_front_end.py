"""The portrait is Matplotlib's sample photograph, and the scenes are scikit-learn's."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.cbook import get_sample_data
from PIL import Image, ImageFilter
from sklearn.datasets import load_sample_images
from torch.nn.functional import cosine_similarity, pad

from fusion.frontends.base import Problem
from fusion.frontends.face import NO_FACE, SEVERAL_FACES, FaceFrontEnd
from fusion.frontends.vision import grey, resized
from fusion.io.checkpoints import load_tensors, restore, save_module, unpack
from fusion.io.media.images import read_image
from tests.support import tensor

PORTRAIT = Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False)).reduce(2)
HEAD, BROWS_TO_CHIN = (85, 60, 180, 170), (90, 75, 175, 160)
SCENES = [Image.fromarray(scene) for scene in load_sample_images().images]


def decoded(picture, device="cpu"):
    return tensor(np.atleast_3d(picture).transpose(2, 0, 1) / np.float32(255), device)


def cleaned(picture, device="cpu"):
    return FaceFrontEnd()([decoded(picture, device)])[0]


def likeness(first, second):
    first, second = (grey(face.image)[28:98, 18:74].flatten() for face in (first, second))
    return cosine_similarity(first - first.mean(), second - second.mean(), dim=0).item()


def scene_with(*portraits):
    """Each portrait is its width and its corner."""
    scene = SCENES[0].copy()
    for width, corner in portraits:
        scene.paste(PORTRAIT.resize((width, width * 300 // 256)), corner)
    return scene


def non_faces(device):
    random = np.random.default_rng(0)
    corners = [(x, y) for x in range(0, 540, 135) for y in range(0, 320, 150)]
    pictures = [scene.crop((x, y, x + 92, y + 112)) for scene in SCENES for x, y in corners]
    pictures += [random.integers(256, size=(56, 46), dtype="u1"), *SCENES]
    pictures += [np.full(size, level, "u1") for size, level in (((56, 46), 0), ((1, 300), 255))]
    return [decoded(picture, device) for picture in pictures]


def drawn_faces(corpus, device):
    return [tensor(read_image(path), device) for path in sorted(corpus.rglob("*.png"))]


def side_lit(count, seed, device):
    """Tight crops with one side in deep shadow, which the finder misses."""
    random, crops = np.random.default_rng(seed), []
    for _ in range(count):
        box = tuple(BROWS_TO_CHIN + random.normal(0, 2, 4))
        crop = PORTRAIT.convert("L").resize((56, 64), box=box)
        light = 0.03 + 1 / (1 + np.exp(random.choice([-10, 10]) * np.linspace(-1, 1, 56)))
        crops.append(decoded((np.asarray(crop) * light).clip(0, 255).astype("u1"), device))
    return crops


@pytest.mark.parametrize(
    "picture",
    [
        PORTRAIT.rotate(20, Image.Resampling.BICUBIC),
        PORTRAIT.rotate(-20, Image.Resampling.BICUBIC),
        PORTRAIT.convert("L"),
        PORTRAIT.crop(HEAD),
        scene_with((130, (400, 60))),
    ],
    ids=["leaning left", "leaning right", "grey", "cropped", "in a scene"],
)
def test_the_same_face_comes_out_however_it_was_framed(picture, device):
    assert likeness(cleaned(picture, device), cleaned(PORTRAIT, device)) > 0.8


def test_a_small_face_in_a_phone_photograph_is_found(tmp_path):
    photograph = SCENES[0].resize((4032, 3024))
    photograph.paste(PORTRAIT.resize((512, 600)), (3000, 500))
    photograph.save(tmp_path / "phone.jpg")
    [face] = FaceFrontEnd()([tensor(read_image(tmp_path / "phone.jpg"))])
    assert likeness(face, cleaned(PORTRAIT)) > 0.9


@settings(max_examples=10)
@given(
    gain=st.floats(0.15, 1),
    offset=st.floats(0, 1),
    margins=st.tuples(*[st.integers(0, 60)] * 4),
    mode=st.sampled_from(["replicate", "constant"]),
    drawn=st.booleans(),
)
def test_gain_contrast_offset_and_padding_are_levelled_out(
    gain, offset, margins, mode, drawn, corpus, fitted_to_drawings
):
    front_end = fitted_to_drawings if drawn else FaceFrontEnd()
    image = tensor(read_image(corpus / "face/p030/p030-0.png")) if drawn else decoded(PORTRAIT)
    changed = pad(image, margins, mode=mode) * gain + offset * 0.9 * (1 - gain)
    before, after = (face.image for face in front_end([image, (255 * changed).round() / 255]))
    # The finder's frame moves by about a pixel. Crops keep theirs, and so have nothing to excuse.
    assert (before - after).abs().mean() < (0.01 if drawn else 0.06)
    assert (before.mean() - after.mean()).abs() < 0.02 and (before.std() - after.std()).abs() < 0.02


@pytest.fixture(scope="module")
def fitted_to_drawings(corpus):
    return FaceFrontEnd().fit(drawn_faces(corpus, "cpu")[:60])


def test_a_bystander_is_passed_over_but_a_rival_is_refused():
    alone = cleaned(scene_with((300, (0, 0))))
    assert likeness(cleaned(scene_with((300, (0, 0)), (110, (450, 50)))), alone) > 0.95
    assert cleaned(scene_with((300, (0, 0)), (240, (350, 50)))) == SEVERAL_FACES
    assert cleaned(scene_with((200, (0, 0)), (120, (350, 50)))) == SEVERAL_FACES


@pytest.mark.parametrize("trained_on", ["nothing", "portraits", "drawings", "side-lit crops"])
def test_what_is_no_face_is_refused(trained_on, corpus, device):
    training = {
        "nothing": list,
        "portraits": lambda: [decoded(p, device) for p in (PORTRAIT.crop(HEAD), SCENES[1])],
        "drawings": lambda: drawn_faces(corpus, device)[:30],
        "side-lit crops": lambda: side_lit(30, 0, device),
    }[trained_on]()
    front_end = FaceFrontEnd().fit(training)
    assert (front_end.crop_size_ is None) == (trained_on in ("nothing", "portraits"))
    assert set(front_end(non_faces(device))) == {NO_FACE}


def test_crops_that_the_finder_misses_keep_their_frame(device):
    crops = side_lit(10, 1, device)
    assert NO_FACE in FaceFrontEnd()(crops)
    front_end = FaceFrontEnd().fit(side_lit(30, 0, device))
    for crop, face in zip(crops, front_end(crops), strict=True):
        assert torch.corrcoef(torch.stack([crop.flatten(), face.image.flatten()]))[0, 1] > 0.98


def test_a_model_of_crops_frames_a_loose_photograph_as_they_were():
    crop = decoded(PORTRAIT.convert("L").resize((56, 64), box=BROWS_TO_CHIN))
    front_end = FaceFrontEnd().fit([*side_lit(20, 0, "cpu"), *[crop] * 10])
    tight, loose = (
        resized(grey(face.image)[None], 16, 14).flatten()
        for face in front_end([crop, decoded(PORTRAIT)])
    )
    assert torch.corrcoef(torch.stack([tight, loose]))[0, 1] > 0.75


def test_a_saved_model_of_drawings_takes_them_and_no_real_face(
    fitted_to_drawings, corpus, tmp_path
):
    save_module(tmp_path / "saved", fitted_to_drawings)
    front_end = restore(*unpack(load_tensors(tmp_path / "saved")))
    assert not any(isinstance(face, Problem) for face in front_end(drawn_faces(corpus, "cpu")))
    assert "unlike the training faces" in front_end([decoded(PORTRAIT)])[0].reason


def with_noise(picture, deviation):
    noise = np.random.default_rng(0).normal(0, deviation, picture.size[::-1])
    return (np.asarray(picture.convert("L")) + noise).clip(0, 255).astype("u1")


@pytest.mark.parametrize(
    ("picture", "reason"),
    [
        (PORTRAIT.filter(ImageFilter.GaussianBlur(3.5)), "blurred"),
        (PORTRAIT.point(lambda level: level // 40), "dark"),
        (PORTRAIT.point(lambda level: min(255, 3 * level)), "overexposed"),
        (with_noise(PORTRAIT.reduce(2), 25), "noisy"),
    ],
    ids=["blurred", "dark", "overexposed", "noisy"],
)
def test_a_degraded_face_is_refused_with_the_reason(picture, reason):
    assert reason in cleaned(picture).reason


def test_size_and_sharpness_are_measured(fitted_to_drawings, corpus, device):
    pictures = PORTRAIT, PORTRAIT.resize((512, 600)), PORTRAIT.filter(ImageFilter.GaussianBlur(1.5))
    usual, large, soft = (FaceFrontEnd().measure(cleaned(p, device)) for p in pictures)
    assert large["log_pixels"] - usual["log_pixels"] == pytest.approx(np.log(2), abs=0.1)
    assert soft["log_pixels"] == pytest.approx(usual["log_pixels"], abs=0.1)
    assert soft["log_sharpness"] < min(usual["log_sharpness"], large["log_sharpness"]) - 0.1
    crop = tensor(read_image(corpus / "face/p030/p030-0.png"))
    small, big = map(fitted_to_drawings.measure, fitted_to_drawings([crop, resized(crop, 112, 92)]))
    assert big["log_pixels"] - small["log_pixels"] == pytest.approx(np.log(2))


def test_a_corpus_from_a_poor_camera_sets_its_own_limits():
    blurred = decoded(PORTRAIT.filter(ImageFilter.GaussianBlur(3.5)))
    assert not isinstance(FaceFrontEnd().fit([blurred])([blurred])[0], Problem)


@pytest.mark.parametrize("glob", ["librispeech_orl/face/*/*.pgm", "caltech/face/*/*.jpg"])
def test_real_photographs_are_taken(glob, real_data):
    images = [tensor(read_image(path)) for path in sorted(real_data.glob(glob))[::3]]
    faces = FaceFrontEnd().fit(images[:20])(images)
    assert len(faces) > 100 and sum(isinstance(face, Problem) for face in faces) <= 1


def test_a_new_process_may_look_for_faces_in_many_threads_at_once():
    program = """
import sys
from concurrent.futures import ThreadPoolExecutor
import torch
from fusion.frontends.face_finder import find_faces

assert "cv2.data" in sys.modules, "threads would race to import it"
list(ThreadPoolExecutor(8).map(find_faces, torch.rand(8, 1, 60, 60)))
"""
    subprocess.run([sys.executable, "-c", program], check=True)
