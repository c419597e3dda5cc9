"""Modules that are saved under a registered name, and rebuilt without running foreign code."""

import inspect
import re
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from fusion.errors import InputError

REGISTRY: dict[str, type["RegisteredModule"]] = {}


def empty_parameter() -> nn.Parameter:
    """A trainable tensor that takes its shape from `fit` or `load_state_dict`."""
    return nn.Parameter(torch.empty(0, device="cpu"))


def empty_buffer() -> Tensor:
    """The same for a tensor that gradients leave alone."""
    return nn.Buffer(torch.empty(0, device="cpu"))


class RegisteredModule(nn.Module):
    """A module that keeps its constructor's arguments, its settings, as attributes.

    `fit` never changes a setting. It fills the module's tensors, and the attributes that the class
    annotates with a trailing underscore, as in scikit-learn. All three are saved. The registered
    name is given as in `class Mine(RegisteredModule, name="mine")`, or else is that of the class.
    """

    registered_name: ClassVar[str]

    def __init_subclass__(cls, name: str | None = None) -> None:
        cls.registered_name = name or cls.__name__
        REGISTRY[cls.registered_name] = cls

    def declare(self, parameters: str = "", buffers: str = "") -> None:
        """A shorthand for plug-ins: empty tensors from space-separated names."""
        for name in parameters.split():
            setattr(self, name, empty_parameter())
        for name in buffers.split():
            setattr(self, name, empty_buffer())

    def learn(self, **values: Tensor) -> None:
        """Set tensors to copies of these, whatever their shape, dtype and device."""
        for name, value in values.items():
            value = value.detach().clone(memory_format=torch.contiguous_format)
            setattr(self, name, nn.Parameter(value) if name in self._parameters else value)

    def settings(self) -> dict[str, Any]:
        if type(self).__init__ is nn.Module.__init__:
            return {}
        names = list(inspect.signature(type(self).__init__).parameters)[1:]
        if lacking := [name for name in names if not hasattr(self, name)]:
            raise InputError(f"{type(self).__name__} must keep `{lacking[0]}` as an attribute")
        return {name: getattr(self, name) for name in names}

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        for name, tensor in [*self._parameters.items(), *self._buffers.items()]:
            saved = state.get(prefix + name)
            if saved is not None and tensor is not None and tensor.shape != saved.shape:
                self.learn(**{name: saved.to(tensor.device)})
        super()._load_from_state_dict(state, prefix, *rest)


def describe(value: Any) -> Any:
    """Modules, nested to any depth, as JSON data. Their tensors are left to `state_dict`."""
    if isinstance(value, dict | nn.ModuleDict):
        return {key: describe(item) for key, item in value.items()}
    if isinstance(value, list | tuple | nn.ModuleList):
        return [describe(item) for item in value]
    if not isinstance(value, RegisteredModule):
        return value
    kind, name = type(value), value.registered_name
    if str(REGISTRY[name]) != str(kind):  # A notebook may have defined the same class again.
        raise InputError(f"{kind} and {REGISTRY[name]} are both named '{name}'; rename one")
    annotated = [key for base in kind.__mro__ for key in inspect.get_annotations(base)]
    learned = {k: getattr(value, k, None) for k in annotated if re.fullmatch(r"[^_].*_", k)}
    return {"part": name, "settings": describe(value.settings()), "learned": describe(learned)}


def rebuild(description: Any) -> Any:
    """The inverse of `describe`, with the tensors still empty."""
    if isinstance(description, list):
        return [rebuild(item) for item in description]
    if not isinstance(description, dict):
        return description
    if description.keys() != {"part", "settings", "learned"}:
        return {key: rebuild(item) for key, item in description.items()}
    if (name := description["part"]) not in REGISTRY:
        raise InputError(f"it uses the part '{name}': import the module that defines it first")
    module = REGISTRY[name](**rebuild(description["settings"]))
    for key, value in rebuild(description["learned"]).items():
        setattr(module, key, value)
    return module
