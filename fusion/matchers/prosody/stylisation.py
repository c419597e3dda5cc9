"""Piecewise-linear stylisation of many pitch contours at once."""

import torch
from torch import Tensor

from fusion.tensors import group_reduce

TOLERANCE = 0.06  # Of F0: about a semitone.
MAX_SPLITS = 6
MIN_FRAMES = 3


def stylise(f0: Tensor, starts: Tensor) -> tuple[Tensor, Tensor]:
    """Cut contours into straight pieces. Returns where pieces start, and their slopes per frame.

    `starts` marks the first frame of each contour. A piece is cut at the frame farthest from the
    chord between its ends, for as long as that is beyond the tolerance. Each piece then gets its
    least-squares line; one of a single frame has a slope of NaN.
    """
    frame = torch.arange(len(f0), device=f0.device)
    for _ in range(MAX_SPLITS):
        piece = starts.cumsum(0) - 1
        first = group_reduce(frame, piece, len(f0), "amin")[piece]
        last = group_reduce(frame, piece, len(f0), "amax")[piece]
        progress = (frame - first).to(f0) / (last - first).clamp(min=1)
        chord = torch.lerp(f0[first], f0[last], progress)
        room = (frame - first >= MIN_FRAMES) & (last - frame >= MIN_FRAMES - 1)
        error = (f0 - chord).abs() / f0 * room
        worst = group_reduce(error, piece, len(f0), "amax")[piece]
        starts = starts | ((error == worst) & (error > TOLERANCE))
    piece, count = starts.cumsum(0) - 1, int(starts.sum())
    time = frame - group_reduce(frame.to(f0), piece, count, "mean")[piece]
    return starts, group_reduce(time * f0, piece, count) / group_reduce(time**2, piece, count)
