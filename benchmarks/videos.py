"""Videos made of a corpus's photographs and recordings, beside those files themselves."""

import shutil
from collections.abc import Iterable
from fractions import Fraction
from itertools import chain, cycle
from pathlib import Path

import av
import numpy as np
from PIL import Image

from benchmarks.inputs import dataset_of, on_real_data, parser_for
from fusion.cli.build import build_model
from fusion.datasets.corpus import read_corpus
from fusion.datasets.partition import grouped
from fusion.evaluation.experiment import results_of, train
from fusion.io.media.audio import read_audio
from fusion.report.grid import Grid, percent

FRAME_RATE = 2


def write_video(
    path: Path,
    frames: Iterable[Image.Image],
    sound: np.ndarray | None,
    rate: int = 8000,
    turn: int = 0,
    frame_rate: int = FRAME_RATE,
) -> None:
    """H.264 and AAC. As from a phone, the frames may be stored turned back by `turn` degrees."""
    path.parent.mkdir(parents=True, exist_ok=True)
    frames = (frame.convert("RGB").rotate(-turn, expand=True) for frame in frames)
    with av.open(path, "w") as container:
        voice = None if sound is None else container.add_stream("aac", rate, layout="mono")
        if first := next(frames, None):
            picture = container.add_stream("libx264", frame_rate, {"crf": "18", "g": "8"})
            picture.codec_context.width, picture.codec_context.height = first.size
            picture.set_display_rotation(turn)
            for frame in chain(map(av.VideoFrame.from_image, chain([first], frames)), [None]):
                container.mux(picture.encode(frame))
        if voice:
            block = av.AudioFrame.from_ndarray(np.float32(sound).reshape(1, -1), "fltp", "mono")
            block.sample_rate, block.pts, block.time_base = rate, 0, Fraction(1, rate)
            container.mux([*voice.encode(block), *voice.encode(None)])


def write_corpora(source: Path, scratch: Path) -> None:
    """Each face gets a speaker of its split, and the other speakers' videos have no picture."""
    samples, rows = read_corpus(source).samples, {"files": [], "videos": []}
    for split, theirs in grouped(samples, lambda sample: sample.split).items():
        voices, faces = (
            list(grouped((s for s in theirs if s.modality == m), lambda s: s.subject).values())
            for m in ("voice", "face")
        )
        for number, recordings in enumerate(voices[: len(faces) or None]):
            for role, own in grouped(recordings, lambda sample: sample.role).items():
                photographs = [s for s in faces[number] if s.role == role] if faces else []
                for voice, face in zip(own, photographs or cycle([None]), strict=False):
                    sound, rate = read_audio(voice.path)
                    frames = (
                        [Image.open(face.path)] * (FRAME_RATE * sound.size // rate) if face else []
                    )
                    write_video(scratch / f"videos/{voice.stem}.mp4", frames, sound, rate)
                    described = f"{voice.subject},{split},{role}"
                    rows["videos"].append(f"{voice.stem}.mp4,video,{described}")
                    for sample in filter(None, (voice, face)):
                        shutil.copy(
                            sample.path,
                            scratch / "files" / (name := voice.stem + sample.path.suffix),
                        )
                        rows["files"].append(f"{name},{sample.modality},{described}")
    for name, lines in rows.items():
        header = "path,modality,subject,split,role"
        (scratch / name / "samples.csv").write_text("\n".join([header, *lines]))


def main() -> None:
    parser = parser_for(__doc__)
    rows, names = [], ("spectral", "prosody", "face", "fused")
    with on_real_data(parser) as (bench, _):
        (bench.scratch / "files").mkdir()
        write_corpora(bench.data / "librispeech_orl", bench.scratch)
        for kind in ("files", "videos"):
            root = f"data.root={bench.scratch / kind}"
            trained = train(build_model(bench.settings(root)), dataset_of(bench, root))
            found = results_of(trained, 1000).summaries()["eval"].measures
            rows.append(
                [kind, *(percent(found[n]["eer"], found[n]["eer_interval"]) for n in names)]
            )
    print(Grid("Eval EER %", ["Corpus", *names], rows).markdown())


if __name__ == "__main__":
    main()
