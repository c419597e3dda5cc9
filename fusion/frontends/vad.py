"""The probability of speech, by the network of Silero VAD (MIT), whose package has the weights.

The package's own model takes one 32 ms chunk a call and keeps state, so threads cannot share it.
Here the same layers take all chunks at once. It was trained at 16 kHz; 8 kHz recordings leave the
upper half of its spectrum empty, so that half is left out.
"""

from collections.abc import Sequence
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import conv1d, pad

from fusion.errors import InputError
from fusion.frontends.pitch import HOP
from fusion.tensors import block_rows

CHUNK, CONTEXT, FFT_SIZE, SPECTRA = 256, 32, 128, 4
BINS = FFT_SIZE // 2 + 1
STRIDES, WIDTH = (1, 2, 2, 1), 128
#: The memory starts afresh every 2 s, so that no sound sways what comes long after it.
RUN_CHUNKS = 64
#: Speech of unit level is heard at -18 dBFS, since this transform is half the size of the original.
GAIN = 0.25


class Detector(nn.Module):
    def __init__(self, weights: dict[str, Tensor]) -> None:
        super().__init__()
        self.encoder = nn.Sequential()
        channels, steps = BINS, SPECTRA
        for number, stride in enumerate(STRIDES, 1):
            kernel, bias = weights[f"conv{number}.weight"], weights[f"conv{number}.bias"]
            self.encoder.extend([_dense(kernel[:, :channels], bias, steps, stride), nn.ReLU(True)])
            channels, steps = len(kernel), -(-steps // stride)
        self.memory = nn.LSTM(WIDTH, WIDTH, batch_first=True, device="meta")
        names = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        state = {f"{name}_l0": weights[f"lstm_cell.{name}"] for name in names}
        self.memory.load_state_dict(state, assign=True)
        self.output = _dense(weights["final_conv.weight"], weights["final_conv.bias"], 1, 1)
        self.window = nn.Buffer(GAIN * torch.hann_window(FFT_SIZE))

    def encode(self, chunks: Tensor) -> Tensor:
        """(chunks, WIDTH) from chunks that each begin with the end of the one before."""
        mirrored = torch.cat([chunks, chunks[:, -CONTEXT - 1 : -1].flip(1)], 1)
        spectra = torch.fft.rfft(mirrored.unfold(1, FFT_SIZE, FFT_SIZE // 2) * self.window)
        power = spectra.real.square().addcmul_(spectra.imag, spectra.imag)
        return self.encoder(power.sqrt_().flatten(1))

    def forward(self, runs: Tensor) -> Tensor:
        """Probabilities (runs, chunks) from encoded chunks (runs, chunks, WIDTH)."""
        return self.output(self.memory(runs)[0].relu())[..., 0].sigmoid()


def _dense(kernel: Tensor, bias: Tensor, steps: int, stride: int) -> nn.Linear:
    """A convolution over so few steps is faster as one matrix, on (steps × channels) values."""
    impulses = torch.eye(steps * kernel.shape[1]).unflatten(1, (steps, -1)).mT
    responses = conv1d(impulses, kernel, stride=stride, padding=kernel.shape[2] // 2).mT
    layer = nn.Linear(1, 1, device="meta")
    layer.weight = nn.Parameter(responses.flatten(1).T.contiguous())
    layer.bias = nn.Parameter(bias.repeat(responses.shape[1]))
    return layer


@lru_cache
def _detector(device: torch.device) -> Detector:
    # Importing the package would set PyTorch's number of threads to one.
    package = find_spec("silero_vad")
    path = Path(package and package.origin or "").parent / "data" / "silero_vad_16k.safetensors"
    if package is None or not path.exists():
        raise InputError("the speech detector's weights are missing: pip install -U silero-vad")
    with torch.device("cpu"):
        return Detector(load_file(path)).requires_grad_(False).to(device)


def speech_probability(waveforms: Sequence[Tensor]) -> list[Tensor]:
    """For each 10 ms frame of 8 kHz waveforms whose speech has about unit power."""
    detector = _detector(device := waveforms[0].device)
    runs = []
    for waveform in waveforms:
        count = len(waveform) // CHUNK + 1
        padded = pad(waveform, (CONTEXT, count * CHUNK - len(waveform)))
        blocks = padded.unfold(0, CONTEXT + CHUNK, CHUNK).split(block_rows(4 * CHUNK, waveform))
        encoded = torch.cat([detector.encode(block) for block in blocks])
        runs.append(pad(encoded, (0, 0, 0, -count % RUN_CHUNKS)).view(-1, RUN_CHUNKS, WIDTH))
    blocks = torch.cat(runs).split(block_rows(RUN_CHUNKS * WIDTH, runs[0]))
    found = torch.cat([detector(block) for block in blocks]).split(list(map(len, runs)))
    return [
        chunks.flatten()[torch.arange(len(waveform) // HOP + 1, device=device) * HOP // CHUNK]
        for chunks, waveform in zip(found, waveforms, strict=True)
    ]
