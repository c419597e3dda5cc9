"""Faces in a photograph, found by OpenCV's cascades, as five landmarks each.

A cascade fires on many windows near a face, and on few elsewhere. Their number is the evidence for
a face, and their mean gives its place, size and tilt far more finely than any one of them. The
landmarks (the eyes, the nose and the mouth's corners) are where a usual face has them.
"""

import cmath
import math
import threading
from typing import Any

import numpy as np
import torch

# Not on first use: OpenCV swaps its own module while it loads, which breaks any other thread.
from cv2 import CascadeClassifier
from cv2.data import haarcascades
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from fusion.frontends.vision import SHADOW, aligned, evenly_lit, grey, resized, similarity

CASCADE, WINDOW = "haarcascade_frontalface_alt2.xml", 20
#: The least face that is looked for, as a share of the shorter side. The second search is ten
#: times the work, so it is made only when the first may have missed a face that matters.
SEARCHES = (1 / 7, 1 / 24)
SEARCH_TILT = 25  # Degrees. The cascade itself bears about half of this.
RIVAL = 0.5  # A face of less than this share of the largest one's width is a bystander's.
MARGIN = 0.2  # Of the shorter side, added all round, so that a tight crop's window fits.
MAX_FACES = 8  # This bounds the work amid clutter.
#: Where a usual face has its landmarks in the cascade's window.
LANDMARKS = (0.31 + 0.39j, 0.69 + 0.39j, 0.5 + 0.6j, 0.34 + 0.79j, 0.66 + 0.79j)
FACE_SIDE, VIEW_SIDE = 45, 64  # A face is looked at closely at this size, in a view of that.
TILTS = (-16, -8, 0, 8, 16)
SETTLING_STEPS = 2
FOUND = 40  # Windows. Most faces have over a hundred, and clutter seldom thirty.
FOUND_IN_CROP = 10  # One close look has far fewer chances to err than a search.
COARSE_ZOOM, FINE_ZOOM = 1.15, 1.08  # From one size of window to the next.
DEVIATION = 50  # Of the 8-bit levels that the cascade is given, whatever the exposure.

_threads = threading.local()


def find_faces(image: Tensor) -> list[Tensor]:
    """The landmarks (5,) of the largest face, and of any others that are not far smaller."""
    plain = grey(image)[None]
    faces: list[Tensor] = []
    # The logarithm brings out a face against the light.
    lifted = (plain - plain.min() + SHADOW * plain.std() + 1e-6).log()
    attempts = (plain, 0), (lifted, 0), (plain, SEARCH_TILT), (plain, -SEARCH_TILT)
    widths = {max(share * min(image.shape[1:]), WINDOW) for share in SEARCHES}
    for least in sorted(widths, reverse=True):
        found = (_search(view, least, tilt) for view, tilt in attempts)
        faces = next(filter(None, found), faces)
        if faces and RIVAL * face_width(faces[0]) >= least:
            break
    return [face for face in faces if face_width(face) >= RIVAL * face_width(faces[0])]


def face_width(landmarks: Tensor) -> float:
    return float(landmarks.std() / _usual(landmarks).std())


def fills_frame(crop: Tensor) -> bool:
    """Whether a face fills the image, even one that is half in shadow."""
    even = evenly_lit(crop, 2 * FACE_SIDE)
    landmarks = 2 * FACE_SIDE * _usual(crop)
    return _settled(even, landmarks)[1] >= FOUND_IN_CROP


def _search(image: Tensor, least: float, tilt: float) -> list[Tensor]:
    """Faces of at least about this width and near this tilt, the largest first."""
    zoom = WINDOW / least
    height, width = (max(1, round(side * zoom)) for side in image.shape[1:])
    margin = round(MARGIN * min(height, width))
    small = pad(resized(image, height, width), (margin,) * 4, mode="replicate")
    middle, turn = complex(small.shape[2], small.shape[1]) / 2, cmath.rect(1, math.radians(tilt))
    usual = _usual(image)
    if tilt:
        small = aligned(small, middle + turn * usual, middle + usual, *small.shape[1:])
    faces: list[Tensor] = []
    windows, counts = _cascade().detectMultiScale2(_levels(small), COARSE_ZOOM, 1)
    for index in np.argsort(counts)[::-1][:MAX_FACES]:
        left, top, side, _ = map(float, windows[index])
        in_small = middle + turn * (complex(left, top) + side * usual - middle)
        landmarks = (in_small - margin * (1 + 1j)) / zoom
        if not any(_is_within(landmarks, face) for face in faces):
            landmarks, evidence = _settled(image, landmarks)
            if evidence >= FOUND and not any(_is_within(landmarks, face) for face in faces):
                faces.append(landmarks)
    return sorted(faces, key=face_width, reverse=True)


def _usual(like: Tensor) -> Tensor:
    return torch.tensor(LANDMARKS, dtype=torch.complex64, device=like.device)


def _is_within(landmarks: Tensor, face: Tensor) -> bool:
    return bool((landmarks.mean() - face.mean()).abs() < face_width(face) / 2)


def _settled(image: Tensor, landmarks: Tensor) -> tuple[Tensor, int]:
    """Better landmarks, and the number of windows that saw the face.

    The cascade sees the face centred by its last answer, so that the result hardly depends on the
    first window, nor therefore on the photograph's framing.
    """
    usual, middle = _usual(landmarks) - (0.5 + 0.5j), VIEW_SIDE * (0.5 + 0.5j)
    # A large face is shrunk once, to twice the size of its views or more, and not for each view.
    shrink = min(max(1, int(face_width(landmarks) / (2 * FACE_SIDE))), *image.shape[1:])
    image, landmarks = avg_pool2d(image, shrink), landmarks / shrink
    sizes = {"minSize": (VIEW_SIDE // 2,) * 2, "maxSize": (VIEW_SIDE, VIEW_SIDE)}
    for _ in range(SETTLING_STEPS):
        total, count = torch.zeros_like(landmarks), 0
        for tilt in TILTS:
            places = middle + FACE_SIDE * cmath.rect(1, math.radians(tilt)) * usual
            view = _levels(aligned(image, landmarks, places, VIEW_SIDE, VIEW_SIDE))
            if len(windows := _cascade().detectMultiScale(view, FINE_ZOOM, 0, **sizes)):
                left, top, side, _ = map(float, np.mean(windows, 0))
                factor, shift = similarity(places, landmarks)
                seen = complex(left + side / 2, top + side / 2) + side * usual
                total, count = total + len(windows) * (factor * seen + shift), count + len(windows)
        if not count:
            break
        landmarks = total / count
    return shrink * landmarks, count


def _levels(image: Tensor) -> np.ndarray:
    deviation, mean = torch.std_mean(image, correction=0)
    levels = (image[0] - mean) * (DEVIATION / deviation.clamp(min=1e-4)) + 128
    return levels.clamp(0, 255).round().byte().cpu().numpy()


def _cascade() -> Any:
    """One for each thread, since a cascade keeps the image that it is working on."""
    if not hasattr(_threads, "cascade"):
        _threads.cascade = CascadeClassifier(haarcascades + CASCADE)
    return _threads.cascade
