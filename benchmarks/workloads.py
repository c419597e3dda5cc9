"""Photographs, videos, groups and objectives, small and large, through each interface."""

from collections.abc import Iterator
from itertools import repeat
from pathlib import Path

import numpy as np
import polars as pl
from PIL import Image

import fusion
from benchmarks.harness import Row, timed
from benchmarks.inputs import Bench, write_scores
from benchmarks.programs import run
from benchmarks.videos import write_video
from fusion.cli.build import build_model
from fusion.datasets.corpus import read_corpus
from fusion.datasets.partition import grouped
from fusion.datasets.sample import Sample
from fusion.io.media.audio import read_audio

PHONE_PHOTOGRAPH, PHONE_VIDEO = (4256, 2816), (1088, 720)
VIDEOS_A_PERSON = 6
TRIALS, GROUPS = (2000, 1_000_000), 20


def _samples(bench: Bench, modality: str) -> list[Sample]:
    root = bench.data / "caltech" if bench.data and modality == "face" else bench.corpus
    return read_corpus(root).select(modality)


def _through_programs(bench: Bench, work: str, root: Path) -> Iterator[Row]:
    """With cold caches. The model is left in the folder `run`."""
    training = run(bench, "train", "run", f"data.root={root}", cache=f"train-{root.name}")
    yield Row(f"train.py, {work}", training)
    model = f"model={bench.scratch / 'run'}"
    yield Row(
        "evaluate.py on its eval people",
        run(bench, "evaluate", "out", model, cache=root.name + "-cache"),
    )


def photographs(bench: Bench) -> Iterator[Row]:
    faces = _samples(bench, "face")
    for name, size in (("small", None), ("12-megapixel", PHONE_PHOTOGRAPH)):
        root = bench.scratch / name
        paths = [root / f"face/{face.subject}/{n}.jpg" for n, face in enumerate(faces)]
        for face, path in zip(faces, paths, strict=True):
            path.parent.mkdir(parents=True, exist_ok=True)
            with Image.open(face.path) as image:
                image.resize(size or image.size).save(path, quality=90)
        yield from _through_programs(bench, f"{len(faces)} {name} photographs", root)
        yield _verifying(bench, "one of them", face=paths[0])


def _verifying(bench: Bench, what: str, **probe: Path) -> Row:
    system = fusion.load(bench.scratch / "run", bench.device)
    template = system.enrol(**probe)
    return Row(f"verify, {what}", timed(lambda: system.verify(template, **probe)))


def video(bench: Bench) -> Iterator[Row]:
    faces, voices = (
        grouped(_samples(bench, modality), lambda sample: sample.subject).values()
        for modality in ("face", "voice")
    )
    paths = []
    for person, samples in enumerate(zip(faces, voices, strict=False)):
        for number, face, voice in zip(range(VIDEOS_A_PERSON), *samples, strict=False):
            paths.append(bench.scratch / f"filmed/video/{person}/{number}.mp4")
            sound, rate = read_audio(voice.path)
            picture = Image.open(face.path).resize((448, 296))
            write_video(paths[-1], repeat(picture, 2 * sound.size // rate), sound, rate)
    yield from _through_programs(bench, f"{len(paths)} short videos", bench.scratch / "filmed")
    yield _verifying(bench, "one of them", video=paths[0])

    frames, long = repeat(picture.resize(PHONE_VIDEO), 25 * 120), bench.scratch / "long.mp4"
    write_video(long, frames, np.resize(sound, 120 * rate), rate, frame_rate=25)
    yield _verifying(bench, "two minutes of 720p", video=long)


def _score_table(bench: Bench, count: int) -> Path:
    """Synthetic scores, whose people each belong to one `site`."""
    write_scores(path := bench.scratch / "sites.csv", count)
    site = pl.format("site {}", pl.col("claim").rank("dense") % GROUPS)
    pl.read_csv(path).with_columns(site=site).write_csv(path)
    return path


def groups(bench: Bench) -> Iterator[Row]:
    for count in TRIALS:
        path, work = _score_table(bench, count), f"{count:,} × 11 synthetic scores, {GROUPS} groups"
        for program, split in (("train", "dev"), ("evaluate", "eval")):
            timing = run(bench, program, program, f"data.{split}={path}", "by=[site]")
            yield Row(f"{program}.py, {work}", timing)
        trials = fusion.read_trials(path).to(bench.device)
        yield Row("summarise", timed(lambda t=trials: fusion.summarise(t, t.by_name(), by="site")))


def objectives(bench: Bench) -> Iterator[Row]:
    for count in TRIALS:
        path, work = _score_table(bench, count), f"{count:,} × 11 synthetic scores"
        timing = run(bench, "train", "run", f"data.dev={path}", "objective=dcf")
        yield Row(f"train.py objective=dcf, {work}", timing)
        trials = fusion.read_trials(path).to(bench.device)
        for objective in ("hinge", "dcf"):
            model = build_model(bench.settings("fusion=one_step", f"objective={objective}"))
            yield Row(f"fit for {objective}", timed(lambda m=model, t=trials: m.fit(t)))


BENCHMARKS = [photographs, video, groups, objectives]
