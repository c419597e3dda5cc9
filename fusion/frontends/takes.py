"""Several tries at one sample, such as a video's frames, of which the best is kept."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fusion.frontends.base import FrontEnd, Problem
from fusion.frontends.face import NO_FACE


@dataclass(frozen=True)
class Takes:
    samples: Sequence[Any]


def best_takes(front_end: FrontEnd, decoded: Sequence[Any]) -> list[Any]:
    """The front end's result for each decoded sample, or for the best of its takes."""
    groups = [one.samples if isinstance(one, Takes) else [one] for one in decoded]
    cleaned = iter(front_end([sample for group in groups for sample in group]))

    def merit(result: Any) -> tuple[bool, float]:
        if isinstance(result, Problem):
            return False, result != NO_FACE
        return True, sum(front_end.measure(result).values())

    results = [[next(cleaned) for _ in group] for group in groups]
    return [own[0] if len(own) == 1 else max(own, key=merit) for own in results]


def middle_take(decoded: Any) -> Any:
    return decoded.samples[len(decoded.samples) // 2] if isinstance(decoded, Takes) else decoded
