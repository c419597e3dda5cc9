"""The front end of the face matchers."""

import math
from collections.abc import Sequence
from statistics import median, mode
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, normalize

from fusion.frontends.base import FrontEnd, Measures, Problem, Wants
from fusion.frontends.face_finder import face_width, fills_frame, find_faces
from fusion.frontends.face_quality import detail, exposure_fault, grain, layout, middle
from fusion.frontends.vision import aligned, grey, without_padding
from fusion.registry import empty_buffer
from fusion.workers import in_threads

HEIGHT, WIDTH = 112, 92
#: Where the landmarks go, as shares of the width and height: from hairline to chin and ear to ear.
PLACES = ((0.31, 0.44), (0.69, 0.44), (0.5, 0.605), (0.335, 0.76), (0.665, 0.76))
FIVE_POINT_SIDE = 112
#: Where ArcFace and SFace have the landmarks, with the first pixel's centre at 0.
FIVE_POINTS = (
    38.2946 + 51.6963j, 73.5318 + 51.5014j, 56.0252 + 71.7366j, 41.5493 + 92.3655j,
    70.7299 + 92.2041j,
)  # fmt: skip
LEVEL, DEVIATION = 0.5, 0.15  # Of the face's grey levels: room for three deviations each way.
LOOKED_AT = 100  # Training photographs.
MISSED = 0.01  # If the finder misses a greater share of a corpus of crops, their frames are kept.
FILLING = 0.5  # A face of at least this share of the photograph's width was cropped already.
LOOSE = 0.75  # A face under this share of the training crops' faces' size is framed anew.
SURE_LIKENESS = 0.4  # The cosine to the training crops' layout that no background reached.
TYPICAL = 20  # With fewer training faces, their variety is unknown.
UNLIKE = 5  # Deviations under the training crops' mean likeness.
#: Beyond these, different people's faces begin to match by the fault that they share.
LEAST_DETAIL, MOST_GRAIN = 0.6, 0.45
BLURRED, NOISY = 0.6, 2  # Times the training faces' medians: the limits for a poor camera's corpus.
NO_FACE = Problem("no face was found")
SEVERAL_FACES = Problem("several faces of similar size were found")
LOG_PIXELS, LOG_SHARPNESS = "log_pixels", "log_sharpness"


class Face(NamedTuple):
    """A framed face (channels, height, width), and its width and landmarks in the photograph."""

    image: Tensor
    width: float
    photograph: Tensor
    landmarks: Tensor


class FaceFrontEnd(FrontEnd, name="face_front_end"):
    """From photographs (channels, height, width) from 0 to 1 to upright faces of one exposure.

    The face is found and aligned by its landmarks. But if the training photographs are crops in
    which the finder often fails, `fit` learns their look, and such crops keep their own frame.

    Attributes:
        crop_size_: The usual height and width of such crops, or None if every face is aligned.
        least_likeness_: The least cosine of a face's layout to the training faces' mean one.
        places_: Where such crops have their landmarks, in the form of `PLACES`.
        least_detail_, most_grain_: The limits of blur and noise.
    """

    measures = LOG_PIXELS, LOG_SHARPNESS
    prefers_host = True

    crop_size_: list[int] | None = None
    least_likeness_: float = 0.0
    places_: Sequence[Sequence[float]] = PLACES
    least_detail_: float = LEAST_DETAIL
    most_grain_: float = MOST_GRAIN

    def __init__(self) -> None:
        super().__init__()
        self.mean_layout = empty_buffer()

    @torch.no_grad()
    def fit(self, samples: Sequence[Tensor]) -> Self:
        count = min(len(samples), LOOKED_AT)
        chosen = [i * len(samples) // count for i in range(count)]
        with in_threads(lambda index: _largest_face(samples[index]), chosen) as results:
            found = list(results)
        faces = [face for face, _ in filter(None, found)]
        places = [place for _, place in filter(None, found)]
        missed = [position for position, one in enumerate(found) if one is None]
        usual = torch.stack(places).median(0).values if places else None
        self.crop_size_ = None
        if missed and (usual is None or face_width(torch.view_as_complex(usual)) >= FILLING):
            self.places_ = PLACES if usual is None else usual.tolist()
            crops = [samples[index] for index in chosen]
            self._fit_crops(crops, missed)
            faces = crops if self.crop_size_ else faces
        if len(faces) >= TYPICAL and not self.crop_size_:
            self._fit_layout(faces)
        if faces:
            self.least_detail_ = min(LEAST_DETAIL, BLURRED * median(map(detail, faces)))
            self.most_grain_ = max(MOST_GRAIN, NOISY * median(map(grain, faces)))
        return self

    def _fit_crops(self, crops: list[Tensor], missed: list[int]) -> None:
        """Keep crops' frames if that saves enough of the missed ones, which may be no faces."""
        likeness = self._fit_layout(crops)
        saved = [i for i in missed if likeness[i] >= SURE_LIKENESS or fills_frame(crops[i])]
        if len(saved) > MISSED * len(crops):
            self.crop_size_ = list(mode(crop.shape[1:] for crop in crops))
        else:
            self.mean_layout = self.mean_layout[:0]

    def _fit_layout(self, faces: list[Tensor]) -> Tensor:
        """Returns each one's likeness to the others alone, since it is part of their mean."""
        layouts = torch.stack([layout(face) for face in faces])
        likeness = cosine_similarity(layouts, layouts.sum(0) - layouts)
        deviation, mean = torch.std_mean(likeness, correction=0)
        self.mean_layout = normalize(layouts.mean(0), dim=0)
        self.least_likeness_ = min(SURE_LIKENESS, float(mean - UNLIKE * deviation))
        return likeness

    @torch.no_grad()
    def forward(self, samples: Sequence[Tensor]) -> list[Face | Problem]:
        return [self._cleaned(image) for image in samples]

    def measure(self, sample: Face) -> Measures:
        return {LOG_PIXELS: math.log(sample.width), LOG_SHARPNESS: math.log(detail(sample.image))}

    def batch(self, samples: Sequence[Face], wants: Wants) -> list[Tensor]:
        images = (_five_point(face) if wants.five_point else face.image for face in samples)
        return [as_wanted(image, wants) for image in images]

    def _cleaned(self, image: Tensor) -> Face | Problem:
        found = self._crop(image, self.crop_size_) if self.crop_size_ else _aligned_face(image)
        if isinstance(found, Problem):
            return found
        face = found.image
        if len(self.mean_layout) and self._likeness(face) < self.least_likeness_:
            return Problem("the face is too unlike the training faces")
        if fault := exposure_fault(face):
            return Problem(f"the face is {fault}")
        if detail(face) < self.least_detail_:
            return Problem("the face is too blurred or too small")
        if grain(face) > self.most_grain_:
            return Problem("the face is too noisy")
        deviation, mean = torch.std_mean(middle(face), correction=0)
        return found._replace(image=((face - mean) * (DEVIATION / deviation) + LEVEL).clamp(0, 1))

    def _likeness(self, face: Tensor) -> Tensor:
        return layout(face) @ self.mean_layout.to(face.device)

    def _crop(self, image: Tensor, size: list[int]) -> Face | Problem:
        """The image framed as the training crops were, if it shows what they did."""
        if list(image.shape[1:]) != size:
            image = without_padding(image)
        usual = _points(image, self.places_, *image.shape[1:])
        as_it_is = Face(image, face_width(usual), image, usual)
        if self._likeness(image) >= SURE_LIKENESS:
            return as_it_is
        faces = find_faces(image)
        if len(faces) > 1:
            return SEVERAL_FACES
        if faces and (width := face_width(faces[0])) < LOOSE * as_it_is.width:
            return Face(_framed(image, faces[0], self.places_, *size), width, image, faces[0])
        return as_it_is if faces or fills_frame(image) else NO_FACE


def as_wanted(image: Tensor, wants: Wants) -> Tensor:
    return image.expand(3, -1, -1) if wants.colour else grey(image)


def _largest_face(image: Tensor) -> tuple[Tensor, Tensor] | None:
    """The face framed, and where its landmarks were, in the form of `PLACES`."""
    image = without_padding(image)
    if not (faces := find_faces(image)):
        return None
    places = torch.view_as_real(faces[0]) / _extent(image, *image.shape[1:])
    return _framed(image, faces[0], PLACES, HEIGHT, WIDTH), places


def _aligned_face(image: Tensor) -> Face | Problem:
    image = without_padding(image)
    faces = find_faces(image)
    if len(faces) != 1:
        return SEVERAL_FACES if faces else NO_FACE
    framed = _framed(image, faces[0], PLACES, HEIGHT, WIDTH)
    return Face(framed, face_width(faces[0]), image, faces[0])


def _five_point(face: Face) -> Tensor:
    places = face.landmarks.new_tensor(FIVE_POINTS) + (0.5 + 0.5j)  # Our 0 is the pixel's corner.
    return aligned(face.photograph, face.landmarks, places, FIVE_POINT_SIDE, FIVE_POINT_SIDE)


def _framed(
    image: Tensor, landmarks: Tensor, places: Sequence[Sequence[float]], height: int, width: int
) -> Tensor:
    return aligned(image, landmarks, _points(image, places, height, width), height, width)


def _points(like: Tensor, places: Sequence[Sequence[float]], height: int, width: int) -> Tensor:
    return torch.view_as_complex(like.new_tensor(places) * _extent(like, height, width))


def _extent(like: Tensor, height: int, width: int) -> Tensor:
    return like.new_tensor([width, height])
