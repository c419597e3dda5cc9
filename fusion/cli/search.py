"""Which jobs a sweep runs: a whole grid, or what Optuna suggests."""

import logging
import math
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep, Override

from fusion.cli.config import SLOTS, Settings
from fusion.cli.faults import needs_extra
from fusion.errors import InputError, require_count

MAX_JOBS = 10_000

#: Runs jobs, given each one's overrides. Returns the measure that ranks each, or None if it failed.
RunJobs = Callable[[Sequence[list[str]]], list[float | None]]


def parse(arguments: Sequence[str], loader: ConfigLoader) -> dict[str, Override]:
    overrides = OverridesParser.create(loader).parse_overrides(list(arguments))
    return {override.get_key_element(): override for override in overrides}


def grid(overrides: dict[str, Override], run: RunJobs) -> None:
    axes = [[f"{key}={value}" for value in _values(key, line)] for key, line in overrides.items()]
    if (size := math.prod(map(len, axes))) > MAX_JOBS:
        raise InputError(f"a grid of {size:,} jobs is past the limit of {MAX_JOBS:,}")
    run([list(job) for job in product(*axes)])


def _values(key: str, override: Override) -> list[str]:
    if override.is_interval_sweep():
        raise InputError(f"{key}: an interval has no grid; list values, or add sweep=optuna")
    if override.is_sweep_override():
        return list(override.sweep_string_iterator())
    return [override.get_value_element_as_str()]


def optuna_search(
    given: dict[str, Override],
    settings: Settings,
    loader: ConfigLoader,
    compose: Callable[[list[str]], Settings],
    run: RunJobs,
) -> None:
    """The sampler is seeded, so an interrupted search suggests the same jobs again and resumes."""
    try:
        import optuna
    except ImportError:
        raise InputError(needs_extra("optuna")) from None

    optuna.logging.set_verbosity(logging.ERROR)
    trials, batch = settings["sweep"]["trials"], settings["sweep"]["batch"]
    require_count("sweep", trials=trials, batch=batch)
    fixed = [str(line.input_line) for line in given.values() if not line.is_sweep_override()]
    space = {key: line for key, line in given.items() if line.is_sweep_override()}
    if not space:
        ready = settings["sweep"]["space"].items()
        space = parse([f"{key}={values}" for key, values in ready if key not in given], loader)
    ordered = dict(sorted(space.items(), key=lambda item: "." in item[0]))
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=settings["seed"]))
    for start in range(0, trials, batch):
        asked = [study.ask() for _ in range(min(batch, trials - start))]
        jobs = [_suggest(trial, ordered, fixed, compose) for trial in asked]
        for trial, value in zip(asked, run(jobs), strict=True):
            failed = optuna.trial.TrialState.FAIL if value is None else None
            study.tell(trial, value, failed)


def _suggest(
    trial: Any,
    space: dict[str, Override],
    fixed: list[str],
    compose: Callable[[list[str]], Settings],
) -> list[str]:
    """Whole groups are drawn first, since they decide which settings there are."""
    chosen: list[str] = []
    groups = [line for line in fixed if "." not in line.partition("=")[0]]
    settings = None
    for key, override in space.items():
        slot, _, name = key.partition(".")
        if slot in SLOTS:
            settings = settings or compose(groups + chosen)
            used = [step["fuser"] for step in settings["fusion"].values()]
            if slot not in used or (name and name not in settings[slot]):
                continue
        chosen.append(f"{key}={_draw(trial, key, override)}")
        settings = settings if name else None
    return fixed + chosen


def _draw(trial: Any, key: str, override: Override) -> Any:
    if not isinstance(span := override.value(), IntervalSweep):
        return trial.suggest_categorical(key, _values(key, override))
    assert span.start is not None and span.end is not None
    log = "log" in span.tags
    if span.start > span.end or (log and span.start <= 0):
        raise InputError(f"{key}: an interval must rise, and start above zero if it is logarithmic")
    if isinstance(span.start, int):
        return trial.suggest_int(key, span.start, span.end, log=log)
    return f"{trial.suggest_float(key, span.start, span.end, log=log):.3g}"
