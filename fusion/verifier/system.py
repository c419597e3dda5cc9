"""A trained system, and opening a saved one."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor, nn

from fusion import format1
from fusion.errors import InputError, blaming
from fusion.frontends import FrontEnd, front_end_for
from fusion.io.checkpoints import load_tensors, restore, save_module, unpack
from fusion.io.run_folder import BEST, MODEL_FILE
from fusion.matchers.base import Matcher
from fusion.matchers.encoders.saved import relocate
from fusion.model.network import FusionNetwork
from fusion.model.tree import FUSED
from fusion.registry import RegisteredModule
from fusion.tensors import choose_device
from fusion.training.calibration import gallery_rise
from fusion.training.fusion_model import STALE, FusionModel, Scores
from fusion.training.quality import enrolment_quality, probe_quality
from fusion.verifier.acquisition import Acquired, acquire
from fusion.verifier.export import export_network
from fusion.verifier.gallery import Gallery
from fusion.verifier.template import File, Template
from fusion.verifier.verdict import Verdict, contributions
from fusion.verifier.weights import WeightsDigest

EXPLAINED = 5  # Only so many of a gallery's best get their contributions.

Channel = int | str | None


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
        self._digest_of: dict[str, WeightsDigest] = defaultdict(WeightsDigest)
        self._last_gallery: Gallery | None = None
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

    def recalibrate(self, trials: Scores, labels: Any = None) -> None:
        """Fit the calibration and thresholds to labelled trials that were not trained on."""
        self.fusion.recalibrate(trials, labels)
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

    def export(self, path: File, quality: bool = False) -> None:
        """Write the fusion as `.onnx` or `.pt2`: scores in, and the ratio and the decision out.

        With `quality`, a model that reads measures of quality takes them as a second input.
        """
        self.fusion.require_calibrated()
        export_network(self.network, Path(path), quality)

    @torch.no_grad()
    def enrol(self, channel: Channel = None, **samples: Any) -> Template:
        """A template from one or more samples of each modality: `enrol(voice=[a, b], face=c)`."""
        features, measures, _ = self._acquire(samples, channel).require_usable()
        models = {name: self.matchers[name].enrol(found) for name, found in features.items()}
        digests = self.matcher_digests()
        made_by = {name: digests[name] for name in models}
        return Template(models, made_by, enrolment_quality(self.front_ends, measures))

    @torch.no_grad()
    def verify(self, claim: Template | File, channel: Channel = None, **samples: Any) -> Verdict:
        """Whether the samples are of the person enrolled as `claim`, a template or its file.

        A modality that is left out is fused as missing. An unusable sample means a rejection.
        """
        [(_, verdict)] = self._search(self._gallery([claim]), self._acquire(samples, channel))
        return verdict

    @torch.no_grad()
    def identify(
        self, gallery: Mapping[Any, Template | File], channel: Channel = None, **samples: Any
    ) -> list[tuple[Any, Verdict]]:
        """Each name's verdict, the best first, at a threshold that rises with their number.

        What is worked out for a gallery of templates is kept until another is given.
        """
        if not isinstance(gallery, Mapping):
            raise InputError("give the gallery as {name: template}")
        names, acquired = list(gallery), self._acquire(samples, channel)
        if not names:
            return []
        self._last_gallery = self._gallery(list(gallery.values()))
        ranked = self._search(self._last_gallery, acquired)
        return [(names[row], verdict) for row, verdict in ranked]

    def features(self, channel: Channel = None, **samples: Any) -> dict[str, list[Tensor]]:
        """What each matcher enrols and scores, for a training loop of your own."""
        return self._acquire(samples, channel).require_usable().features

    def matcher_digests(self) -> dict[str, str]:
        return {name: self._digest_of[name](matcher) for name, matcher in self.matchers.items()}

    def _acquire(self, samples: Mapping[str, Any], channel: Channel) -> Acquired:
        return acquire(self.front_ends, self.matchers, samples, channel, self.network.line.device)

    def _gallery(self, claims: Sequence[Template | File]) -> Gallery:
        templates = [c if isinstance(c, Template) else Template.load(c) for c in claims]
        gallery, digests, line = self._last_gallery, self.matcher_digests(), self.network.line
        if gallery is None or not gallery.holds(templates, digests, line.device):
            gallery = Gallery(templates, self.matchers, digests, self.network.tree.measures, line)
        if digests != self.calibrated_for_:
            raise InputError(STALE)
        return gallery

    def _search(self, gallery: Gallery, probe: Acquired) -> list[tuple[int, Verdict]]:
        """Each template's place and verdict, the best first."""
        scores, count = gallery.scores(probe.features), len(gallery.templates)
        measured = probe_quality(self.front_ends, probe.measures).items()
        quality = gallery.quality | {n: torch.full_like(gallery.blank, v) for n, v in measured}
        tables = self.fusion.tables(scores | quality)
        self.fusion.require_calibrated()
        rise = gallery_rise(self.network, self.fusion.held_out_, count)
        decisions = self.network.decide(*tables, rise=rise)
        decisions = decisions.without(torch.full_like(decisions.accept, bool(probe.problems)))

        steps = scores | decisions.steps
        llr = steps.pop(FUSED)
        order = llr.nan_to_num(-math.inf).argsort(descending=True, stable=True)
        best = (table[order[:EXPLAINED]] for table in tables)
        shares = [] if probe.problems else contributions(self.network, *best)
        problems = {modality: reason for modality, (_, reason) in probe.problems.items()}

        ratios, accepts = llr.tolist(), decisions.accept.tolist()
        thresholds = decisions.threshold.tolist()
        step_scores = torch.stack(list(steps.values()), 1).tolist()
        ranked = []
        for rank, row in enumerate(order.tolist()):
            named = dict(zip(steps, step_scores[row], strict=True))
            share = shares[rank] if rank < len(shares) else {}
            verdict = Verdict(ratios[row], accepts[row], named, problems, thresholds[row], share)
            ranked.append((row, verdict))
        return ranked


def model_path(run: File) -> Path:
    """The model file of a run's folder, or of a sweep's winner."""
    path = Path(run).expanduser()
    if (path / BEST).is_dir() and not (path / MODEL_FILE).exists():
        path = path / BEST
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
