"""A chimeric corpus built from the official LibriSpeech and ORL archives."""

import io
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import soundfile

from fusion.datasets.partition import grouped
from fusion.datasets.sample import ENROL, PROBE
from fusion.errors import InputError, blaming
from fusion.splits import BACKGROUND, DEV, EVAL

MIN_SECONDS = 11
VOICE_ENROLMENTS, VOICE_PROBES, FACE_ENROLMENTS = 8, 10, 4


def write_librispeech_orl(
    downloads: Path, voices: Mapping[str, str | None], faces: Mapping[str, str | None], root: Path
) -> None:
    """`voices` and `faces` map each archive's URL to its SHA-256, where one is published."""
    speech = [_fetch(url, checksum, downloads) for url, checksum in voices.items()]
    photographs = [_fetch(url, checksum, downloads) for url, checksum in faces.items()]
    rows = [*_voices(root, speech), *_faces(root, photographs)]
    lines = ["path,subject,modality,split,role,session", *map(",".join, rows)]
    (root / "samples.csv").write_text("\n".join(lines) + "\n")


def _fetch(url: str, checksum: str | None, downloads: Path) -> Path:
    import pooch

    pooch.get_logger().setLevel("WARNING")
    with blaming(url, ValueError):
        name = url.rsplit("/", 1)[-1]
        return Path(pooch.retrieve(url, checksum, name, downloads, progressbar=True))


@contextmanager
def _discarded_if_bad(download: Path) -> Iterator[None]:
    """Where no checksum is published, an error page would be taken for the archive ever after."""
    try:
        with blaming(download):
            yield
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        download.unlink()
        raise InputError(
            f"{download}: the download is damaged ({error}), and was deleted; run again"
        ) from None


def _voices(root: Path, archives: list[Path]) -> Iterator[tuple[str, ...]]:
    """Speakers of one chapter are background first; others enrol and probe in different ones."""
    utterances: dict[tuple[str, ...], bytes] = {}
    for path in archives:
        with _discarded_if_bad(path), tarfile.open(path, "r|gz") as archive:
            for member in archive:
                found = re.search(r"(\d+)-(\d+)-(\d+)\.flac$", member.name)
                if found and (file := archive.extractfile(member)):
                    utterances[found.groups()] = file.read()
    speakers = {
        speaker: sorted(grouped(keys, lambda key: key[1]).values(), key=len)
        for speaker, keys in grouped(sorted(utterances), lambda key: key[0]).items()
    }
    order = sorted(speakers, key=lambda speaker: (len(speakers[speaker]) > 1, int(speaker)))
    for rank, speaker in enumerate(order):
        split = BACKGROUND if rank < len(order) // 4 else (DEV, EVAL)[rank % 2]
        (root / "voice" / speaker).mkdir(parents=True)
        room = {ENROL: VOICE_ENROLMENTS, PROBE: VOICE_PROBES}
        room = {"": VOICE_PROBES} if split == BACKGROUND else room
        chapters = speakers[speaker][::-1]
        for place, chapter in enumerate(chapters):
            roles = list(room) if len(chapters) == 1 else [list(room)[min(place, len(room) - 1)]]
            recordings = _recordings([utterances[key] for key in chapter])
            for number, (samples, rate) in enumerate(recordings):
                role = next((role for role in roles if room[role]), None)
                if role is None:
                    break
                room[role] -= 1
                name = f"voice/{speaker}/{speaker}-{chapter[0][1]}-{number + 1:02}.flac"
                soundfile.write(root / name, samples, rate)
                yield name, speaker, "voice", split, role, chapter[0][1]


def _recordings(utterances: list[bytes]) -> Iterator[tuple[np.ndarray, int]]:
    """Consecutive utterances, joined until they are long enough."""
    pieces = []
    for data in utterances:
        samples, rate = soundfile.read(io.BytesIO(data), dtype="int16")
        pieces.append(samples)
        if sum(map(len, pieces)) >= MIN_SECONDS * rate:
            yield np.concatenate(pieces), rate
            pieces = []


def _faces(root: Path, archives: list[Path]) -> Iterator[tuple[str, ...]]:
    for path in archives:
        with _discarded_if_bad(path), zipfile.ZipFile(path) as archive:
            for member in archive.namelist():
                if found := re.search(r"(?:^|/)s(\d+)/(\d+)\.pgm$", member):
                    subject, number = f"s{found[1]}", int(found[2])
                    name = f"face/{subject}/{number}.pgm"
                    (root / name).parent.mkdir(parents=True, exist_ok=True)
                    (root / name).write_bytes(archive.read(member))
                    role = ENROL if number <= FACE_ENROLMENTS else PROBE
                    yield name, subject, "face", (EVAL, DEV)[int(found[1]) % 2], role, ""
