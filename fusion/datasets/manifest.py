"""The samples of a corpus, from `samples.csv` or from its folders."""

import os
import re
import unicodedata
from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import Path, PurePosixPath
from typing import Any

from fusion.datasets.sample import (
    EMBEDDING,
    ENROL,
    PROBE,
    SUFFIX,
    VIDEO,
    Sample,
    embedding_name,
    kind_of,
)
from fusion.errors import InputError, blaming
from fusion.frontends.base import FACE, VOICE
from fusion.io.dialect import plain_name
from fusion.io.media import video
from fusion.io.spreadsheets import SPREADSHEETS, as_text
from fusion.io.table import LINE, Table
from fusion.splits import BACKGROUND, DEV, EVAL

REQUIRED = ("path", "subject", "modality")
OPTIONAL = ("split", "role", "session", "channel", "key")
SPELLINGS = {
    "modality": {VOICE: "voices speech audio", FACE: "faces image photo", VIDEO: "videos"},
    "split": {BACKGROUND: "world ubm", DEV: "development", EVAL: "evaluation test"},
    "role": {ENROL: "enroll enrolment enrollment", PROBE: "test"},
}
#: Trials and their exports have columns of these names already.
RESERVED = ("claim", "probe", "model", "problem", "side", "score", "genuine")
WORDS = (".ctm", ".textgrid", ".text")


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


class Folder:
    """Finds files by names whose letter case or accents were typed on another system."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._listing = cache(lambda folder: {folded(p.name): p for p in folder.iterdir()})

    def find(self, name: str) -> Path | None:
        if (as_written := self.root / name).is_file():
            return as_written
        path = self.root
        for part in PurePosixPath(name).parts:
            if not (path / part).exists() and path.is_dir():
                part = self._listing(path).get(folded(part), path / part).name
            path = path / part
        return path if path.is_file() else None

    def table(self, stem: str) -> Path | None:
        found = (self.find(stem + suffix) for suffix in (".csv", ".tsv", *SPREADSHEETS))
        return next(filter(None, found), None)

    def walk(self) -> Iterator[Path]:
        """Every file but hidden ones, in a fixed order."""
        seen = set()
        for folder, children, files in os.walk(self.root, followlinks=True):
            seen.add(Path(folder).resolve())
            visible = sorted(name for name in children if not name.startswith((".", "__MACOSX")))
            children[:] = [name for name in visible if Path(folder, name).resolve() not in seen]
            yield from (Path(folder, name) for name in sorted(files) if not name.startswith("."))


def corpus_files(folder: Folder, files: list[Path]) -> list[Path]:
    """The files that reading it as a corpus may use, wherever its manifest says that they are."""
    manifest = folder.table("samples")
    listed = [sample.path for sample in read_manifest(folder, manifest)] if manifest else []
    tables = [table for table in (manifest, folder.table("trials")) if table]
    others = (p for p in files if SUFFIX.search(p.name) or p.suffix.lower() in WORDS)
    return [*tables, *listed, *others]


def channel_number(text: str) -> int | None:
    """Channels from 0, where the first is written A, 1 or left."""
    named = {"": None, "a": 0, "l": 0, "left": 0, "b": 1, "r": 1, "right": 1}
    if text.lower() in named:
        return named[text.lower()]
    if not re.fullmatch(r"[1-9]\d?(\.0)?", text):
        raise InputError(f"the channel '{text}' is not A, B or a number counted from 1")
    return int(float(text)) - 1


def _open_manifest(path: Path) -> tuple[Table, list[str]]:
    table = Table(path, lambda name: name in REQUIRED)
    return table, [plain_name(name) for name in table.header or []]


def _side_places(header: list[str]) -> dict[str, str]:
    """The columns that describe a sample, under the names that its trials will have for them."""
    places: dict[str, str] = {}
    for place, name in enumerate(header):
        if name and name not in (*REQUIRED, "split", "role", "key"):
            name = f"{name}_given" if name in RESERVED else re.sub(r"[.^*]", "_", name)
            places.setdefault(name, str(place))
    return places


def manifest_columns(folder: Folder) -> list[str]:
    manifest = folder.table("samples")
    return list(_side_places(_open_manifest(manifest)[1])) if manifest else []


def read_manifest(folder: Folder, path: Path) -> list[Sample]:
    table, header = _open_manifest(path)
    if absent := [name for name in REQUIRED if header.count(name) != 1]:
        raise InputError(f"{path}: the header needs one column named {absent[0]}")
    known = {name: str(header.index(name)) for name in (*REQUIRED, *OPTIONAL) if name in header}
    samples: dict[Sample, int] = {}
    further = _side_places(header)
    for block in table.blocks(ragged=True):
        columns = [as_text(block[column]).fill_null("") for column in known.values()]
        sides = {name: as_text(block[column]).to_list() for name, column in further.items()}
        for row, (line, *cells) in enumerate(zip(block[LINE], *columns, strict=True)):
            side = {name: values[row] for name, values in sides.items() if values[row]}
            with blaming(f"{path}: line {line}"):
                sample = _listed_sample(folder, dict(zip(known, cells, strict=True)), side)
            samples.setdefault(sample, line)
    _refuse_reuse(path, samples)
    return list(samples)


def _listed_sample(folder: Folder, row: dict[str, str], side: dict[str, str]) -> Sample:
    if empty := [name for name in REQUIRED if not row[name]]:
        raise InputError(f"the {empty[0]} is empty")
    for column in row.keys() & SPELLINGS.keys():
        row[column] = _standard(column, row[column])
        if column != "modality" and row[column] not in ("", *SPELLINGS[column]):
            choices = " or ".join(SPELLINGS[column])
            raise InputError(f"the {column} '{row[column]}' is not {choices}")
    name = str(PurePosixPath(row.pop("path").replace("\\", "/")))
    if (path := folder.find(name)) is None:
        raise InputError(f"the file {folder.root / name} does not exist")
    modality = row.pop("modality")
    if kind_of(path) == EMBEDDING or path.suffix.lower() == ".ark":
        modality = embedding_name(modality)
    elif modality not in (VOICE, FACE, VIDEO):
        raise InputError(f"'{modality}' is not voice, face or video, and {name} is no embedding")
    channel = channel_number(row.pop("channel", ""))
    described: dict[str, Any] = row  # The subject, and any split, role, session and key.
    return Sample(path, modality, name=name, channel=channel, side=side, **described)


@lru_cache(maxsize=256)
def _standard(column: str, text: str) -> str:
    spelt = (name for name, others in SPELLINGS[column].items() if text.lower() in others.split())
    return next(spelt, text.lower())


def _refuse_reuse(path: Path, lines: dict[Sample, int]) -> None:
    """A probe that is also trained on or enrolled would make the results look better."""
    first: dict[tuple, Sample] = {}
    for sample, line in lines.items():
        other = first.setdefault(sample.source, sample)
        both_enrol = sample.role == other.role == ENROL and sample.split != other.split
        if other is not sample and not (both_enrol and sample.subject == other.subject):
            raise InputError(f"{path}: line {line}: {sample.label} is also on line {lines[other]}")


def modality_of(folder: Folder, path: Path) -> str:
    """What the file's top folder stands for."""
    *folders, _ = path.relative_to(folder.root).parts
    return _standard("modality", unicodedata.normalize("NFC", folders[0])) if folders else ""


def scan_folders(folder: Folder, files: list[Path]) -> list[Sample]:
    """`<modality>/<subject>/[<session>/]<file>`."""
    samples = []
    for path in files:
        name = unicodedata.normalize("NFC", path.relative_to(folder.root).as_posix())
        *folders, _ = name.split("/")
        modality, kind = modality_of(folder, path), kind_of(path)
        if modality == VIDEO and path.suffix.lower() in video.SUFFIXES:
            kind = VIDEO
        if kind == EMBEDDING and re.fullmatch(r"id\d+", modality):  # A person of VoxCeleb.
            continue
        if kind == modality and len(folders) < 2:
            raise InputError(f"{path}: put it in a folder named after its subject")
        if len(folders) > 1 and kind in (modality, EMBEDDING):
            modality = modality if kind == modality else embedding_name(modality)
            samples.append(Sample(path, modality, folders[1], name, session="/".join(folders[2:])))
    return samples
