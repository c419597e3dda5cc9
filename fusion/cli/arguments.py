"""The command line as people type it, made fit for Hydra's override grammar."""

import argparse
import os
import re
from importlib.util import find_spec
from pathlib import Path

from hydra.core.override_parser.types import Quote, QuotedString

from fusion.errors import InputError

PATHS = re.compile(r"\+*(data\.(dev|eval|key|root)|output|model|cache|hydra\.(run|sweep)\.dir)")
#: An item of a list or a mapping that is not quoted already, after the name that it may have.
ITEM = re.compile(r"""\s*(?:(?P<name>[^\[\]{},:'"/\\]+):(?![/\\]{2}|\\)\s*)?(?P<item>'[^']*'|"[^"]*"|[^\[\]{},]+|(?=[\[{]))""")  # fmt: skip # noqa: E501
EXTRAS = {
    r"sweep=optuna": ("optuna", "optuna"),
    r"hydra/launcher=joblib": ("hydra_plugins.hydra_joblib_launcher", "joblib"),
    r"hydra/launcher=(slurm|submitit_\w+)": ("hydra_plugins.hydra_submitit_launcher", "slurm"),
}


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def prepared(arguments: list[str]) -> list[str]:
    """Paths are quoted, and the kind of data follows from its settings unless it is given."""
    several = bool({"-m", "--multirun"} & set(arguments))
    keys = {argument.partition("=")[0].lstrip("+") for argument in arguments}
    for argument in arguments:
        _require_extra(argument)
    overrides = []
    if "data" not in keys and keys & {"data.root", "data.dev", "data.eval"}:
        overrides = ["data=corpus" if "data.root" in keys else "data=scores"]
    arguments = [_with_quoted_paths(argument, several) for argument in arguments]
    # Hydra's parser wants the overrides in one run, unbroken by flags.
    flags: list[str] = []
    for before, argument in zip(["", *arguments], arguments, strict=False):
        takes_value = before in ("-cd", "--config-dir", "-cp", "--config-path")
        is_override = "=" in argument and not argument.startswith("-") and not takes_value
        (overrides if is_override else flags).append(argument)
    return overrides + flags


def _with_quoted_paths(argument: str, several: bool) -> str:
    key, _, value = argument.partition("=")
    if not PATHS.fullmatch(key) or value in ("", "null") or value[0] in "'\"" or "${" in value:
        return argument
    structured = value[0] + value[-1] in ("[]", "{}") or (several and "," in value)
    if not structured or os.path.exists(value):  # noqa: PTH110 (pathlib raises on long names)
        return f"{key}={quoted(value)}"

    def quote_item(match: re.Match[str]) -> str:
        item = match["item"].strip()
        name = f"{match['name']}:" if match["name"] else ""
        return name + (item if not item or item[0] in "'\"" else quoted(item))

    return f"{key}={ITEM.sub(quote_item, value)}"


def _require_extra(argument: str) -> None:
    for pattern, (module, extra) in EXTRAS.items():
        if re.fullmatch(pattern, argument) and not (
            find_spec(module.split(".")[0]) and find_spec(module)
        ):
            raise InputError(
                f'{argument} needs an extra: run pip install ".[{extra}]" in the checkout'
            )


def config_folders(arguments: list[str]) -> list[Path]:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config-dir", "-cd", type=Path)
    parser.add_argument("-c")
    folder = parser.parse_known_args(arguments)[0].config_dir
    if folder and not folder.is_dir():
        raise InputError(f"{folder}: there is no such folder for --config-dir")
    return [folder.absolute()] if folder else []
