from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from fusion.registry import RegisteredModule

VOICE, FACE = "voice", "face"


@dataclass(frozen=True)
class Wants:
    """The form in which a matcher takes its samples: recordings' rate, or photographs' colour."""

    sample_rate: int = 8000
    colour: bool = False


@dataclass(frozen=True)
class Problem:
    """Why a sample cannot be compared, such as "no face was found"."""

    reason: str


class FrontEnd(RegisteredModule, name="vectors"):
    """Serves every matcher of one modality. This one passes embeddings on as they are."""

    def fit(self, samples: Sequence[Any]) -> Self:
        """Learn from the matchers' training samples, each of which is decoded on access."""
        return self

    def forward(self, samples: Sequence[Any]) -> list[Any]:
        """For each decoded sample, the part that is worth comparing, or else a `Problem`."""
        return list(samples)

    def batch(self, samples: Sequence[Any], wants: Wants) -> Any:
        """What `Matcher.extract` gets, from the usable results of `forward`."""
        return list(samples)
