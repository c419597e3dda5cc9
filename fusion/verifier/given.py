"""The samples that a program hands over: files, their bytes, or what is decoded already."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from fusion.datasets.sample import VIDEO, Sample
from fusion.errors import InputError, blaming
from fusion.frontends.base import FACE, VOICE
from fusion.frontends.recordings import Recording
from fusion.io.media import images
from fusion.io.media.audio.header import Header

MAX_CHANNELS = 32


@dataclass(frozen=True, eq=False)
class InMemory(Sample):
    content: Any = field(default=None, repr=False)

    def read(self, device: torch.device) -> Recording | Tensor:
        with blaming(self.name, *images.FAULTS, TypeError):
            if self.modality == VOICE:
                waveform, rate = _waveform(self.content, self.channel)
                return Recording(torch.from_numpy(waveform).to(device), rate)
            decode = _levels if self.modality == FACE else _vector
            return torch.from_numpy(decode(self.content)).to(device)


def given_samples(given: Mapping[str, Any], channel: int | None, scratch: Path) -> Iterator[Sample]:
    """Bytes and open files are written to `scratch`, so that they are decoded as files are."""
    for modality, value in given.items():
        items = _listed(value)
        for number, item in enumerate(items):
            name = modality if len(items) == 1 else f"{modality}[{number}]"
            if isinstance(item, str | PathLike):
                yield Sample(Path(item), modality, name=str(item), channel=channel)
            elif isinstance(item, bytes | bytearray) or hasattr(item, "read"):
                path = scratch / (name if modality in (VOICE, FACE, VIDEO) else f"{name}.npy")
                with blaming(name, TypeError, ValueError):
                    path.write_bytes(item.read() if hasattr(item, "read") else item)
                yield Sample(path, modality, name=name, channel=channel)
            elif modality == VIDEO:
                raise InputError(f"{name}: give a video as a file or its bytes")
            else:
                yield InMemory(Path(name), modality, name=name, channel=channel, content=item)


def _listed(value: Any) -> list[Any]:
    """A waveform with its rate is one sample, and so is a list of numbers."""
    if not isinstance(value, list | tuple | Iterator) or hasattr(value, "read"):
        return [] if value is None else [value]
    items = list(value)
    return [items] if items and isinstance(items[-1], Real) else items


def _array(values: Any) -> np.ndarray:
    if isinstance(values, Tensor):
        values = values.detach().cpu()
        values = values.float() if values.is_floating_point() else values
    array = np.asarray(values)
    if array.dtype.kind not in "fiu":
        raise InputError(f"expected numbers, not {type(values).__name__}")
    return array


def _waveform(given: Any, channel: int | None) -> tuple[np.ndarray, int]:
    """Channels may run along either axis. Any scale will do, since the front end sets the level."""
    if not isinstance(given, list | tuple) or len(given) != 2 or not isinstance(given[1], Real):
        raise InputError("give a recording as a file, or as (waveform, rate)")
    waveform, rate = np.atleast_2d(_array(given[0]).squeeze()), int(given[1])  # type: ignore[call-overload]
    waveform = waveform.T if len(waveform) > waveform.shape[1] else waveform
    if waveform.ndim != 2 or len(waveform) > MAX_CHANNELS:
        raise InputError(f"a waveform cannot have the shape {waveform.shape}")
    Header(rate, len(waveform), waveform.shape[1] / max(rate, 1)).check(channel)
    if not np.isfinite(waveform).all():
        raise InputError("the recording has samples that are not finite")
    full_scale = 1 if waveform.dtype.kind == "f" else np.iinfo(waveform.dtype).max + 1
    chosen = waveform if channel is None else waveform[[channel]]
    return np.ascontiguousarray(chosen / full_scale, np.float32), rate


def _levels(given: Any) -> np.ndarray:
    """An array is grey, RGB or RGBA, with its channels first or last, and up to 1 or to 255."""
    if isinstance(given, Image.Image):
        return images.levels_of(given)
    pixels = _array(given).squeeze()
    if pixels.ndim == 3 and pixels.shape[2] not in (3, 4):
        pixels = pixels.transpose(1, 2, 0)
    if not pixels.size or not (pixels.ndim == 2 or pixels.shape[2:] in ((3,), (4,))):
        raise InputError(f"a photograph cannot have the shape {np.shape(given)}")
    white = next((w for w in (1, 255, 65535) if pixels.max() <= w * 1.01), 0)
    if not white or pixels.min() < -0.01 * white:
        raise InputError("a photograph's levels must lie from 0 to 1, or to 255")
    eight_bits = (pixels * (255 / white)).round().clip(0, 255).astype(np.uint8)
    return images.levels_of(Image.fromarray(eight_bits))


def _vector(given: Any) -> np.ndarray:
    if (vector := _array(given).squeeze()).ndim != 1:
        raise InputError(f"it has shape {np.shape(given)}, not that of one vector")
    return vector.astype(np.float32)
