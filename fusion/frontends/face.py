from collections.abc import Sequence

import torch
from torch import Tensor

from fusion.frontends.base import FrontEnd, Wants

LUMA = (0.299, 0.587, 0.114)  # ITU-R BT.601, as in JPEG.


class FaceFrontEnd(FrontEnd, name="face_front_end"):
    """Photographs (channels, height, width) from 0 to 1, as grey (height, width) or as RGB."""

    def batch(self, samples: Sequence[Tensor], wants: Wants) -> list[Tensor]:
        return [as_wanted(image, wants) for image in samples]


def as_wanted(image: Tensor, wants: Wants) -> Tensor:
    return image.expand(3, -1, -1) if wants.colour else grey(image)


def grey(image: Tensor) -> Tensor:
    return image[0] if len(image) == 1 else torch.tensordot(image.new_tensor(LUMA), image, 1)
