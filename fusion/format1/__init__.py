"""All that only files of format 1 need. Their templates open as they are."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fusion.errors import InputError
from fusion.format1.embedding import PlainCosine
from fusion.format1.svm import MonotoneSVM
from fusion.frontends.base import FACE, VOICE, FrontEnd, Wants
from fusion.frontends.face import as_wanted
from fusion.frontends.levels import FRAME_RATE
from fusion.frontends.recordings import Recording, Speech, as_speech
from fusion.io.checkpoints import restore
from fusion.registry import rebuild
from fusion.training.calibration import calibrate_complete, calibrate_incomplete
from fusion.training.dataset import Dataset

#: A run's config.yaml named its data by an import path.
DATA_KINDS = {
    "fusion.system.score_source.ScoreSource": "scores",
    "fusion.system.sources.CorpusSource": "corpus",
    "fusion.system.sources.Synthetic": "synthetic",
    "fusion.system.sources.LibrispeechOrl": "librispeech_orl",
}
ADDED = [
    *(f"network_.{name}" for name in ("input_lines", "margins", "limits", "required")),
    *(f"network_.{name}" for name in ("poorness", "band_edges", "band_rises")),
    *(f"held_out_.{name}" for name in ("low_genuine", "high_impostors", "quality", "degraded")),
]
RENAMED = {
    r"^fusion\.(steps|sign|finite_range|fences)": r"fusion.network_.tree.\1",
    r"^fusion\.(line|threshold)": r"fusion.network_.\1",
    r"^fusion\.fold_trees\.(\d+)": r"fusion.held_out_.trees.\1.steps",
    r"^fusion\.dev_": "fusion.held_out_.",
}
ONSET = 0.1  # A cropped probe begins where the signal first reaches this share of its peak.


class WholeRecordings(FrontEnd, name="whole_recordings"):
    """Format 1's matchers were trained on the mean of the channels, whatever it held."""

    def forward(self, samples: Sequence[Recording]) -> list[Any]:
        return [_cropped(s._replace(waveform=s.waveform.mean(0, keepdim=True))) for s in samples]

    def batch(self, samples: Sequence[Recording], wants: Wants) -> Speech:
        return as_speech(samples, wants)


def _cropped(sample: Recording) -> Recording:
    """Of one channel, the `seconds` from the first sound."""
    waveform, rate, words, seconds, _ = sample
    waveform = waveform[0] if waveform.numel() else waveform.new_zeros(rate // FRAME_RATE)
    if seconds is not None:
        start = int((waveform.abs() >= ONSET * waveform.abs().max()).byte().argmax())
        waveform = waveform[start : start + max(1, round(seconds * rate))]
        words = None if words is None else words - start / rate
    return Recording(waveform[None], rate, words)


class WholePhotographs(FrontEnd, name="whole_photographs"):
    """And on photographs as they came."""

    def batch(self, samples: Sequence[Tensor], wants: Wants) -> list[Tensor]:
        return [as_wanted(image, wants) for image in samples]


def data_settings(data: dict[str, Any]) -> dict[str, Any]:
    target = data.pop("_target_", None)
    return data if target is None else {"kind": DATA_KINDS.get(target, target), **data}


def refuse_changed_corpus(system: Any, dataset: Dataset) -> None:
    """Format 1 knew its training people only by dealing the very same list of files again."""
    corpus = dataset.matching.corpus if dataset.matching else None
    if corpus is None or corpus.own_split or system.seen_ is not None:
        return
    if corpus.identity != system.corpus:
        raise InputError(
            f"{corpus.root}: its files have changed, and this model is too old to tell whom it was "
            "trained on; train it again, or give data.root=DIR with new people only"
        )


@torch.no_grad()
def restore_system(description: dict[str, Any], state: dict[str, Tensor]) -> Any:
    """Incomplete trials were calibrated when first met, so that is done now, from the same data."""
    description = _with_learned(description)
    far, thresholds = state.pop("fusion.far"), state.pop("fusion.plain_thresholds")
    model = description["settings"]["fusion"]
    inputs, folds = len(model["settings"]["inputs"]), len(model["settings"]["fold_trees"])
    _describe_network(model, thresholds.tolist())
    _describe_front_ends(description["settings"])
    unlimited = far.new_tensor([-torch.inf, torch.inf])  # Neither scores nor ratios were limited.
    state["fusion.fences"] = unlimited[:, None].repeat(1, inputs)
    added = {f"fusion.{name}": far[:0] for name in ADDED}
    system = restore(description, _renamed(state, folds) | added)

    network, dev, line = system.network, system.fusion.held_out_, system.network.line
    dev.quality, dev.degraded = dev.scores[:, :0], torch.zeros_like(dev.genuine)
    calibrate_complete(network, dev, dev.scores, dev.outputs()[:, -1], dev.genuine)
    network.line, network.limits = line, unlimited
    calibrate_incomplete(network, dev, float(far) or 1 / (dev.impostors + 1))
    system.fusion.calibrated_for_ = system.fusion.weights_digest()
    system.calibrated_for_, system.seen_ = system.matcher_digests(), None
    return system


def _describe_network(model: dict[str, Any], thresholds: list[float]) -> None:
    """Move the fitted trees from the model's settings to what it has learned."""
    settings = model["settings"]
    inputs, steps = settings.pop("inputs"), settings["steps"]
    fold_trees = [_part("tree", inputs=inputs, steps=tree) for tree in settings.pop("fold_trees")]
    names = inputs + [step["settings"]["name"] for step in steps[:-1]]
    model["learned"] = {
        "network_": _part("network", tree=_part("tree", inputs=inputs, steps=steps)),
        "held_out_": _part("held_out", trees=fold_trees, unit=settings.pop("fold_unit")),
        "thresholds_": dict(zip(names, thresholds, strict=True)),
        "finetune_steps_": settings["finetune_steps"],
    }


def _describe_front_ends(system: dict[str, Any]) -> None:
    modalities = {rebuild(matcher).modality for matcher in system["matchers"].values()}
    whole = {VOICE: "whole_recordings", FACE: "whole_photographs"}
    system["front_ends"] = {m: _part(whole.get(m, "vectors")) for m in modalities}


def _renamed(state: dict[str, Tensor], folds: int) -> dict[str, Tensor]:
    """Under today's names. Each fold's tree now has its own copy of what all of them shared."""
    state = state | {
        f"fusion.held_out_.trees.{fold}.{name}": state[f"fusion.{name}"]
        for fold in range(folds)
        for name in ("sign", "finite_range", "fences")
    }
    for old, new in RENAMED.items():
        state = {re.sub(old, new, name): tensor for name, tensor in state.items()}
    return state


def _part(name: str, **settings: Any) -> dict[str, Any]:
    return {"part": name, "settings": settings, "learned": {}}


def _with_learned(value: Any) -> Any:
    """Format 1 kept what `fit` chose among the settings."""
    if isinstance(value, list):
        return [_with_learned(item) for item in value]
    if not isinstance(value, dict):
        return value
    value = {key: _with_learned(item) for key, item in value.items()}
    if value.keys() == {"part", "settings"}:
        settings, value["learned"] = value["settings"], {}
        if value["part"] == "svm" and settings["kernel"] == "monotone":
            return _part(MonotoneSVM.registered_name, C=settings["C"])
        if value["part"] == "svm":
            value["learned"] = {"C_": settings["C"], "gamma_": settings["gamma"]}
        elif value["part"] == PlainCosine.registered_name:
            value["learned"] = {"size_": settings.pop("size")}
    return value
