"""Faces in a photograph, as five landmarks each: the eyes, the nose and the mouth's corners."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from fusion.frontends import mtcnn
from fusion.frontends.vision import aligned, evenly_lit, resized, similarity

CELL, STRIDE = 12, 2  # The proposal network's window and its step, in pixels.
REFINING_SIDE, OUTPUT_SIDE = 24, 48  # The other two networks' inputs.
PYRAMID_STEP = math.sqrt(2)
#: The least face that is looked for, as a share of the shorter side. The second search is ten
#: times the work, so it is made only when the first may have missed a face that matters.
SEARCHES = (1 / 7, 1 / 24)
LEAST_FACE = 20  # Pixels, MTCNN's own limit.
RIVAL = 0.5  # A face of less than this share of the largest one's width is a bystander's.
MARGIN = 0.15  # Of the shorter side, added all round, so that a tight crop's box fits.
CONTRAST = 0.45  # The deviation of levels that the networks are given, usual in their training.
PROPOSED, REFINED, FOUND = 0.0, 0.0, 3.0  # The least log-odds after each stage.
MAX_COMPARED, MAX_PROPOSALS, MAX_FACES = 512, 64, 8  # These bound the work amid clutter.
OVERLAP = 0.6  # Boxes with more intersection over union are of one face.
#: Where the output network expects the landmarks in its square input.
LANDMARKS = (0.27 + 0.33j, 0.73 + 0.33j, 0.5 + 0.56j, 0.31 + 0.78j, 0.69 + 0.78j)
MIRRORED = [1, 0, 2, 4, 3]
SETTLING_STEPS = 2
#: Pixels added to the (left, right, top, bottom) of a crop, since crops differ in tightness.
FRAMINGS = ((0, 0, 0, 0), (5, 5, 7, 3))
CROP_ODDS = 1.0  # One or two in a thousand patches of background reach this.


def find_faces(image: Tensor) -> list[Tensor]:
    """The landmarks (5,) of the largest face, and of any others that are not far smaller."""
    faces: list[Tensor] = []
    widths = {max(share * min(image.shape[1:]), LEAST_FACE) for share in SEARCHES}
    for least in sorted(widths, reverse=True):
        faces = _search(image, least) or faces
        if faces and RIVAL * face_width(faces[0]) >= least:
            break
    return [face for face in faces if face_width(face) >= RIVAL * face_width(faces[0])]


def face_width(landmarks: Tensor) -> float:
    return float(landmarks.std() / landmarks.new_tensor(LANDMARKS).std())


def fills_frame(crop: Tensor) -> bool:
    """Whether a face fills the image, even one that is half in shadow."""
    even = evenly_lit(crop, OUTPUT_SIDE)
    framed = [resized(pad(even, f, mode="replicate"), OUTPUT_SIDE, OUTPUT_SIDE) for f in FRAMINGS]
    views = _standardised(torch.stack(framed))
    odds = mtcnn.run("onet", torch.cat([views, views.flip(3)]).expand(-1, 3, -1, -1))[-1]
    return bool(odds.view(2, -1).mean(0).max() >= CROP_ODDS)


def _search(image: Tensor, least: float) -> list[Tensor]:
    """Faces of at least about this width, the largest first."""
    zoom = min(1, REFINING_SIDE / least)
    height, width = (max(1, round(side * zoom)) for side in image.shape[1:])
    margin = round(MARGIN * min(height, width))
    small = pad(_standardised(resized(image, height, width)), (margin,) * 4, mode="replicate")
    boxes = _proposals(small, CELL / (least * zoom))
    if len(boxes):
        boxes = _refined(small, boxes)
    faces: list[Tensor] = []
    for box in (boxes - margin) / zoom:
        corner, side = torch.complex(box[0], box[1]), box[2] - box[0]
        if not any(_is_within(corner + side * (0.5 + 0.5j), face) for face in faces):
            face, odds = _settled(image, corner + side * corner.new_tensor(LANDMARKS))
            if odds >= FOUND and not any(_is_within(face.mean(), other) for other in faces):
                faces.append(face)
    return sorted(faces, key=face_width, reverse=True)


def _is_within(point: Tensor, face: Tensor) -> bool:
    return bool((point - face.mean()).abs() < face_width(face) / 2)


def _proposals(image: Tensor, zoom: float) -> Tensor:
    """Squares (n, 4) that may hold a face, from a pyramid that starts at this zoom."""
    boxes, odds = [image.new_zeros(0, 4)], [image.new_zeros(0)]
    while min(size := [round(side * zoom) for side in image.shape[1:]]) >= CELL:
        shifts, level = mtcnn.run("pnet", resized(image, *size).expand(1, 3, -1, -1))
        rows, columns = (level[0] >= PROPOSED).nonzero().T
        corners = STRIDE * torch.stack([columns, rows], 1)
        cells = torch.cat([corners, corners + CELL], 1) / zoom
        boxes.append(_squared(cells, shifts[0, :, rows, columns].T))
        odds.append(level[0, rows, columns])
        zoom /= PYRAMID_STEP
    return _distinct(torch.cat(boxes), torch.cat(odds), MAX_PROPOSALS)


def _refined(image: Tensor, boxes: Tensor) -> Tensor:
    patches = torch.stack([_patch(image, *box) for box in boxes.round().int().tolist()])
    shifts, odds = mtcnn.run("rnet", _standardised(patches).expand(-1, 3, -1, -1))
    kept = odds.flatten() >= REFINED
    return _distinct(_squared(boxes, shifts.flatten(1))[kept], odds.flatten()[kept], MAX_FACES)


def _patch(image: Tensor, left: int, top: int, right: int, bottom: int) -> Tensor:
    rows = torch.arange(top, max(bottom, top + 1), device=image.device)
    columns = torch.arange(left, max(right, left + 1), device=image.device)
    patch = image.index_select(1, rows.clamp(0, image.shape[1] - 1))
    patch = patch.index_select(2, columns.clamp(0, image.shape[2] - 1))
    return resized(patch, REFINING_SIDE, REFINING_SIDE)


def _settled(image: Tensor, landmarks: Tensor) -> tuple[Tensor, float]:
    """Better landmarks, and the log-odds of a face.

    The network sees the face upright and centred by its last answer, and in a mirror as well, so
    that the result hardly depends on the first box, nor therefore on the photograph's framing.
    """
    places = OUTPUT_SIDE * landmarks.new_tensor(LANDMARKS)
    for _ in range(SETTLING_STEPS):
        view = _standardised(aligned(image, landmarks, places, OUTPUT_SIDE, OUTPUT_SIDE))
        views = torch.stack([view, view.flip(2)]).expand(-1, 3, -1, -1)
        _, points, odds = mtcnn.run("onet", views)
        seen, mirrored = torch.complex(*points.flatten(1).chunk(2, 1))
        factor, shift = similarity(places, landmarks)
        landmarks = factor * OUTPUT_SIDE * (seen + 1 - mirrored[MIRRORED].conj()) / 2 + shift
    return landmarks, float(odds.mean())


def _standardised(images: Tensor) -> Tensor:
    """So that exposure does not decide what is found, even for a face against the light."""
    deviation, mean = torch.std_mean(images, (-3, -2, -1), correction=0, keepdim=True)
    return (images - mean) * (CONTRAST / deviation.clamp(min=1e-4))


def _squared(boxes: Tensor, shifts: Tensor) -> Tensor:
    """Squares around boxes (n, 4) whose sides are moved by shares of their width."""
    first, last = (boxes + shifts * (boxes[:, 2:3] - boxes[:, :1])).chunk(2, 1)
    centre, reach = (first + last) / 2, (last - first).amax(1, keepdim=True) / 2
    return torch.cat([centre - reach, centre + reach], 1)


def _distinct(boxes: Tensor, odds: Tensor, limit: int) -> Tensor:
    """The likeliest boxes that overlap no likelier one.

    This is not torchvision's `nms`, whose import takes as long as a hundred photographs.
    """
    boxes = boxes[odds.argsort(descending=True, stable=True)[:MAX_COMPARED]]
    first, last = boxes.chunk(2, 1)
    shared = (last.minimum(last[:, None]) - first.maximum(first[:, None])).relu().prod(2)
    areas = (last - first).prod(1)
    overlapping = shared > OVERLAP * (areas + areas[:, None] - shared)
    return boxes[~overlapping.triu(1).any(0)][:limit]
