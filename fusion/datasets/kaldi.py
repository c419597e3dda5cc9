"""Kaldi's data folders: utt2spk, with wav.scp and segments, or with vectors in scp or ark files."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from fusion.datasets.partition import grouped
from fusion.datasets.sample import Sample, embedding_name
from fusion.datasets.trees import person_in
from fusion.errors import InputError, blaming
from fusion.frontends.base import VOICE
from fusion.io.media.embeddings import OFFSET, archive_keys

#: Kaldi keeps frames' features and speakers' means in the same kinds of file.
NO_UTTERANCE_VECTORS = re.compile(r"wav|(raw_)?(feats|mfcc|fbank|plp|cmvn|vad|spk)([_.].*)?")
JOBS = re.compile(r"split\d+\w*|log")


def kaldi_files(root: Path, files: list[Path]) -> list[Path]:
    """Without the copies that Kaldi makes for its parallel jobs."""
    own = (f for f in files if f.name in ("utt2spk", "segments") or f.suffix in (".scp", ".ark"))
    return [f for f in own if not any(map(JOBS.fullmatch, f.relative_to(root).parts[:-1]))]


def read_kaldi(root: Path, files: list[Path]) -> list[Sample]:
    files = kaldi_files(root, files)
    speakers = {u: s for f in files if f.name == "utt2spk" for _, u, s in _entries(f)}
    recordings = {s.name: s for f in files if f.name == "wav.scp" for s in _recordings(f)}
    samples = list(recordings.values())
    tables = [f for f in files if f.suffix and not NO_UTTERANCE_VECTORS.fullmatch(f.stem)]
    for name, theirs in grouped(tables, lambda path: path.name.split(".")[0].lower()).items():
        lists = [path for path in theirs if path.suffix == ".scp"]
        found = {
            s.name: s for path in lists or theirs for s in _vectors(path, embedding_name(name))
        }
        samples += found.values()
    sessions = {name: sample.session for name, sample in recordings.items()}

    def placed(sample: Sample) -> Sample:
        subject, session = person_in(sample.name)
        session = sessions.get(sample.name) or session
        return replace(sample, subject=speakers.get(sample.name, subject), session=session)

    return [placed(sample) for sample in samples]


def _entries(path: Path) -> Iterator[tuple[int, str, str]]:
    """Each line's number, its key, and the rest."""
    with blaming(path):
        for number, line in enumerate(path.read_text("utf-8-sig").splitlines(), 1):
            if len(cells := line.split(maxsplit=1)) == 1:
                raise InputError(f"line {number} has nothing after its key")
            if cells:
                yield number, cells[0], cells[1].strip()


def _located(scp: Path, name: str) -> Path:
    """Kaldi's paths start from the folder that it ran in, which lies above its data."""
    if name.endswith("|") or name.startswith("|"):
        raise InputError("it is a command, which we never run; give the path of a file instead")
    places = [*(base / name for base in scp.absolute().parents), Path(name)]
    for path in (*places, scp.parent / Path(name).name):
        if path.is_file():
            return path
    raise InputError(f"the file {name} does not exist")


def _recordings(scp: Path) -> list[Sample]:
    whole = {}
    for number, name, target in _entries(scp):
        with blaming(f"{scp}: line {number}"):
            whole[name] = Sample(_located(scp, target), VOICE, name=name)
    if not (segments := scp.with_name("segments")).is_file():
        return list(whole.values())
    cut = []
    for number, name, rest in _entries(segments):
        try:
            cut.append(_segment(name, rest, whole))
        except (KeyError, ValueError):
            cause = "is not 'utterance recording start end', for a recording of wav.scp"
            raise InputError(f"{segments}: line {number} {cause}") from None
    return cut


def _segment(name: str, cells: str, recordings: dict[str, Sample]) -> Sample:
    """An end of -1 is that of the recording."""
    recording, start, end = cells.split()
    span = float(start), math.inf if float(end) == -1 else float(end)
    if not 0 <= span[0] < span[1]:
        raise ValueError(span)
    return replace(recordings[recording], name=name, session=recording, span=span)


def _vectors(path: Path, modality: str) -> Iterator[Sample]:
    if path.suffix == ".ark":
        yield from (Sample(path, modality, name=key, key=key) for key in archive_keys(path))
        return
    locate = cache(partial(_located, path))
    for number, name, target in _entries(path):
        ark, _, offset = target.rpartition(":")
        try:
            file = locate(ark if offset.isdigit() else target)
        except InputError as error:
            raise InputError(f"{path}: line {number}: {error}") from None
        yield Sample(file, modality, name=name, key=OFFSET + offset if offset.isdigit() else "")
