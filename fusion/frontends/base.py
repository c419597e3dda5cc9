from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fusion.registry import RegisteredModule

VOICE, FACE = "voice", "face"


@dataclass(frozen=True)
class Wants:
    """The form in which a matcher takes its samples: recordings' rate, or photographs' colour."""

    sample_rate: int = 8000
    colour: bool = False


class FrontEnd(RegisteredModule, name="vectors"):
    """Serves every matcher of one modality. This one passes embeddings on as they are."""

    def forward(self, sample: Any) -> Any:
        """The part of a decoded sample that is worth comparing, still as it was recorded."""
        return sample

    def batch(self, samples: Sequence[Any], wants: Wants) -> Any:
        """What `Matcher.extract` gets, from results of `forward`."""
        return list(samples)
