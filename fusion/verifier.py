"""A trained system: what `fusion.load` returns."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn

from fusion import format1
from fusion.datasets.manifest import channel_number
from fusion.datasets.protocol import as_evidence
from fusion.datasets.sample import VIDEO, Sample
from fusion.datasets.videos import refusals, sound_and_picture
from fusion.errors import InputError, blaming
from fusion.frontends import FACE, VOICE, FrontEnd, front_end_for
from fusion.frontends.base import Measures
from fusion.io.checkpoints import digest, load_tensors, restore, save_module, save_tensors, unpack
from fusion.io.run_folder import BEST, MODEL_FILE
from fusion.matchers.base import Matcher, extract, problem_with
from fusion.matchers.encoders.saved import relocate
from fusion.model.network import FusionNetwork
from fusion.model.tree import FUSED
from fusion.registry import RegisteredModule
from fusion.tensors import choose_device
from fusion.training.fusion_model import STALE, FusionModel, Scores
from fusion.training.quality import enrolment_quality, probe_quality
from fusion.trials import Trials

File = str | PathLike[str]
Files = File | Sequence[File]
NOTHING = "neither speech nor a face was found"


@dataclass(frozen=True)
class Template:
    """One person's model for each matcher, which weights made it, and its samples' quality."""

    models: dict[str, Tensor]
    made_by: dict[str, str]
    quality: dict[str, float] = field(default_factory=dict)

    def save(self, path: File) -> None:
        save_tensors(Path(path), self.models, {"template": self.made_by, "quality": self.quality})

    @classmethod
    def load(cls, path: File) -> "Template":
        models, content, _ = load_tensors(Path(path))
        if not isinstance(content, dict) or "template" not in content:
            raise InputError(f"{path}: it is not a template")
        return cls(models, content["template"], content.get("quality", {}))


@dataclass(frozen=True)
class Verdict:
    """`llr` is the natural-log likelihood ratio. It and any of the `scores` are NaN if missing."""

    llr: float
    accept: bool
    scores: dict[str, float]
    problems: dict[str, str]


class Acquired(NamedTuple):
    """Each matcher's features; each modality's measures, or its problem bare and with its file."""

    features: dict[str, list[Tensor]]
    measures: dict[str, list[Measures]]
    problems: dict[str, tuple[str, str]]


class System(RegisteredModule, name="system"):
    """Front ends and matchers (none, if trained on score files), and the model that fuses them.

    `corpus` is the identity of the corpus that it was trained on.

    Attributes:
        calibrated_for_: Stands for each matcher's weights that the thresholds fit.
        seen_: Fingerprints of some files of each person who was trained on, if they are known.
    """

    calibrated_for_: dict[str, str]
    seen_: list[str] | None

    def __init__(
        self,
        fusion: FusionModel,
        matchers: Mapping[str, Matcher] | None = None,
        corpus: str = "",
        front_ends: Mapping[str, FrontEnd] | None = None,
    ) -> None:
        super().__init__()
        self.fusion, self.corpus = fusion, corpus
        self.matchers = cast(Mapping[str, Matcher], nn.ModuleDict(matchers))
        usual = {m.modality: front_end_for(m.modality) for m in self.matchers.values()}
        self.front_ends = cast(Mapping[str, FrontEnd], nn.ModuleDict(front_ends or usual))
        self.calibrated_for_, self.seen_ = self.matcher_digests(), []
        self.eval()

    @property
    def inputs(self) -> list[str]:
        return self.fusion.inputs

    @property
    def network(self) -> FusionNetwork:
        """The fusion alone, which `torch.export` takes."""
        return self.fusion.network_

    def forward(self, scores: Scores) -> Tensor:
        """The log-likelihood ratio of named scores, or of (trials, inputs) in `inputs` order."""
        return self.fusion(scores)

    def decide(self, scores: Scores) -> Tensor:
        """Whether each trial is accepted."""
        return self.fusion.decide(scores).accept

    def recalibrate(self, trials: Trials) -> None:
        """Fit the calibration and thresholds to labelled trials that were not trained on."""
        self.fusion.recalibrate(trials)
        self.calibrated_for_ = self.matcher_digests()

    def require(self, names: Sequence[str]) -> None:
        """From now on, reject a trial that lacks any of these modalities, matchers or scores."""
        modality = {c: m.modality for name, m in self.matchers.items() for c in m.columns(name)}
        aliases = [
            {score, score.split(".")[0], modality.get(score, score)} for score in self.inputs
        ]
        if unknown := [name for name in names if not any(name in known for known in aliases)]:
            choices = ", ".join(sorted(set().union(*aliases)))
            raise InputError(f"require: the model has no '{unknown[0]}'; choose from {choices}")
        rows = [[name in known for known in aliases] for name in names]
        self.network.required = self.network.line.new_tensor(rows)

    def save(self, path: File) -> None:
        save_module(Path(path), self)

    @torch.no_grad()
    def enrol(self, channel: int | str | None = None, **files: Files) -> Template:
        """A template from one or more files of each modality: `enrol(voice=[a, b], face=c)`."""
        features, measures, problems = self._acquire(files, channel)
        if problems:
            raise InputError(next(iter(problems.values()))[1])
        models = {name: self.matchers[name].enrol(found) for name, found in features.items()}
        digests = self.matcher_digests()
        made_by = {name: digests[name] for name in models}
        return Template(models, made_by, enrolment_quality(self.front_ends, measures))

    @torch.no_grad()
    def verify(
        self, claim: Template | File, channel: int | str | None = None, **files: Files
    ) -> Verdict:
        """Whether the files are of the person enrolled as `claim`, a template or its file.

        A modality that is left out is fused as missing. A file that is unusable means a rejection.
        """
        template = claim if isinstance(claim, Template) else Template.load(claim)
        digests = self.matcher_digests()
        for name, weights in template.made_by.items():
            if weights != digests.get(name):
                raise InputError(f"the template was made by another {name} matcher; enrol again")
        if digests != self.calibrated_for_:
            raise InputError(STALE)
        missing = self.network.line.new_tensor(torch.nan)
        scores = {c: missing for name, m in self.matchers.items() for c in m.columns(name)}
        features, measures, problems = self._acquire(files, channel)
        for name, probes in features.items():
            if name in template.models and self.matchers[name].modality not in problems:
                found = self.matchers[name](probes, [template.models[name].to(missing.device)])
                columns = self.matchers[name].columns(name)
                scores |= dict(zip(columns, found[:, 0].double().mean(0), strict=True))
        unknown = enrolment_quality(self.front_ends, {})
        quality = probe_quality(self.front_ends, measures) | unknown | template.quality
        trial = scores | {name: missing.new_tensor(value) for name, value in quality.items()}
        decisions = self.fusion.decide({name: value[None] for name, value in trial.items()})
        steps = {name: float(score) for name, score in (scores | decisions.steps).items()}
        llr, reasons = steps.pop(FUSED), {modality: why for modality, (why, _) in problems.items()}
        if problems:
            return Verdict(math.nan, False, steps, reasons)
        return Verdict(llr, bool(decisions.accept), steps, reasons)

    def features(self, channel: int | str | None = None, **files: Files) -> dict[str, list[Tensor]]:
        """What each matcher enrols and scores, for a training loop of your own."""
        features, _, problems = self._acquire(files, channel)
        if problems:
            raise InputError(next(iter(problems.values()))[1])
        return features

    def matcher_digests(self) -> dict[str, str]:
        return {name: digest(sorted(m.state_dict().items())) for name, m in self.matchers.items()}

    def _acquire(self, files: Mapping[str, Any], channel: int | str | None) -> Acquired:
        if not self.matchers:
            raise InputError("this model was trained on score files, so it has no matchers")
        kinds = {*self.front_ends, *[VIDEO] * bool({VOICE, FACE} & set(self.front_ends))}
        listed = {m: [f] if isinstance(f, str | PathLike) else f for m, f in files.items() if f}
        if not listed or set(files) - kinds:
            raise InputError(f"give files as {', '.join(f'{m}=' for m in sorted(kinds))}")
        side = channel_number("" if channel is None else str(channel))
        given = [
            Sample(Path(p), m, name=str(p), channel=side) for m, own in listed.items() for p in own
        ]
        features, measures, problems = acquired = Acquired({}, {}, {})
        for modality, samples in as_evidence(sound_and_picture(given)).items():
            if not (matchers := {n: m for n, m in self.matchers.items() if m.modality == modality}):
                continue
            decoded = [sample.read(self.network.line.device) for sample in samples]
            extracted, reasons = extract(self.front_ends[modality], matchers, decoded), {}
            for name, found in reversed(extracted.features.items()):
                for sample, rows in zip(samples, found, strict=True):
                    with blaming(sample.path):
                        if isinstance(rows, Tensor):
                            matchers[name].check(rows)
                    if problem := problem_with(rows, name, matchers[name]):
                        reasons[sample] = problem.reason
            usable = [number for number, sample in enumerate(samples) if sample not in reasons]
            if refused := refusals(samples, reasons):
                sample, why = next(iter(refused.items()))
                problems[modality] = why, f"{sample.path}: {why}"
            elif usable:
                measures[modality] = [extracted.measures[number] for number in usable]
                for name, found in extracted.features.items():
                    features[name] = [cast(Tensor, found[number]) for number in usable]
        if not features and not problems:
            problems[VIDEO] = NOTHING, f"{given[0].path}: {NOTHING}"
        return acquired


def model_path(run: File) -> Path:
    """The model file of a run's folder, or of a sweep's winner."""
    path = Path(run).expanduser()
    path = path / BEST if (path / BEST).is_dir() and not (path / MODEL_FILE).exists() else path
    return path / MODEL_FILE if path.is_dir() else path


def load(
    run: File,
    device: str | torch.device = "cpu",
    encoders: Mapping[str, File | nn.Module] | None = None,
) -> System:
    """The system that a run folder or a model file holds.

    `encoders` gives, by its matcher's name, a network's file that has moved, or the module that is
    to hold a network's saved weights.
    """
    checkpoint = load_tensors(path := model_path(run))
    with blaming(path):
        description, state = unpack(checkpoint)
        if description["part"] != System.registered_name:
            raise InputError("it is not a model")
        relocate(description["settings"]["matchers"], encoders or {})
        rebuild = format1.restore_system if checkpoint.version == 1 else restore
        system = rebuild(description, state)
    return system.to(choose_device(device)).eval()
