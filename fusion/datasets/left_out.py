"""Notes that count what a corpus's folder holds, but a run does not use."""

import re
from collections.abc import Iterator
from pathlib import Path

from fusion.datasets.manifest import WORDS, Folder, modality_of
from fusion.datasets.sample import Sample, kind_of
from fusion.frontends.base import FACE, VOICE
from fusion.io.media.embeddings import archive_keys

TRIAL_LIST = re.compile(r"(?i)(?<![a-z])(trials?(list)?|pairs?|veri_test|list_test)(?-i:(?![a-z]))")


def unused_files(folder: Folder, files: list[Path], samples: list[Sample]) -> Iterator[str]:
    manifest, trial_list = folder.table("samples"), folder.table("trials")
    used = {manifest, trial_list, *(sample.path for sample in samples)}
    unused = [path for path in files if path not in used and path.suffix.lower() not in WORDS]
    if media := [path for path in unused if modality_of(folder, path) in (VOICE, FACE)]:
        cause = "their suffix is unknown there; rename them, or list them in samples.csv"
        cause = f"{manifest.name} does not list them" if manifest else cause
        example = media[0].relative_to(folder.root).as_posix()
        yield f"{len(media):,} files in voice/ or face/, like {example}, were left out: {cause}."
    others = (path.relative_to(folder.root).as_posix() for path in unused if not kind_of(path))
    if lists := [name for name in others if TRIAL_LIST.search(name)]:
        yield (
            f"{len(lists):,} files that look like trial lists, such as {lists[0]}, were not used: "
            "only trials.csv is, with the columns claim and probe."
        )


def unused_arrays(archive: Path, samples: list[Sample]) -> Iterator[str]:
    if keys := sorted(set(archive_keys(archive)) - {sample.key for sample in samples}):
        yield (
            f"{len(keys):,} arrays of {archive.name}, such as '{keys[0]}', were left out: they "
            "are named after no sample."
        )
