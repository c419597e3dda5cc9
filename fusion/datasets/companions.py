"""Files that describe samples by name: word times, and archives of embeddings."""

import re
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from fusion.datasets.manifest import channel_number, folded
from fusion.datasets.sample import Sample
from fusion.errors import InputError, blaming
from fusion.frontends.base import VOICE
from fusion.io.media.embeddings import archive_keys
from fusion.io.media.word_times import SWITCHBOARD_SUFFIX, read_word_times


def with_word_times(samples: list[Sample], root: Path, files: list[Path]) -> list[Sample]:
    """Give each recording the words that a CTM, TextGrid or Switchboard file has for it."""
    channels: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    for path in files:
        if path.suffix.lower() == ".ctm":
            for (recording, channel), times in read_word_times(path).items():
                channels[folded(recording)][channel] = times
        elif path.suffix.lower() == ".textgrid":
            parts = path.with_suffix("").relative_to(root).parts
            for name in ("/".join(parts), "/".join(parts[1:]) or parts[0]):
                channels[folded(name)][""] = read_word_times(path)["", ""]
        elif call := re.fullmatch(rf"sw0?(\d+)([ab]){SWITCHBOARD_SUFFIX}", path.name.lower()):
            for times in read_word_times(path).values():
                channels[f"sw{call[1]}"][call[2]] = channels[f"sw0{call[1]}"][call[2]] = times
    voices = {sample.path: sample for sample in samples if sample.modality == VOICE}
    uses = Counter(folded(alias) for sample in voices.values() for alias in sample.aliases)

    def timed(sample: Sample) -> Sample:
        name = next((n for alias in sample.aliases if (n := folded(alias)) in channels), None)
        if name is None or sample.modality != VOICE:
            return sample
        with blaming(sample.path):
            if uses[name] > 1:
                raise InputError(
                    f"the word times of '{name}' fit {uses[name]} recordings; name them by "
                    "subject/stem"
                )
            return replace(sample, words=_of_channel(channels[name], sample.channel))

    return [timed(sample) for sample in samples] if channels else samples


def _of_channel(channels: dict[str, np.ndarray], wanted: int | None) -> np.ndarray | None:
    if wanted is None or "" in channels:
        return np.concatenate(list(channels.values()))
    from_zero = "0" in channels
    for name, times in channels.items():
        if (int(name) if from_zero and name.isdigit() else channel_number(name)) == wanted:
            return times
    return None


def archived_embeddings(path: Path, samples: list[Sample]) -> list[Sample]:
    """The vectors of `<modality>.npz`, named after the samples they stand for, or subject/name."""
    modality, keys = path.stem.lower(), archive_keys(path)
    named: dict[str, list[Sample]] = defaultdict(list)
    for sample in samples:
        for alias in {*sample.aliases, sample.label}:
            named[alias].append(sample)
    found: list[Sample] = []
    for key in keys:
        if len({(sample.subject, sample.stem, sample.channel) for sample in named[key]}) > 1:
            raise InputError(f"{path}: '{key}' fits several samples; name arrays by subject/stem")
        twins = [replace(s, path=path, modality=modality, key=key, words=None) for s in named[key]]
        found += {(twin.split, twin.role): twin for twin in twins}.values()
    if found:
        return found
    if not all("/" in key for key in keys):
        raise InputError(f"{path}: name its arrays after the corpus's files, or as subject/name")
    return [Sample(path, modality, key.split("/")[0], key, key=key) for key in keys]
