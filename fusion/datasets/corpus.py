"""A corpus folder as training samples and protocols."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fusion.datasets.companions import archived_embeddings, named_by_keys, with_word_times
from fusion.datasets.kaldi import read_kaldi
from fusion.datasets.left_out import unused_arrays, unused_files
from fusion.datasets.manifest import Folder, read_manifest, scan_folders
from fusion.datasets.pairs import pair_up
from fusion.datasets.partition import grouped, populations, with_roles, with_splits, without_copies
from fusion.datasets.protocol import Protocol, make_protocol
from fusion.datasets.sample import ENROL, PROBE, Sample
from fusion.datasets.trees import scan_tree
from fusion.datasets.trial_list import restrict
from fusion.datasets.videos import sound_and_picture
from fusion.errors import InputError, blaming, require_choice, require_count
from fusion.frontends.base import VOICE
from fusion.io.checkpoints import digest
from fusion.splits import BACKGROUND, DEV, EVAL

FINGERPRINTS = 20  # For each person and modality.


@dataclass(frozen=True)
class Corpus:
    """`protocols` are by split and population; several populations make trials chimeric.

    `identity` stands for the list of samples, and `own_split` says that the corpus came with one.
    A `paired` corpus has its trials from pair lists.
    """

    root: Path
    samples: list[Sample]
    protocols: dict[tuple[str, str], Protocol]
    identity: str
    own_split: bool
    notes: list[str]
    paired: bool = False

    @property
    def modalities(self) -> list[str]:
        return list(dict.fromkeys(sample.modality for sample in self.samples))

    @property
    def cross_validated(self) -> bool:
        """Whether its one pair list must serve as both dev and eval."""
        return {split for split, _ in self.protocols} == {DEV}

    def split(self, name: str) -> dict[str, Protocol]:
        """The protocol of each population, which must be able to give both kinds of trial."""
        found = {group: p for (split, group), p in self.protocols.items() if split == name}
        for group, protocol in found.items():
            if not protocol.enrolment or not protocol.probes:
                raise InputError(
                    f"{self.root}: the {name} split has {len(protocol.enrolment)} enrolled "
                    f"subjects and {len(protocol.probes)} probes of {group}; it needs both"
                )
            with blaming(f"{self.root}: the {name} split"):
                protocol.check_size()
        return found

    def fingerprints(self) -> list[str]:
        """Enough to know the background and dev people again in a folder that has changed."""
        return sorted(s.fingerprint for s in _of_each_person(self.samples, BACKGROUND, DEV))

    def select(self, modality: str, split: str = "", role: str = "") -> list[Sample]:
        chosen = (s for s in self.samples if s.modality == modality)
        found = (s for s in chosen if split in ("", s.split) and role in ("", s.role))
        return list({(s.source, s.part): s for s in found}.values())


def find_samples(
    root: Path, word_times: bool, pair_lists: Collection[Path] = ()
) -> tuple[Folder, list[Sample], list[str]]:
    """From a manifest, or else from the folders, with notes on what was left out."""
    if not root.is_dir():
        raise InputError(f"{root}: there is no such folder")
    folder = Folder(root)
    files, manifest = list(folder.walk()), folder.table("samples")
    if manifest:
        samples = read_manifest(folder, manifest)
    else:
        samples = scan_folders(folder, files) or read_kaldi(root, files) or scan_tree(root, files)
    samples = sound_and_picture(samples)
    archives = {p for p in files if p.parent == root and p.suffix.lower() == ".npz"}
    left_out: list[str] = []
    for archive in sorted(archives - {sample.path for sample in samples}):
        vectors = archived_embeddings(archive, samples)
        samples += vectors
        left_out += unused_arrays(archive, vectors)
    left_out += unused_files(folder, files, samples, pair_lists)
    if not samples:
        cause = "it has no samples in samples.csv, voice/<subject>/ or face/<subject>/."
        raise InputError(" ".join([f"{root}: {cause}", *left_out]))
    _require_utf8_names(root, samples)
    return folder, with_word_times(samples, root, files) if word_times else samples, left_out


def _require_utf8_names(root: Path, samples: list[Sample]) -> None:
    """An archive from another system may unpack to other names, which no table of trials holds."""
    for sample in samples:
        try:
            sample.name.encode()
        except UnicodeEncodeError:
            shown = os.fsencode(sample.name).decode(errors="backslashreplace")
            raise InputError(f"{root}: the name {shown} is not UTF-8; rename it") from None


def read_paired_corpus(
    root: Path,
    lists: Mapping[str, Path],
    format: str | Sequence[str],
    seed: int,
    word_times: bool,
    probe_seconds: float | None,
    seen: Collection[str] | None,
) -> Corpus:
    """`seen` has a saved model's fingerprints, and is None for a corpus to train on."""
    _, samples, left_out = find_samples(root, word_times, list(lists.values()))
    paired = pair_up(named_by_keys(samples), lists, format, seed, seen is None, probe_seconds)
    population = paired.samples[-1].modality
    protocols = {(split, population): protocol for split, protocol in paired.protocols.items()}
    notes = [*_notes(paired.samples, [population]), *left_out, *paired.notes]
    dev, tested = ({s.subject for s in paired.samples if s.split == name} for name in (DEV, EVAL))
    if seen:
        known = set(seen)
        dev = {s.subject for s in _of_each_person(paired.samples, EVAL) if s.fingerprint in known}
    if both := dev & tested:
        notes.append(
            f"{len(both):,} people of eval were trained on, so its figures are optimistic."
        )
    return Corpus(root, paired.samples, protocols, "", True, notes, paired=True)


def _of_each_person(samples: list[Sample], *splits: str) -> list[Sample]:
    chosen = (sample for sample in samples if sample.split in splits)
    people = grouped(chosen, lambda sample: (sample.subject, sample.modality)).values()
    return [sample for theirs in people for sample in theirs[:FINGERPRINTS]]


def read_corpus(
    root: Path,
    seed: int = 0,
    chimeric: bool | None = None,
    word_times: bool = True,
    probe_seconds: float | None = None,
    probe_images: int = 1,
    trained_on: str | None = None,
    seen: Collection[str] = (),
) -> Corpus:
    """Read a corpus, and deal splits and roles where it has none.

    Args:
        trained_on: The identity of the corpus that a saved model knows. Any other corpus without
            splits is all eval, but for the people whose files that model has `seen`.
    """
    require_choice("data", "chimeric", chimeric, (None, True, False))
    require_count("data", probe_images=probe_images)
    folder, samples, left_out = find_samples(root, word_times)
    if nameless := [sample for sample in samples if not sample.subject]:
        raise InputError(
            f"{nameless[0].path}: nothing says whose {nameless[0].name} is; name it as "
            "subject/name, or list the trials with data.pairs=FILE"
        )
    identity = digest(sorted((sample.subject, sample.name) for sample in samples))
    own_split = any(sample.split for sample in samples)
    is_new = trained_on not in (None, identity)
    originals = without_copies(named_by_keys(samples))
    copies = len(samples) - len(originals)

    with blaming(folder.table("samples") or root):
        groups = {
            name: with_roles(with_splits(group, seed, set(seen) if is_new else None), seed)
            for name, group in populations(originals, chimeric).items()
        }
    protocols = {}
    for name, group in groups.items():
        for split in (DEV, EVAL):
            chosen = [sample for sample in group if sample.split == split]
            protocols[split, name] = make_protocol(chosen, probe_seconds, probe_images)
    if trial_list := folder.table("trials"):
        protocols = restrict(protocols, trial_list)

    samples = [sample for group in groups.values() for sample in group]
    notes = [*_notes(samples, list(groups)), *left_out]
    if copies:
        notes.append(
            f"{copies:,} files are copies of another of their subject's, and were left out."
        )
    if not own_split:
        notes += _dealing_notes(samples, seed, is_new)
    return Corpus(root, samples, protocols, identity, own_split, notes)


def _dealing_notes(samples: list[Sample], seed: int, is_new: bool) -> Iterator[str]:
    if not is_new:
        yield f"The corpus has no splits, so its subjects were dealt with seed {seed}."
    elif known := {sample.subject for sample in samples if sample.split == BACKGROUND}:
        yield f"{len(known)} subjects were left out, since the model was trained on them."


def _notes(samples: list[Sample], groups: list[str]) -> Iterator[str]:
    if len(groups) > 1:
        yield f"The {' and '.join(groups)} samples are of different people: trials are chimeric."
    timed = [sample.words is not None for sample in samples if sample.modality == VOICE]
    if not all(timed):
        yield f"Words came from the signal in {timed.count(False):,} of {len(timed):,} recordings."
    background = {(s.modality, s.subject) for s in samples if s.split == BACKGROUND}
    if both := background & {(s.modality, s.subject) for s in samples if s.split != BACKGROUND}:
        yield f"{len(both)} background subjects are also in dev or eval, which flatters results."
    enrolled = {(s.subject, s.modality, s.session) for s in samples if s.role == ENROL}
    probed = {(s.subject, s.modality, s.session) for s in samples if s.role == PROBE}
    if mixed := {subject for subject, _, session in enrolled & probed if session}:
        yield f"{len(mixed)} subjects have enrolment and probe samples from one session."
