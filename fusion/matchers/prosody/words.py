"""Which frames make up each word: from word times where known, or else from the voicing."""

import torch
from torch import Tensor
from torch.nn.functional import max_pool1d, pad

from fusion.matchers.pitch import HOP, SAMPLE_RATE
from fusion.matchers.speech import Speech

# Voiced stretches this close together, in frames, are taken for one word.
BRIDGED_GAP = 8


def run_starts(keys: Tensor) -> Tensor:
    """Whether each entry begins a run of equal keys."""
    return pad(keys.diff() != 0, (1, 0), value=True)


def word_frames(speech: Speech) -> tuple[Tensor, Tensor]:
    """The frames that lie in words, ascending, and the word of each, numbered from 0."""
    voiced = (speech.pitch > 0).float()[None]
    reach = BRIDGED_GAP // 2
    widened = max_pool1d(pad(voiced, (2 * reach, 2 * reach)), 2 * reach + 1, 1)
    bridged = (max_pool1d(1 - widened, 2 * reach + 1, 1)[0] == 0) & speech.inside
    word = torch.where(bridged, run_starts(bridged).cumsum(0), 0)

    timed = {i: times for i, times in enumerate(speech.words) if times is not None and len(times)}
    if timed:
        spans = torch.cat([
            (times * (SAMPLE_RATE / HOP)).round().long().clamp(0, speech.lengths[i])
            + speech.starts[i]
            for i, times in timed.items()
        ]).to(word.device)  # fmt: skip
        spans = spans[spans[:, 1] > spans[:, 0]]
        spans = pad(spans[spans[:, 0].argsort(stable=True)], (0, 0, 1, 0))
        frame = torch.arange(len(word), device=word.device)
        latest = torch.searchsorted(spans[:, 0].contiguous(), frame, right=True) - 1
        has_times = torch.isin(speech.owner, speech.owner.new_tensor(list(timed)))
        word = torch.where(has_times, torch.where(frame < spans[latest, 1], -latest, 0), word)
    frames = ((word != 0) & speech.spoken).nonzero()[:, 0]
    return frames, run_starts(word[frames])[: len(frames)].cumsum(0) - 1
