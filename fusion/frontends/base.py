from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import torch

from fusion.registry import RegisteredModule
from fusion.tensors import HOST

VOICE, FACE = "voice", "face"
#: The quality of one sample, by the names in its front end's `measures`.
Measures = dict[str, float]


@dataclass(frozen=True)
class Wants:
    """The form in which a matcher takes its samples: recordings' rate, or photographs' colour.

    `five_point` is the 112 × 112 frame of ArcFace, with the photograph's own exposure.
    """

    sample_rate: int = 8000
    colour: bool = False
    five_point: bool = False


@dataclass(frozen=True)
class Problem:
    """Why a sample cannot be compared, such as "no face was found"."""

    reason: str


class FrontEnd(RegisteredModule, name="vectors"):
    """Serves every matcher of one modality. This one passes embeddings on as they are."""

    #: What `measure` gives, each on a scale on which its effect on a score is roughly linear.
    measures: ClassVar[tuple[str, ...]] = ()
    #: Whether it decides so much sample by sample that a GPU would mostly wait for the host.
    prefers_host: ClassVar[bool] = False

    def device_beside(self, matchers: torch.device) -> torch.device:
        """Where to put the decoded samples, when the matchers are on this device."""
        return HOST if self.prefers_host else matchers

    def fit(self, samples: Sequence[Any]) -> Self:
        """Learn from the matchers' training samples, each of which is decoded on access."""
        return self

    def forward(self, samples: Sequence[Any]) -> list[Any]:
        """For each decoded sample, the part that is worth comparing, or else a `Problem`."""
        return list(samples)

    def measure(self, sample: Any) -> Measures:
        """The quality of a usable result of `forward`."""
        return {}

    def batch(self, samples: Sequence[Any], wants: Wants) -> Any:
        """What `Matcher.extract` gets, from the usable results of `forward`."""
        return list(samples)
