import hashlib
import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath

import numpy as np
import torch
from torch import Tensor

from fusion.errors import blaming
from fusion.frontends.base import FACE, VOICE
from fusion.frontends.speech import Recording
from fusion.io.cache import file_version
from fusion.io.checkpoints import digest
from fusion.io.media import audio, embeddings, images

ENROL, PROBE = "enrol", "probe"
PIECES, PIECE_BYTES = 16, 4096


@dataclass(frozen=True)
class Sample:
    """A recording, a photograph, or an embedding of any other modality.

    `name` is the path as the corpus lists it, `key` picks an array of an archive, and `seconds`
    crops a recording.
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
        parts = PurePosixPath(self.name).parts
        tails = ["/".join(parts[i:]) for i in range(len(parts))]
        bare = [tail.removesuffix(PurePosixPath(tail).suffix) for tail in tails]
        return list(dict.fromkeys([*tails, *bare[:-1], f"{self.subject}/{self.stem}", self.stem]))

    @cached_property
    def version(self) -> str:
        """Stands for all that `read` returns."""
        words = None if self.words is None else torch.from_numpy(self.words)
        return digest(file_version(self.path), self.channel, self.key, self.seconds, words)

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
        return digest(size, content.hexdigest(), self.channel)

    def checked_size(self) -> int:
        """About how many values `read` gives. It refuses what a header shows to be wrong."""
        if self.modality == VOICE:
            return audio.check_audio(self.path, self.channel)
        if self.modality == FACE:
            return images.check_image(self.path)
        return len(embeddings.read_embedding(self.path, self.key))

    def read(self, device: torch.device) -> Recording | Tensor:
        """The sample as it was recorded, for the front end of its modality."""
        if self.modality == FACE:
            return torch.from_numpy(images.read_image(self.path)).to(device)
        if self.modality != VOICE:
            return torch.from_numpy(embeddings.read_embedding(self.path, self.key)).to(device)
        waveform, rate = audio.read_audio(self.path, self.channel)
        words = None if self.words is None else torch.from_numpy(self.words)
        return Recording(torch.from_numpy(waveform).to(device), rate, words, self.seconds)


def kind_of(path: Path) -> str | None:
    """VOICE, FACE or "embedding" by the file's suffix, or None for any other file."""
    kinds = {VOICE: audio.SUFFIXES, FACE: images.SUFFIXES, "embedding": embeddings.SUFFIXES}
    return next((kind for kind, known in kinds.items() if path.suffix.lower() in known), None)
