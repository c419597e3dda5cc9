"""Samples in folders that are named after people, with none for the modality: VoxCeleb or LFW."""

import re
import unicodedata
from pathlib import Path

from fusion.datasets.sample import EMBEDDING, VIDEO, Sample, kind_of
from fusion.io.media import video

#: As a path has it, or with hyphens, as Kaldi has.
VOXCELEB = re.compile(r"(?:^|/)(id\d+)[/-](?:(.+)[/-])?[^/-]+$")


def person_in(name: str) -> tuple[str, str]:
    """The subject and the session that a sample's name gives, or empty ones."""
    if found := VOXCELEB.search(name):
        return found[1], found[2] or ""
    subject, *sessions = name.split("/")[:-1] or [""]
    return subject, "/".join(sessions)


def scan_tree(root: Path, files: list[Path]) -> list[Sample]:
    """`<subject>/[<session>/]<file>`, below any folders that all the files are in."""
    kinds = {path: _kind(path) for path in files if path.suffix.lower() != ".npz"}
    names = {p: p.relative_to(root).parts for p, kind in kinds.items() if kind}
    shared = 0
    while len({parts[shared] for parts in names.values()}) == 1 and all(
        len(parts) > shared + 1 for parts in names.values()
    ):
        shared += 1
    samples = []
    for path, parts in names.items():
        name = unicodedata.normalize("NFC", "/".join(parts))
        subject, session = person_in(name if VOXCELEB.search(name) else name.split("/", shared)[-1])
        samples.append(Sample(path, kinds[path] or EMBEDDING, subject, name, session=session))
    return samples


def _kind(path: Path) -> str | None:
    return VIDEO if path.suffix.lower() in video.SUFFIXES else kind_of(path)
