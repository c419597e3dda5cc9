"""Hydra's errors and ours, as one line."""

import re
from collections.abc import Sequence

from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from fusion.errors import InputError

USER_FAULTS = (InputError, HydraException, OmegaConfBaseException, YAMLError)
#: The extra that brings each launcher whose config Hydra cannot find.
EXTRAS = {"joblib": "joblib", "submitit_local": "slurm", "submitit_slurm": "slurm"}


def needs_extra(extra: str) -> str:
    return f'this needs an extra: run pip install -e ".[{extra}]" in the checkout'


def one_line(error: BaseException, overrides: Sequence[str] = ()) -> str:
    text = " ".join(str(error).split())
    if isinstance(error, OverrideParseException):
        return f"cannot read '{error.override}': write name=value, and quote unusual characters"
    if isinstance(error, MissingConfigException):
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        if group == "hydra/launcher" and name in EXTRAS:
            return needs_extra(EXTRAS[name])
        if error.options:
            return f"there is no {group} named '{name}'; choose from {', '.join(error.options)}"
    if unknown := re.match(r"Could not override '(.+?)'\. To append", text):
        group, _, name = unknown[1].partition(".")
        chosen = [line for line in overrides if line.startswith(f"{group}=")]
        if chosen and name:
            return f"{unknown[1]}: {chosen[-1].partition('=')[2]} has no {name}"
        return f"there is no setting named {unknown[1]}; --help lists them"
    if not isinstance(error, USER_FAULTS):
        return f"{type(error).__name__}: {text}"
    advice = r" (Config search path:|To see the chained|Set env var HYDRA|object_type=).*"
    return re.sub(advice, "", text)
