import hashlib
import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fusion.errors import InputError, blaming
from fusion.frontends.base import FACE, VOICE
from fusion.frontends.recordings import Recording
from fusion.frontends.takes import Takes
from fusion.io.cache import file_version
from fusion.io.checkpoints import digest
from fusion.io.media import audio, embeddings, images, video

ENROL, PROBE = "enrol", "probe"
VIDEO, EMBEDDING = "video", "embedding"
PIECES, PIECE_BYTES = 16, 4096
#: A video gives the best face among a few frames of each of its parts, and its first sound.
VIDEO_PARTS, FRAMES_PER_PART, SOUNDTRACK_SECONDS = 3, 3, 300
KNOWN_SUFFIXES = {*audio.SUFFIXES, *images.SUFFIXES, *video.SUFFIXES, *embeddings.SUFFIXES}
SUFFIX = re.compile(rf"(?i)\.({'|'.join(suffix[1:] for suffix in sorted(KNOWN_SUFFIXES))})$")


@dataclass(frozen=True)
class Sample:
    """A recording, a photograph, or an embedding of any other modality.

    `name` is the path as the corpus lists it, `key` picks an array of an archive, and `seconds`
    crops a recording. `span` is a segment's start and end in seconds. `part` is None unless the
    file is a video. `side` has its manifest's further columns.
    """

    path: Path
    modality: str
    subject: str = ""
    name: str = ""
    split: str = ""
    role: str = ""
    session: str = ""
    channel: int | None = None
    key: str = ""
    seconds: float | None = None
    words: np.ndarray | None = field(default=None, compare=False, repr=False)
    span: tuple[float, float] | None = None
    part: int | None = None
    side: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)

    def __hash__(self) -> int:
        return hash((self.name, self.modality, self.key, self.seconds))  # A path's is far slower.

    @property
    def source(self) -> tuple:
        """Where its content lies."""
        return self.path, self.channel, self.key, self.span

    @cached_property
    def stem(self) -> str:
        """What the samples of one occasion have in common, whatever their modalities."""
        return PurePosixPath(self.name).stem

    @property
    def label(self) -> str:
        return self.name if self.channel is None else f"{self.name}:{self.channel + 1}"

    @cached_property
    def aliases(self) -> list[str]:
        """What a transcript, a trial list or an archive may call it, longest first."""
        path = PurePosixPath(self.name)
        tails = ["/".join(path.parts[start:]) for start in range(len(path.parts))]
        bare = [tail.removesuffix(path.suffix) for tail in tails[:-1]]
        return list(dict.fromkeys([*tails, *bare, f"{self.subject}/{self.stem}", self.stem]))

    @cached_property
    def version(self) -> str:
        """Stands for all that `read` returns."""
        words = None if self.words is None else torch.from_numpy(self.words)
        portion = self.channel, self.key, self.seconds, self.span, self.part
        return digest(file_version(self.path), self.modality, portion, words)

    @cached_property
    def fingerprint(self) -> str:
        """Stands for the content, under any name: its size and pieces from all over it."""
        if self.key:
            return digest(torch.from_numpy(embeddings.read_embedding(self.path, self.key)))
        with blaming(self.path), self.path.open("rb") as file:
            size, content = file.seek(0, os.SEEK_END), hashlib.sha256()
            for start in range(0, size, max(PIECE_BYTES, size // PIECES)):
                file.seek(start)
                content.update(file.read(PIECE_BYTES))
        return digest(size, content.hexdigest(), self.channel, *(self.span or ()))

    def checked_size(self) -> int:
        """About how many values `read` gives. It refuses what a header shows to be wrong."""
        if self.modality == FACE and self.part is not None:
            return FRAMES_PER_PART * video.check_video(self.path)
        if self.modality == FACE:
            return images.check_image(self.path)
        if self.modality != VOICE:
            return len(embeddings.read_embedding(self.path, self.key))
        start, end = self.span or (0, math.inf)
        return audio.check_audio(self.path, self.channel, min(end - start, self._most_seconds))

    def read(self, device: torch.device) -> Recording | Tensor | Takes:
        """The sample as it was recorded, for the front end of its modality."""
        if self.modality == FACE and self.part is not None:
            frames = self.part * FRAMES_PER_PART + np.arange(FRAMES_PER_PART) + 0.5
            found = video.read_frames(self.path, frames / (VIDEO_PARTS * FRAMES_PER_PART))
            return Takes([torch.from_numpy(frame).to(device) for frame in found])
        if self.modality == FACE:
            return torch.from_numpy(images.read_image(self.path)).to(device)
        if self.modality != VOICE:
            return torch.from_numpy(embeddings.read_embedding(self.path, self.key)).to(device)
        waveform, rate = self._sound()
        words = None if self.words is None else torch.from_numpy(self.words)
        return Recording(torch.from_numpy(waveform).to(device), rate, words, self.seconds)

    @property
    def _most_seconds(self) -> float:
        return math.inf if self.part is None else SOUNDTRACK_SECONDS

    def _sound(self) -> tuple[np.ndarray, int]:
        if self.span is None:
            return audio.read_audio(self.path, self.channel, self._most_seconds)
        waveform, rate = _whole_recording(self.path, self.channel, *file_version(self.path))
        start, end = (int(min(rate * time, waveform.shape[1])) for time in self.span)
        if start == end:
            raise InputError(f"{self.path}: it ends before its segment {self.name} begins")
        return waveform[:, start:end].copy(), rate


@lru_cache(maxsize=2)
def _whole_recording(path: Path, channel: int | None, *version: object) -> tuple[np.ndarray, int]:
    """Kept, since a recording's segments are read one after another."""
    return audio.read_audio(path, channel)


def versions(samples: Sequence[Sample]) -> list[Any]:
    """Stands for them all, with one look at each archive however many vectors it has."""
    files = [file_version(path) for path in dict.fromkeys(s.path for s in samples if s.key)]
    return [files, [sample.key or sample.version for sample in samples]]


def embedding_name(modality: str) -> str:
    return f"{modality}_embedding" if modality in (VOICE, FACE, VIDEO) else modality


def kind_of(path: Path) -> str | None:
    """VOICE, FACE or EMBEDDING by the file's suffix, or None for any other file."""
    kinds = {VOICE: audio.SUFFIXES, FACE: images.SUFFIXES, EMBEDDING: embeddings.SUFFIXES}
    return next((kind for kind, known in kinds.items() if path.suffix.lower() in known), None)
