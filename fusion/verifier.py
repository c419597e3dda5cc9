"""A trained system: what `fusion.load` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from fusion.datasets.manifest import channel_number
from fusion.datasets.sample import Sample
from fusion.errors import InputError, blaming
from fusion.io.checkpoints import digest, load_part, load_tensors, save_part, save_tensors
from fusion.io.run_folder import BEST, MODEL_FILE
from fusion.matchers.base import Matcher
from fusion.model.topology import FUSED
from fusion.registry import Part
from fusion.tensors import choose_device
from fusion.training.features import extract
from fusion.training.fusion_model import FusionModel
from fusion.training.scoring import enrol
from fusion.trials import Trials

File = str | PathLike[str]
Files = File | Sequence[File]


@dataclass(frozen=True)
class Template:
    """One person's model for each matcher, and which weights made it."""

    models: dict[str, Tensor]
    made_by: dict[str, str]

    def save(self, path: File) -> None:
        save_tensors(Path(path), self.models, {"template": self.made_by})

    @classmethod
    def load(cls, path: File) -> "Template":
        models, content = load_tensors(Path(path))
        if not isinstance(content, dict) or "template" not in content:
            raise InputError(f"{path}: it is not a template")
        return cls(models, content["template"])


@dataclass(frozen=True)
class Verdict:
    """`llr` is the natural-log likelihood ratio. It and any of the `scores` are NaN if missing."""

    llr: float
    accept: bool
    scores: dict[str, float]


class System(Part, name="system"):
    """Matchers (none, if trained on score files) and the model that fuses their scores.

    `corpus` is the identity of the corpus that it was trained on.
    """

    def __init__(
        self, fusion: FusionModel, matchers: Mapping[str, Matcher] | None = None, corpus: str = ""
    ) -> None:
        super().__init__()
        self.fusion, self.corpus = fusion, corpus
        self.matchers: Any = nn.ModuleDict(matchers)

    @property
    def inputs(self) -> list[str]:
        return self.fusion.inputs

    def forward(self, scores: Trials | Mapping[str, Tensor] | Tensor) -> Tensor:
        """The log-likelihood ratio of named scores, or of (trials, inputs) in `inputs` order."""
        return self.fusion(scores)

    def save(self, path: File) -> None:
        save_part(Path(path), self)

    @torch.no_grad()
    def enrol(self, channel: int | str | None = None, **files: Files) -> Template:
        """A template from one or more files of each modality: `enrol(voice=[a, b], face=c)`."""
        models = {}
        for name, features in self._features(files, channel).items():
            if (model := enrol(self.matchers[name], features)) is None:
                given = files[self.matchers[name].modality]
                raise InputError(f"{given}: there is nothing in it for the {name} matcher to enrol")
            models[name] = model
        return Template(models, {name: self._weights(name) for name in models})

    @torch.no_grad()
    def verify(
        self, claim: Template | File, channel: int | str | None = None, **files: Files
    ) -> Verdict:
        """Whether the files are of the person enrolled as `claim`, a template or its file."""
        template = claim if isinstance(claim, Template) else Template.load(claim)
        for name, weights in template.made_by.items():
            if name not in self.matchers or weights != self._weights(name):
                raise InputError(f"the template was made by another {name} matcher; enrol again")
        missing = self.fusion.sign.new_tensor(torch.nan)
        scores = {c: missing for name, m in self.matchers.items() for c in m.columns(name)}
        for name, features in self._features(files, channel).items():
            probes, matcher = [rows for rows in features if len(rows)], self.matchers[name]
            if probes and name in template.models:
                found = matcher(probes, [template.models[name].to(missing.device)]).double()
                scores |= dict(zip(matcher.columns(name), found[:, 0].mean(0), strict=True))
        decisions = self.fusion.decide({name: score[None] for name, score in scores.items()})
        steps = {name: float(score) for name, score in (scores | decisions.steps).items()}
        return Verdict(steps.pop(FUSED), bool(decisions.accept), steps)

    def _weights(self, name: str) -> str:
        return digest(sorted(self.matchers[name].state_dict().items()))

    def _features(
        self, files: Mapping[str, Any], channel: int | str | None
    ) -> dict[str, list[Tensor]]:
        known = sorted({matcher.modality for matcher in self.matchers.values()})
        if not known:
            raise InputError("this model was trained on score files, so it has no matchers")
        listed = {
            m: [f] if isinstance(f, str | PathLike) else list(f or ()) for m, f in files.items()
        }
        if not any(listed.values()) or set(files) - set(known):
            raise InputError(f"give files as {', '.join(f'{modality}=' for modality in known)}")
        side = channel_number("" if channel is None else str(channel))
        features: dict[str, list[Tensor]] = {}
        for modality, paths in listed.items():
            if paths:
                matchers = {n: m for n, m in self.matchers.items() if m.modality == modality}
                samples = [Sample(Path(path), modality, channel=side) for path in paths]
                features |= extract(matchers, [s.read(self.fusion.sign.device) for s in samples])
                for name, matcher in matchers.items():
                    for path, rows in zip(paths, features[name], strict=True):
                        with blaming(path):
                            matcher.check(rows)
        return features


def model_path(run: File) -> Path:
    """The model file of a run's folder, or of a sweep's winner."""
    path = Path(run).expanduser()
    path = path / BEST if (path / BEST).is_dir() and not (path / MODEL_FILE).exists() else path
    return path / MODEL_FILE if path.is_dir() else path


def load(run: File, device: str | torch.device = "cpu") -> System:
    """The system that a run folder or a model file holds."""
    system = load_part(model_path(run))
    if not isinstance(system, System):
        raise InputError(f"{model_path(run)}: it is not a model")
    return system.to(choose_device(device)).eval()
