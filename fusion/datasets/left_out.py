"""Notes that count what a corpus's folder holds, but a run does not use."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from fusion.datasets.manifest import WORDS, Folder, modality_of
from fusion.datasets.sample import VIDEO, Sample, kind_of
from fusion.frontends.base import FACE, VOICE
from fusion.io.media.embeddings import archive_keys

TRIAL_LIST = re.compile(r"(?i)(?<![a-z])(trials?(list)?|pairs?|veri_test|list_test)(?-i:(?![a-z]))")


def unused_files(
    folder: Folder, files: list[Path], samples: list[Sample], lists: Iterable[Path]
) -> Iterator[str]:
    manifest, trial_list = folder.table("samples"), folder.table("trials")
    used = {manifest, trial_list, *(sample.path for sample in samples)}
    unused = [path for path in files if path not in used and path.suffix.lower() not in WORDS]
    paired = {path.resolve() for path in lists}
    if media := [path for path in unused if modality_of(folder, path) in (VOICE, FACE, VIDEO)]:
        cause = "their suffix is unknown there; rename them, or list them in samples.csv"
        cause = f"{manifest.name} does not list them" if manifest else cause
        example = media[0].relative_to(folder.root).as_posix()
        yield f"{len(media):,} files in voice/ or face/, like {example}, were left out: {cause}."
    others = (path.relative_to(folder.root).as_posix() for path in unused if not kind_of(path))
    named = (name for name in others if TRIAL_LIST.search(name))
    if ignored := [name for name in named if (folder.root / name).resolve() not in paired]:
        yield (
            f"{len(ignored):,} files that look like trial lists, such as {ignored[0]}, were not "
            "used: give one as data.pairs=FILE."
        )


def unused_arrays(archive: Path, samples: list[Sample]) -> Iterator[str]:
    if keys := sorted(set(archive_keys(archive)) - {sample.key for sample in samples}):
        yield (
            f"{len(keys):,} arrays of {archive.name}, such as '{keys[0]}', were left out: they "
            "are named after no sample."
        )
