"""Files that describe samples by name: word times, and archives of embeddings."""

import re
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from fusion.datasets.manifest import channel_number, folded
from fusion.datasets.partition import grouped
from fusion.datasets.sample import Sample, kind_of
from fusion.datasets.trees import person_in
from fusion.errors import InputError, blaming
from fusion.frontends.base import VOICE
from fusion.io.media.embeddings import archive_keys
from fusion.io.media.word_times import read_word_times

SWITCHBOARD_FILE = re.compile(r"sw0?(\d+)([ab])-ms98-a-word\.text")


def with_word_times(samples: list[Sample], root: Path, files: list[Path]) -> list[Sample]:
    """Give each recording the words that a CTM, TextGrid or Switchboard file has for it."""
    channels = _words_by_recording(root, files)
    if not channels:
        return samples
    voices = {sample.path: sample for sample in samples if sample.modality == VOICE}
    uses = Counter(folded(alias) for sample in voices.values() for alias in sample.aliases)

    def timed(sample: Sample) -> Sample:
        if sample.modality != VOICE or sample.span:
            return sample
        name = next((name for name in map(folded, sample.aliases) if name in channels), None)
        if name is None:
            return sample
        with blaming(sample.path):
            if uses[name] > 1:
                raise InputError(
                    f"the word times of '{name}' fit {uses[name]} recordings; name them by "
                    "subject/stem"
                )
            return replace(sample, words=_of_channel(channels[name], sample.channel))

    return [timed(sample) for sample in samples]


def _words_by_recording(root: Path, files: list[Path]) -> dict[str, dict[str, np.ndarray]]:
    """Each channel's times, under each folded name that the recording may have."""
    channels: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    for path in files:
        if (suffix := path.suffix.lower()) == ".ctm":
            for (recording, channel), times in read_word_times(path).items():
                channels[folded(recording)][channel] = times
        elif suffix == ".textgrid":
            parts = path.with_suffix("").relative_to(root).parts
            times = read_word_times(path)["", ""]
            for name in ("/".join(parts), "/".join(parts[1:]) or parts[0]):
                channels[folded(name)][""] = times
        elif call := SWITCHBOARD_FILE.fullmatch(path.name.lower()):
            number, side = call.groups()
            for times in read_word_times(path).values():
                channels[f"sw{number}"][side] = channels[f"sw0{number}"][side] = times
    return channels


def _of_channel(channels: dict[str, np.ndarray], wanted: int | None) -> np.ndarray | None:
    if wanted is None or "" in channels:
        return np.concatenate(list(channels.values()))
    from_zero = "0" in channels
    for name, times in channels.items():
        if (int(name) if from_zero and name.isdigit() else channel_number(name)) == wanted:
            return times
    return None


def archived_embeddings(path: Path, samples: list[Sample]) -> list[Sample]:
    """The vectors of `<modality>.npz`, named after samples, or as subject/[session/]name."""
    modality, keys = path.stem.lower(), archive_keys(path)
    if found := _named_after(samples, path, modality, keys):
        return found
    people = (person_in(key) for key in keys)
    return [
        Sample(path, modality, subject, key, session=session, key=key)
        for key, (subject, session) in zip(keys, people, strict=True)
    ]


def _named_after(samples: list[Sample], path: Path, modality: str, keys: list[str]) -> list[Sample]:
    """Each vector takes the subject, split and role of the sample whose name it has."""
    named: dict[str, list[Sample]] = defaultdict(list)
    for sample in samples:
        for alias in {*sample.aliases, sample.label}:
            named[alias].append(sample)
    found: list[Sample] = []
    for key in keys:
        if not _are_of_one_occasion(named[key]):
            raise InputError(
                f"{path}: '{key}' fits several samples; name each array by its sample's full path, "
                f"such as '{named[key][0].label}'"
            )
        one_for_each_use = {(sample.split, sample.role): sample for sample in named[key]}
        for sample in one_for_each_use.values():
            found.append(replace(sample, path=path, modality=modality, key=key, words=None))
    return found


def _are_of_one_occasion(samples: list[Sample]) -> bool:
    """A recording and a photograph may share a name; two recordings may not."""
    occasions = {(sample.subject, sample.stem, sample.channel) for sample in samples}
    sources = {(sample.modality, sample.path, sample.key) for sample in samples}
    return len(occasions) <= 1 and len(sources) == len({sample.modality for sample in samples})


def _session_in(key: str) -> str:
    return "/".join(key.split("/")[1:-1])


def named_by_keys(samples: list[Sample]) -> list[Sample]:
    """Rows of a manifest that share an archive get names and sessions, as if it were a folder."""
    rows = [s for s in samples if s.key and s.name.lower().endswith(".npz")]
    archives = grouped(rows, lambda sample: (sample.path, sample.modality))
    shared = {where for where, theirs in archives.items() if len({s.key for s in theirs}) > 1}
    renamed = {}
    for theirs in grouped(rows, lambda sample: (sample.subject, sample.modality)).values():
        in_several_archives = len({sample.stem for sample in theirs}) > 1
        for sample in (s for s in theirs if (s.path, s.modality) in shared):
            # Without a suffix of its own, a key with a dot would lose its end.
            name = f"{sample.name}/{sample.key}{'' if kind_of(Path(sample.key)) else '.npy'}"
            session = sample.stem if in_several_archives else _session_in(sample.key)
            renamed[sample] = replace(sample, name=name, session=sample.session or session)
    return [renamed.get(sample, sample) for sample in samples] if renamed else samples
