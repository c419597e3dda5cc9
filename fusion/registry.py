"""Modules that can be saved under a registered name and rebuilt without running foreign code."""

import inspect
import math
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor, nn

from fusion.errors import InputError


class Part(nn.Module):
    """A module whose constructor arguments are attributes of the same names.

    `class Mine(Part, name="mine")` registers it. Learned tensors start empty and take their
    shapes from `fit` or `load_state_dict`.
    """

    registry: ClassVar[dict[str, type["Part"]]] = {}
    registered_name: ClassVar[str]

    if TYPE_CHECKING:  # Learned tensors are declared at run time.

        def __getattr__(self, name: str) -> Any: ...

    def __init_subclass__(cls, name: str | None = None) -> None:
        if name is not None:
            cls.registered_name = name
            Part.registry[name] = cls

    def declare(self, parameters: str = "", buffers: str = "") -> None:
        """Create empty learned tensors from space-separated names."""
        for name in parameters.split():
            self.register_parameter(name, nn.Parameter(torch.empty(0, device="cpu")))
        for name in buffers.split():
            self.register_buffer(name, torch.empty(0, device="cpu"))

    def learn(self, **values: Tensor) -> None:
        """Set declared tensors, whatever their shape, dtype and device."""
        for name, value in values.items():
            value = value.detach().clone(memory_format=torch.contiguous_format)
            setattr(self, name, nn.Parameter(value) if name in self._parameters else value)

    def settings(self) -> dict[str, Any]:
        names = [] if type(self).__init__ is nn.Module.__init__ else _arguments(type(self))
        return {name: getattr(self, name) for name in names}

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        for name, own in [*self._parameters.items(), *self._buffers.items()]:
            saved = state.get(prefix + name)
            if saved is not None and own is not None and own.shape != saved.shape:
                self.learn(**{name: saved.to(own.device)})
        super()._load_from_state_dict(state, prefix, *rest)


def _arguments(part: type[Part]) -> list[str]:
    return list(inspect.signature(part.__init__).parameters)[1:]


def describe(value: Any) -> Any:
    """A part and its settings, nested to any depth, as JSON data."""
    if isinstance(value, Part):
        return {"part": value.registered_name, "settings": describe(value.settings())}
    if isinstance(value, dict | nn.ModuleDict):
        return {key: describe(item) for key, item in value.items()}
    if isinstance(value, list | tuple | nn.ModuleList):
        return [describe(item) for item in value]
    return value


def rebuild(description: Any) -> Any:
    """The inverse of `describe`, with learned tensors still empty."""
    if isinstance(description, list):
        return [rebuild(item) for item in description]
    if not isinstance(description, dict):
        return description
    if description.keys() != {"part", "settings"}:
        return {key: rebuild(item) for key, item in description.items()}
    name = description["part"]
    if name not in Part.registry:
        raise InputError(f"it uses the part '{name}': import the module that defines it first")
    return Part.registry[name](**rebuild(description["settings"]))


def require_positive(part: str, most: Any = math.inf, **settings: Any) -> None:
    for name, value in settings.items():
        number = isinstance(value, int | float) and not isinstance(value, bool)
        if not number or not 0 < value <= most or math.isinf(value):
            limit = f" up to {most:g}" if most < math.inf else ""
            raise InputError(f"{part}: {name} must be a positive number{limit}, not {value!r}")


def require_count(part: str, least: int = 1, **settings: Any) -> None:
    for name, value in settings.items():
        if isinstance(value, bool) or not isinstance(value, int) or value < least:
            raise InputError(f"{part}: {name} must be a whole number from {least}, not {value!r}")


def require_choice(part: str, name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if value not in choices:
        listed = ", ".join(map(str, choices))
        raise InputError(f"{part}: {name} must be one of {listed}, not {value!r}")
