"""Matchers that embed each sample with a neural network."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from fusion.errors import InputError, require_choice
from fusion.frontends.base import FACE, VOICE, Wants
from fusion.frontends.recordings import Speech
from fusion.matchers.back_end import AUTO, BackEnd, Recipe
from fusion.matchers.embedding import VectorMatcher
from fusion.matchers.encoders import inputs
from fusion.matchers.encoders.inputs import Input, Shape
from fusion.matchers.encoders.network_file import NetworkFile

WINDOWS_AT_ONCE = 32


class Encoder(VectorMatcher):
    """Each sample goes through the network alone, so that no score depends on padding or a batch.

    Args:
        model: A module, a .onnx or .pt2 file, or `owner/name[/file][@revision]` on the hub.
        input: What the network takes, or `auto` if its file's shape tells.
        sha256: A file with another hash is refused.

    Attributes:
        trainable: Whether the network came with parameters to train. The features are then its
            inputs, and `embed` runs it. Otherwise they are its vectors.
    """

    known_inputs: ClassVar[Mapping[str, Input]]

    def __init__(
        self,
        model: str | os.PathLike[str] | nn.Module,
        input: str = AUTO,
        sha256: str | None = None,
        back_end: BackEnd | None = None,
    ) -> None:
        super().__init__(back_end)
        require_choice(self.registered_name, "input", input, (AUTO, *self.known_inputs))
        self.shape: Shape | None = None
        if isinstance(model, nn.Module):
            self.network, self.sha256 = model.eval(), None
            self.model: Any = {"module": type(model).__name__, "layers": _layers(model)}
        elif isinstance(model, str | os.PathLike):
            self.network = file = NetworkFile(os.fspath(model), sha256)
            self.model, self.sha256, self.shape = file.name, file.sha256, file.shape
        else:
            kinds = "a .onnx file, a .pt2 file or a name on the Hugging Face hub"
            raise InputError(f"{self.registered_name}: model must be {kinds}, not {model!r}")
        self.input = self._chosen_input(input)
        self.trainable = any(weights.requires_grad for weights in self.network.parameters())

    def _chosen_input(self, given: str) -> str:
        names = list(self.known_inputs) if given == AUTO else [given]
        place = self.registered_name
        fitting = [n for n in names if not self.shape or self.known_inputs[n].fits(self.shape)]
        if not fitting:
            ours = (f"{n} is {_written((None, *self.known_inputs[n].shape))}" for n in names)
            theirs = f"{self.model} takes {_written(self.shape or ())}"
            raise InputError(f"{place}: {theirs}, but the input {' and '.join(ours)}")
        if len(fitting) > 1:
            choices = " or ".join(f"input={name}" for name in fitting)
            raise InputError(f"{place}: the network does not show what it takes; give it {choices}")
        return fitting[0]

    def encoder_state(self) -> list[Any]:
        if self.trainable:
            return [self.input]
        return [self.input, self.sha256 or [self.model, self.network.state_dict()]]

    def extract(self, samples: Sequence[Tensor]) -> list[Tensor]:
        return [self._features(sample) for sample in samples]

    def _features(self, sample: Tensor) -> Tensor:
        if not len(sample):
            return sample.new_empty(0, 1)
        rows = torch.atleast_2d(self.known_inputs[self.input].make(sample)).flatten(1)
        if self.trainable:
            return rows
        vector = self._vector(rows)
        return vector if vector.isfinite().all() and vector.any() else vector[:0]

    def embed(self, features: Sequence[Tensor]) -> Tensor:
        if not self.trainable:
            return super().embed(features)
        if not torch.is_grad_enabled():
            return torch.cat([self._vector(rows) for rows in features])
        # Running each sample again for its gradients keeps one's activations in memory, not all.
        return torch.cat([checkpoint(self._vector, rows, use_reentrant=False) for rows in features])

    def refit(self, features: Sequence[Tensor], subjects: Sequence[int]) -> Self:
        if self.trainable:
            recipe = Recipe(*self.back_end.recipe_)
            with torch.no_grad():
                self.back_end.fit(self.embed(features), subjects).use(recipe)
        return self

    def _vector(self, rows: Tensor) -> Tensor:
        """One row: the mean over a recording's windows."""
        kind = self.known_inputs[self.input]
        sample = rows.reshape([size or -1 for size in kind.shape])
        fixed_batch, length = (self.shape or (None, None))[:2]
        windows = inputs.windows(sample, length, kind.rate) if kind.rate else sample[None]
        batches = windows.split(fixed_batch or (WINDOWS_AT_ONCE if length else 1))
        vectors = [self._run(batch, fixed_batch or len(batch)) for batch in batches]
        return torch.cat(vectors).mean(0, keepdim=True)

    def _run(self, batch: Tensor, size: int) -> Tensor:
        """Vectors of a batch, which is filled to the `size` that the network takes."""
        filled = torch.cat([batch, batch[-1:].expand(size - len(batch), *batch.shape[1:])])
        found = self.network(filled.to(next(self.network.parameters(), batch).dtype))
        shape = tuple(found.shape) if isinstance(found, Tensor) else ()
        if shape[:1] != (size,) or sum(side > 1 for side in shape[1:]) != 1:
            given = f"a tensor {shape}" if shape else f"a {type(found).__name__}"
            wanted = f"one vector for each sample, ({size}, values)"
            raise InputError(f"{self.registered_name}: the network gives {given}, not {wanted}")
        return found.flatten(1)[: len(batch)].float()


class VoiceEncoder(Encoder, name="voice_encoder"):
    """`input` is `waveform`, at 16 kHz, or `wespeaker`, for its filter bank."""

    modality = VOICE
    wants = Wants(sample_rate=inputs.SAMPLE_RATE)
    known_inputs = inputs.VOICE_INPUTS

    def extract(self, samples: Speech) -> list[Tensor]:  # type: ignore[override]
        return super().extract(inputs.speech_alone(samples))


class FaceEncoder(Encoder, name="face_encoder"):
    """`input` is `arcface`, for pixels from -1 to 1, or `sface`, for 0 to 255."""

    modality = FACE
    wants = Wants(colour=True, five_point=True)
    known_inputs = inputs.FACE_INPUTS


def _layers(network: nn.Module) -> str:
    """Stands for a module's layout and settings in cache keys, which its weights alone do not."""
    layers = [
        (type(layer).__name__, name, value)
        for layer in network.modules()
        for name, value in vars(layer).items()
        if isinstance(value, int | float | str) and name != "training"
    ]
    return hashlib.sha256(f"{network}{layers}".encode()).hexdigest()


def _written(shape: Shape) -> str:
    return f"({', '.join(str(size or 'any') for size in shape)})"
