"""A tree of steps: checking its wiring against the scores at hand, and running it."""

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

import torch
from torch import Tensor

from fusion.errors import InputError
from fusion.model.step import Step

FUSED = "fused"


def wire(steps: Sequence[Step], scores: Sequence[str], absent: Sequence[str] = ()) -> list[Step]:
    """The steps with their globs expanded.

    `absent` names scores that are known not to exist, such as the face in a corpus of voices.
    They are passed over, and so is a step that reads nothing else.
    """
    names = [step.name for step in steps]
    if not names or names[-1] != FUSED or len(set(names)) < len(names):
        raise InputError(f"a topology's steps need distinct names, and the last must be '{FUSED}'")
    available = [score for score in scores if score not in names]
    absent, unread, wired = list(absent), list(available), []
    for step in steps:
        inputs: list[str] = []
        for pattern in step.inputs:
            found = list(unread) if pattern == "*" else _matching(pattern, available)
            if not found and pattern != "*" and not _matching(pattern, absent):
                raise InputError(
                    f"step {step.name} reads '{pattern}', but the scores are "
                    f"{', '.join(available)}; fusion=one_step fuses whatever there is"
                )
            inputs += found
        step.inputs = list(dict.fromkeys(inputs))
        if step.inputs:
            wired.append(step)
            available.append(step.name)
            unread = [name for name in unread if name not in inputs] + [step.name]
        else:
            absent.append(step.name)
    if FUSED in absent:
        raise InputError(f"the step '{FUSED}' has no inputs among {', '.join(scores)}")
    if unused := [name for name in unread[:-1] if name in names]:
        raise InputError(f"no later step reads the step '{unused[0]}'")
    return wired


def _matching(pattern: str, names: Sequence[str]) -> list[str]:
    return [pattern] if pattern in names else [n for n in names if fnmatchcase(n, pattern)]


def inputs_of(step: Step, columns: Mapping[str, Tensor]) -> Tensor:
    return torch.stack([columns[name] for name in step.inputs], 1)


def run_tree(steps: Iterable[Step], scores: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The output of every step."""
    outputs: dict[str, Tensor] = {}
    for step in steps:
        outputs[step.name] = step(inputs_of(step, {**scores, **outputs}))
    return outputs
