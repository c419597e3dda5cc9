"""Telling a saved system where its encoders' networks are."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn

from fusion.errors import InputError
from fusion.matchers.encoders.matcher import Encoder
from fusion.registry import REGISTRY


def relocate(matchers: Mapping[str, Any], networks: Any) -> None:
    """Put files or modules, given by name, into the descriptions of saved matchers."""
    encoders = {
        name: matcher["settings"]
        for name, matcher in matchers.items()
        if issubclass(REGISTRY.get(matcher["part"], object), Encoder)
    }
    if not isinstance(networks, Mapping) or networks.keys() - encoders.keys():
        names = ", ".join(encoders) or "it has none"
        raise InputError(f"encoders must map names of its encoders ({names}) to files or modules")
    for name, settings in encoders.items():
        _check_stand_in(name, settings, given := networks.get(name))
        if given is not None:
            settings["model"] = given


def _check_stand_in(name: str, settings: Mapping[str, Any], given: Any) -> None:
    saved, was_module = settings["model"], settings["sha256"] is None
    if was_module:
        if not isinstance(given, nn.Module):
            raise InputError(
                f"{name} is a module of the class {saved['module']}, whose code is not saved; "
                f"give one to hold its weights, as encoders={{'{name}': MODULE}}"
            )
    elif isinstance(given, nn.Module):
        raise InputError(f"{name} is the file {saved}, so a module cannot take its place")
    elif not given and Path(saved).is_absolute() and not Path(saved).exists():
        raise InputError(f"{saved} is missing; say where it is, as encoders={{'{name}': FILE}}")
