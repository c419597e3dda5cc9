from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

from torch import Tensor

from fusion.errors import InputError
from fusion.io.checkpoints import load_tensors, save_tensors

File = str | PathLike[str]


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
        if not isinstance(path, str | PathLike):
            raise InputError(f"expected a template or its file, not {type(path).__name__}")
        models, content, _ = load_tensors(Path(path))
        if not isinstance(content, dict) or "template" not in content:
            raise InputError(f"{path}: it is not a template")
        return cls(models, content["template"], content.get("quality", {}))
