"""Multimodal biometric verification: matchers, score fusion and evaluation on tensors."""

import importlib
from typing import Any

# Imported on first use, so that `--help` does not wait for torch.
_EXPORTS = {
    "errors": "InputError",
    "trials": "Trials",
    "metrics.roc": "Roc eer",
    "metrics.costs": "OperatingPoint",
    "metrics.summary": "Summary",
    "evaluation.summary": "summarise",
    "model.fusers.base": "Fuser",
    "model.fusers.logistic": "LogisticFusion",
    "model.fusers.mixture": "MixtureFusion",
    "model.fusers.svm.fuser": "KernelSVM",
    "model.fusers.weighting": "MatcherWeighting",
    "model.normalizers": "HistogramEqualizer ImpostorEqualizer ZScore",
    "model.step": "Step",
    "training.fusion_model": "FusionModel",
    "frontends.base": "Wants",
    "matchers.back_end": "BackEnd",
    "matchers.base": "Matcher",
    "matchers.encoders.matcher": "FaceEncoder VoiceEncoder",
    "matchers.face.nmf": "NMF",
    "matchers.spectrum.gmm": "GMM",
    "frontends.recordings": "track_pitch",
    "io.scores.reader": "read_trials",
    "verifier.system": "System load",
    "verifier.template": "Template",
    "verifier.verdict": "Verdict",
    "classifier": "FusionClassifier",
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}
__all__ = sorted([*_HOMES, "plot"])


def __getattr__(name: str) -> Any:
    if name == "plot":
        return importlib.import_module("fusion.plot")
    if name not in _HOMES:
        raise AttributeError(f"module 'fusion' has no attribute '{name}'")
    return getattr(importlib.import_module(f"fusion.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
