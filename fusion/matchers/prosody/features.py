"""The nine word-level prosodic features."""

import torch
from torch import Tensor

from fusion.matchers.prosody.stylisation import stylise
from fusion.matchers.prosody.words import run_starts
from fusion.tensors import group_reduce

FEATURES = (
    "log_frames",
    "voiced_length",
    "unvoiced_length",
    "log_mean_f0",
    "log_max_f0",
    "log_min_f0",
    "log_range_f0",
    "pseudo_slope",
    "stylised_slope",
)


def word_features(f0: Tensor, word: Tensor) -> tuple[Tensor, Tensor]:
    """Features (words, 9) from the pitch and word number of consecutive frames.

    Also returns which words have voiced frames; the rows of the others mean nothing.
    """
    f0, count, voiced = f0.double(), int(word[-1]) + 1, f0 > 0
    starts = run_starts(2 * word + voiced)
    tallies = torch.stack([voiced, ~voiced, starts & voiced, starts & ~voiced], 1)
    frames, segments = group_reduce(tallies.double(), word, count).chunk(2, 1)
    length = frames.sum(1)

    f0, word, starts = f0[voiced], word[voiced], starts[voiced]
    mean, high, low = (group_reduce(f0, word, count, how) for how in ("mean", "amax", "amin"))
    is_first = run_starts(word)[: len(word)]
    change = group_reduce(f0 * (is_first.roll(-1).double() - is_first.double()), word, count)
    pieces, slopes = stylise(f0, starts)
    sloped = slopes.isfinite()
    features = [
        length.log(),
        *(frames / segments.clamp(min=1)).T,
        mean.log(),
        high.log(),
        low.log(),
        (high - low).clamp(min=1).log(),
        change / length,
        group_reduce(slopes[sloped], word[pieces][sloped], count, "mean"),
    ]
    return torch.stack(features, 1).float(), frames[:, 0] > 0


def relative_to_pitch(words: Tensor) -> Tensor:
    """Features (words, 9) with the range and slopes over the mean F0, and the lengths as logs."""
    frames, lengths, levels, spread, slopes = words.split([1, 2, 3, 1, 2], 1)
    log_mean = levels[:, :1]
    spread, slopes = spread - log_mean, slopes / log_mean.exp()
    return torch.cat([frames, lengths.log1p(), levels, spread, slopes], 1)
