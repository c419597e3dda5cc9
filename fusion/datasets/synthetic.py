"""A small synthetic corpus of recordings and photographs, for trying things out."""

from pathlib import Path

import numpy as np
import soundfile
from PIL import Image

from fusion.datasets.sample import ENROL, PROBE
from fusion.splits import BACKGROUND, DEV, EVAL

RATE = 8000
WORDS = 10
ENROLMENTS, PROBES = 4, 5
VOWELS = np.array(
    [[730, 1090, 2440], [530, 1840, 2480], [270, 2290, 3010], [570, 840, 2410], [300, 870, 2240]]
)
HEIGHT, WIDTH = 56, 46
# Rows of (x, y, width, height, brightness): head, hair, eyes, brows, nose and mouth.
FACE_PARTS = np.array([
    [0, 0.05, 0.62, 0.8, 0.75], [0, -0.8, 0.6, 0.3, -0.3],
    [-0.3, -0.15, 0.12, 0.06, -0.35], [0.3, -0.15, 0.12, 0.06, -0.35],
    [-0.3, -0.32, 0.18, 0.04, -0.2], [0.3, -0.32, 0.18, 0.04, -0.2],
    [0, 0.15, 0.08, 0.18, 0.12], [0, 0.5, 0.24, 0.06, -0.25],
])  # fmt: skip
FACE_VARIETY = np.array([0.035, 0.035, 0.025, 0.015, 0.06])


def write_synthetic(root: Path, subjects: int = 80) -> None:
    """A quarter of the subjects are background, and the rest are shared by dev and eval."""
    manifest, transcript = ["path,subject,modality,split,role,session"], []
    for number in range(subjects):
        random, subject = np.random.default_rng(number), f"p{number:03}"
        split = BACKGROUND if number < subjects // 4 else (DEV, EVAL)[number % 2]
        voice, face = random.normal(size=22), random.normal(size=FACE_PARTS.shape)
        for modality in ("voice", "face"):
            (root / modality / subject).mkdir(parents=True)
        for session in range(ENROLMENTS + PROBES):
            role = "" if split == BACKGROUND else ENROL if session < ENROLMENTS else PROBE
            stem = f"{subject}-{session}"
            paths = {"voice": f"voice/{subject}/{stem}.wav", "face": f"face/{subject}/{stem}.png"}
            waveform, words = _speak(voice + 0.45 * random.normal(size=voice.shape), random)
            soundfile.write(root / paths["voice"], waveform, RATE)
            _portray(face + 0.6 * random.normal(size=face.shape), random).save(root / paths["face"])
            manifest += [f"{p},{subject},{m},{split},{role},{session}" for m, p in paths.items()]
            transcript += [f"{stem} 1 {start:.2f} {length:.2f} word" for start, length in words]
    (root / "words.ctm").write_text("\n".join(transcript) + "\n")
    (root / "samples.csv").write_text("\n".join(manifest) + "\n")


def _speak(traits: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, list[np.ndarray]]:
    """Words of a hiss and a vowel: a gliding sawtooth through three formants."""
    pitch, glide, tempo, hiss, tract, tilt, liveliness = traits[:7]
    formants = VOWELS * np.exp(0.05 * tract + 0.035 * traits[7:22].reshape(VOWELS.shape))
    pieces: list[np.ndarray] = []
    words = []
    for _ in range(WORDS):
        length = 80 * int(20 * np.exp(0.2 * tempo + 0.25 * random.normal()))
        rise = 0.08 * glide + 0.12 * np.exp(0.3 * liveliness) * random.normal()
        level = np.log(160) + 0.22 * pitch + 0.07 * random.normal()
        f0 = np.exp(level + rise * np.linspace(-1, 1, length)).clip(80, 450)
        hertz = np.fft.rfftfreq(length, 1 / RATE)
        centres = formants[random.integers(len(VOWELS))] * np.exp(0.04 * random.normal(size=3))
        gain = (1 / (1 + ((hertz[:, None] - centres) / 110) ** 2)).sum(1) + 0.03
        source = np.fft.rfft(np.cumsum(f0) / RATE % 1 - 0.5)
        vowel = np.fft.irfft(source * gain * (1 + hertz / 300) ** (0.7 + 0.1 * tilt), length)
        noise = 0.2 * random.normal(size=int(450 * np.exp(0.3 * hiss + 0.3 * random.normal())))
        word = np.concatenate([noise, vowel / vowel.std() * np.hanning(length) ** 0.3])
        words.append(np.array([sum(map(len, pieces)), len(word)]) / RATE)
        pieces += [word, np.zeros(random.integers(400, 900))]
    waveform = np.concatenate(pieces)
    waveform += 0.04 * np.exp(0.4 * random.normal()) * random.normal(size=len(waveform))
    return 0.5 * waveform / np.abs(waveform).max(), words


def _portray(traits: np.ndarray, random: np.random.Generator) -> Image.Image:
    """Soft blobs for the parts of a face, under a random pose and light."""
    x, y, width, height, brightness = (FACE_PARTS + FACE_VARIETY * traits).T[..., None, None]
    rows, columns = np.meshgrid(
        np.linspace(-1, 1, HEIGHT), np.linspace(-1, 1, WIDTH), indexing="ij"
    )
    across, down, light = random.normal(size=3) * (0.04, 0.04, 0.15)
    distance = ((columns + across - x) / width.clip(0.03)) ** 2
    distance += ((rows + down - y) / height.clip(0.03)) ** 2
    image = (0.15 + (brightness * np.exp(-distance)).sum(0)) * (1 + light * columns)
    image += 0.03 * random.normal(size=image.shape)
    return Image.fromarray((255 * image.clip(0, 1)).astype(np.uint8))
