"""Which frames make up each word: by word times, or by the voicing."""

import torch
from torch import Tensor
from torch.nn.functional import max_pool1d, pad

from fusion.frontends.levels import FRAME_RATE
from fusion.frontends.recordings import Speech

# Voiced stretches this close together, in frames, are taken for one word.
BRIDGED_GAP = 8


def run_starts(keys: Tensor) -> Tensor:
    """Whether each entry begins a run of equal keys."""
    return pad(keys.diff() != 0, (1, 0), value=True)


def signal_words(speech: Speech) -> Tensor:
    """For each frame, a number that is the same within a word, and 0 outside words."""
    voiced, reach = (speech.pitch > 0).float()[None], BRIDGED_GAP // 2
    widened = max_pool1d(pad(voiced, (2 * reach, 2 * reach)), 2 * reach + 1, 1)
    bridged = (max_pool1d(1 - widened, 2 * reach + 1, 1)[0] == 0) & speech.spoken
    return run_starts(bridged).cumsum(0) * bridged


def timed_words(speech: Speech) -> Tensor:
    """The same from word times. A recording without them has no words."""
    spans = [
        (times * FRAME_RATE).round().long().clamp(0, length) + start
        for times, length, start in zip(speech.words, speech.lengths, speech.starts, strict=True)
        if times is not None
    ]
    if not spans:
        return torch.zeros_like(speech.owner)
    table = torch.cat(spans).to(speech.owner.device)
    table = table[table[:, 1] > table[:, 0]]
    table = pad(table[table[:, 0].argsort(stable=True)], (0, 0, 1, 0))
    frame = torch.arange(len(speech.owner), device=table.device)
    latest = torch.searchsorted(table[:, 0].contiguous(), frame, right=True) - 1
    return latest * ((frame < table[latest, 1]) & speech.spoken)
