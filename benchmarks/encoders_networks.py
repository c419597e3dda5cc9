"""Real networks from packages, in the forms that the encoders take. They are for measuring only:

pip install --no-deps resemblyzer dlib-bin face_recognition_models
"""

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import conv1d, normalize
from torchaudio.functional import melscale_fbanks

from fusion.frontends.face import FIVE_POINTS
from fusion.frontends.vision import aligned

RATE, FFT, HOP, WINDOW_SAMPLES = 16_000, 400, 160, 25_600
#: Where dlib's own 150 x 150 crops have the eyes and the mouth's corners.
CHIP_SIDE, CHIP_POINTS = 150, (47 + 46j, 100 + 46j, 52 + 103j, 96 + 103j)


def packaged(package: str, name: str) -> Path:
    """A file of a package, which is not imported, so that its dependencies are not needed."""
    if not (found := find_spec(package)):
        raise SystemExit(f"{package} is missing; {__doc__.splitlines()[-1].strip()}")
    return Path(found.origin).parent / name


class Ge2e(nn.Module):
    """Resemblyzer's speaker network with its mel spectrum, for waveforms of 1.6 s."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.linear = nn.LSTM(40, 256, 3, batch_first=True), nn.Linear(256, 256)
        # Its format is too old for `weights_only`, so it is trusted as its package's code is.
        saved = torch.load(packaged("resemblyzer", "pretrained.pt"), "cpu", weights_only=False)
        self.load_state_dict({name: saved["model_state"][name] for name in self.state_dict()})
        waves = torch.fft.rfft(torch.diag(torch.hann_window(FFT))).T
        self.fourier = nn.Buffer(torch.cat([waves.real, waves.imag])[:, None])
        bins = FFT // 2 + 1
        self.mel = nn.Buffer(melscale_fbanks(bins, 0, RATE / 2, 40, RATE, "slaney", "slaney"))

    def forward(self, waveforms: Tensor) -> Tensor:
        real, imaginary = conv1d(waveforms[:, None], self.fourier, stride=HOP).chunk(2, 1)
        power = (real.square() + imaginary.square()).transpose(1, 2)
        _, (hidden, _) = self.lstm(power @ self.mel)
        return normalize(self.linear(hidden[-1]).relu())


def export_ge2e(path: Path) -> Path:
    if not path.exists():
        example, axes = torch.zeros(1, WINDOW_SAMPLES), {"waveforms": {0: "batch"}}
        options = {"input_names": ["waveforms"], "dynamic_axes": axes, "dynamo": False}
        torch.onnx.export(Ge2e().eval(), (example,), path, **options)
    return path


@cache
def _dlib() -> Any:
    name = "models/dlib_face_recognition_resnet_model_v1.dat"
    weights = packaged("face_recognition_models", name)
    return import_module("dlib").face_recognition_model_v1(str(weights))


class DlibResNet(nn.Module):
    """dlib's face network behind `input=sface`: it reframes the five-point crop as its own."""

    def forward(self, faces: Tensor) -> Tensor:
        points, places = torch.tensor(FIVE_POINTS)[[0, 1, 3, 4]], torch.tensor(CHIP_POINTS)
        chips = (aligned(face, points, places, CHIP_SIDE, CHIP_SIDE) for face in faces.cpu())
        pixels = [chip.permute(1, 2, 0).round().byte().contiguous().numpy() for chip in chips]
        return torch.from_numpy(np.array(_dlib().compute_face_descriptor(pixels))).to(faces)
