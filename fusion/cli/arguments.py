"""The command line as people type it, made fit for Hydra's override grammar."""

import argparse
import os
import re
from pathlib import Path

from hydra.core.override_parser.types import Quote, QuotedString

from fusion.errors import InputError

PATHS = re.compile(
    r"\+*(data\.(dev|eval|key|root|pairs)|output|model|cache|hydra\.(run|sweep)\.dir"
    r"|encoders|matchers\.\w+\.model)"
)
#: An item of a list or a mapping that is not quoted already, after the name that it may have.
ITEM = re.compile(r"""\s*(?:(?P<name>[^\[\]{},:'"/\\]+):(?![/\\]{2}|\\)\s*)?(?P<item>'[^']*'|"[^"]*"|[^\[\]{},]+|(?=[\[{]))""")  # fmt: skip # noqa: E501


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def prepared(arguments: list[str]) -> list[str]:
    """Paths are quoted, and the kind of data follows from its settings unless it is given."""
    several = bool({"-m", "--multirun"} & set(arguments))
    keys = {argument.partition("=")[0].lstrip("+") for argument in arguments}
    if "fuser" in keys:  # Hydra would take it as a group that nothing reads.
        raise InputError("choose each step's fuser with f1=, f2= and f3=, not fuser=")
    if "data.pairs" in keys and keys & {"data.dev", "data.eval"}:
        raise InputError("data.pairs is for a corpus; give the labels of score files as data.key=")
    if "data" not in keys:
        if keys & {"data.root", "data.pairs"}:
            arguments = ["data=corpus", *arguments]
        elif keys & {"data.dev", "data.eval"}:
            arguments = ["data=scores", *arguments]
    # Hydra's parser wants the overrides in one run, unbroken by flags.
    overrides = [a for a in arguments if re.match(r"[+~]*\w[\w./@-]*=", a)]
    flags = [argument for argument in arguments if argument not in overrides]
    return [_with_quoted_paths(override, several) for override in overrides] + flags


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


def config_folders(arguments: list[str]) -> list[Path]:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config-dir", "-cd", type=Path)
    parser.add_argument("-c")  # Hydra's, which would otherwise be taken as short for -cd.
    folder = parser.parse_known_args(arguments)[0].config_dir
    if folder and not folder.is_dir():
        raise InputError(f"{folder}: there is no such folder for --config-dir")
    return [folder.absolute()] if folder else []
