"""The three networks of MTCNN (Zhang, Zhang, Li and Qiao, 2016), with its published weights."""

from functools import cache
from importlib.metadata import PackageNotFoundError, distribution

import torch
from torch import Tensor
from torch.nn.functional import conv2d, max_pool2d, prelu

from fusion.errors import InputError

#: For each network, the side of the max pooling after each hidden layer, or 0 for none.
POOLING = {"pnet": (2, 0, 0), "rnet": (3, 3, 0, 0), "onet": (3, 3, 2, 0, 0)}
DENSE_INPUT_SIDE = 3


def run(network: str, images: Tensor) -> list[Tensor]:
    """Maps (n, values, rows, columns) for RGB images (n, 3, height, width) of about -1 to 1.

    They are the shifts of the box's sides, for `onet` the landmarks, and the log-odds of a face.
    """
    weights, x = iter(_weights(network, images.device)), images
    x = x.contiguous(memory_format=torch.channels_last)  # Pooling is many times faster so.
    for side in POOLING[network]:
        x = prelu(conv2d(x, next(weights), next(weights)), next(weights))
        x = max_pool2d(x, side, 2, ceil_mode=True) if side else x
    *maps, classes = (conv2d(x, kernel, next(weights)) for kernel in weights)
    return [*maps, classes[:, 1] - classes[:, 0]]


@cache
def _weights(network: str, device: torch.device) -> list[Tensor]:
    """Read from the files of the `mtcnn` package, since importing it would need TensorFlow."""
    import joblib

    try:
        path = distribution("mtcnn").locate_file(f"mtcnn/assets/weights/{network}.lz4")
        arrays = joblib.load(str(path))
    except (PackageNotFoundError, OSError):
        raise InputError("the face finder's weights are missing; run `pip install mtcnn`") from None
    return [_from_keras(torch.tensor(array, device=device)) for array in arrays]


def _from_keras(weight: Tensor) -> Tensor:
    """A bias or PReLU's slopes as a vector, and any other layer as a convolution's kernel."""
    if weight.dim() in (1, 3):
        return weight.flatten()
    if weight.dim() == 2:
        # The hidden dense layers read a map column by column; the outputs read a vector.
        side = 1 if len(weight) % DENSE_INPUT_SIDE**2 else DENSE_INPUT_SIDE
        weight = weight.view(side, side, -1, weight.shape[1]).transpose(0, 1)
    return weight.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
