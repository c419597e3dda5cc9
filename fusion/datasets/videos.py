"""A video as a recording and a few photographs of one occasion."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from fusion.datasets.sample import VIDEO, VIDEO_PARTS, Sample
from fusion.errors import InputError
from fusion.frontends.base import FACE, VOICE
from fusion.frontends.face import NO_FACE
from fusion.frontends.speech_quality import NO_SPEECH
from fusion.io.media.audio import has_sound
from fusion.io.media.video import check_video

ABSENCES = NO_FACE.reason, NO_SPEECH.reason


def sound_and_picture(samples: Iterable[Sample]) -> list[Sample]:
    """Each video becomes its soundtrack and the first part of its picture, if it has them."""
    found = []
    for sample in samples:
        if sample.modality != VIDEO:
            found.append(sample)
            continue
        tracks = {VOICE: has_sound(sample.path), FACE: check_video(sample.path)}
        if not any(tracks.values()):
            raise InputError(f"{sample.path}: it has neither sound nor pictures")
        found += [replace(sample, modality=m, part=0) for m, present in tracks.items() if present]
    return found


def with_all_parts(samples: Sequence[Sample]) -> list[Sample]:
    """A probe or an enrolment has the best face from each part of a video."""
    found = []
    for sample in samples:
        if sample.part == 0 and sample.modality == FACE:
            found += [replace(sample, part=part) for part in range(VIDEO_PARTS)]
        else:
            found.append(sample)
    return found


def refusals(samples: Sequence[Sample], problems: Mapping[Sample, str]) -> dict[Sample, str]:
    """The problems that fail a probe.

    A video may lack speech or a face, which is then a missing modality. One good face is enough.
    """
    usable = {(sample.path, sample.modality) for sample in samples if sample not in problems}

    def is_excused(sample: Sample) -> bool:
        if sample.part is None:
            return False
        return problems[sample] in ABSENCES or (sample.path, sample.modality) in usable

    return {s: problems[s] for s in samples if s in problems and not is_excused(s)}
