"""Videos made of the synthetic corpus's files."""

import math
import tracemalloc

import numpy as np
import polars as pl
import pytest
import soundfile
import torch
from PIL import Image

import fusion
from benchmarks.videos import write_video
from fusion.datasets import sample
from fusion.io.media.video import read_frames


def parts(corpus, stem="p011-5"):
    face = Image.open(corpus / f"face/{stem[:4]}/{stem}.png")
    return face, soundfile.read(corpus / f"voice/{stem[:4]}/{stem}.wav")[0]


@pytest.fixture
def verify(corpus, corpus_run, tmp_path):
    system = fusion.load(corpus_run)
    for number in range(4):
        face, sound = parts(corpus, f"p011-{number}")
        write_video(tmp_path / f"{number}.mp4", [face] * 6, sound)
    template = system.enrol(video=[tmp_path / f"{number}.mp4" for number in range(4)])

    def verify_video(frames=None, sound=None, turn=0, **files):
        if not files:
            write_video(tmp_path / "probe.mp4", frames, sound, turn=turn)
        return system.verify(template, **files or {"video": tmp_path / "probe.mp4"})

    return verify_video


@pytest.mark.parametrize("turn", [0, 90, -90, 180])
def test_a_video_verifies_as_its_files_do_however_it_is_turned(turn, verify, corpus):
    face, sound = parts(corpus)
    video = verify([face] * 6, sound, turn)
    files = verify(voice=corpus / "voice/p011/p011-5.wav", face=corpus / "face/p011/p011-5.png")
    assert video.accept and video.scores["face"] == pytest.approx(files.scores["face"], abs=0.03)
    assert video.scores["spectral"] == pytest.approx(files.scores["spectral"], abs=1)
    other, voice = parts(corpus, "p013-5")
    assert not verify([other] * 6, voice, turn).accept


def test_a_silent_or_faceless_video_lacks_a_modality(verify, corpus):
    face, sound = parts(corpus)
    wall = Image.new("L", face.size, 90)
    for frames, audio, lacking in (
        ([face] * 6, None, "spectral"),
        ([face] * 6, 0 * sound, "spectral"),
        ([wall] * 6, sound, "face"),
        ([], sound, "face"),
    ):
        verdict = verify(frames, audio)
        assert not verdict.problems and math.isfinite(verdict.llr)
        assert math.isnan(verdict.scores[lacking])
    nothing = verify([wall] * 6, None)
    assert not nothing.accept and "neither speech nor a face" in nothing.problems["video"]
    glimpse = verify([wall] * 7 + [face] * 2, sound).scores["face"]
    assert glimpse == pytest.approx(verify([face] * 6, sound).scores["face"], abs=0.03)


def test_a_corpus_of_videos_trains_as_its_files_do(programs, corpus, corpus_run, tmp_path):
    listed = pl.read_csv(corpus / "samples.csv").filter(modality="voice")
    names = [f"video/{path.removeprefix('voice/')[:-4]}.mp4" for path in listed["path"]]
    for name in names:
        face, sound = parts(corpus, name[-10:-4])
        write_video(tmp_path / "videos" / name, [face] * 3, None if "p011-5" in name else sound)
    listed = listed.with_columns(path=pl.Series(names), modality=pl.lit("video"))
    listed.write_csv(tmp_path / "videos/samples.csv")
    run = programs.train("data.root=videos")
    assert len(run.table()) == len(corpus_run.table()) and "chimeric" not in run.notes()
    assert (
        run.measure() < corpus_run.measure() + 0.02 and not run.json("summary")["unusable_samples"]
    )
    silent = run.table().filter(pl.col("spectral").is_null())
    assert set(silent["probe"]) == {"video/p011/p011-5.mp4"} and not silent["fused"].has_nulls()
    (tmp_path / "videos/samples.csv").unlink()
    for folder in sorted((tmp_path / "videos/video").iterdir())[3:]:
        folder.rename(tmp_path / folder.name)
    plain = programs.evaluate(f"model={corpus_run}", "data.root=videos")
    assert plain.table()["face"].count() == plain.table()["spectral"].count() == 3 * 3 * 5


def test_memory_does_not_grow_with_length(tmp_path, monkeypatch):
    monkeypatch.setattr(sample, "SOUNDTRACK_SECONDS", 10)
    peaks = []
    for seconds in (20, 200):
        frames = [Image.new("L", (64, 48), 250 * i // (2 * seconds)) for i in range(2 * seconds)]
        write_video(path := tmp_path / f"{seconds}.mp4", frames, np.sin(np.arange(8000 * seconds)))
        tracemalloc.start()
        for modality in ("voice", "face"):
            sample.Sample(path, modality, part=0).read(torch.device("cpu"))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert [f.mean() for f in read_frames(path, [0.2, 0.9])] == pytest.approx(
            [0.2, 0.9], abs=0.04
        )
    assert peaks[1] < 1.2 * peaks[0]
