"""What each column of a score file or a key means."""

import re
from collections.abc import Sequence

import polars as pl

from fusion.errors import InputError
from fusion.io.dialect import is_number, plain_name
from fusion.io.scores.cells import LABELS, NO_VALUE, label_words
from fusion.io.table import Table, as_text
from fusion.trials import QUALITY

SKIP, SCORE = "-", "score"
BY_CLASS = "give a file for each class, as {genuine:FILE,impostor:FILE}"
#: Each role's header names, the most telling first.
ROLES = {
    "claim": "claim claim_id claimed claimed_id bio_ref_subject_id bio_ref_reference_id modelid "
    "spk enrol enroll enrol_id enroll_id enrolment enrollment",
    "model": "model model_id bio_ref_template_id",
    "subject": "subject subject_id real_id true_id probe_subject_id probe_reference_id",
    "probe": "probe probe_id probe_key segmentid segment_id filename test_label test_id utt "
    "trial_id trial",
    "side": "side channel",
    "session": "session session_id",
    "label": "label targettype target_type asv_label key target genuine is_target cm_label",
    "attack": "attack attack_type probe_attack_type",
}
NAMES = {name for names in ROLES.values() for name in names.split()}
NOT_SCORES = re.compile(r"|#|id|index|row|no|accept|unnamed:.*|bio_ref_.*|probe_.*_id")
CHIMERIC_ID = re.compile(r".+\.(claim|subject)")

#: The columns of files without a header.
SCORE_LAYOUTS = {
    "bob2": "label score",
    "bob4": "claim subject probe score",
    "bob5": "claim model subject probe score",
    "kaldi": "claim probe score",
    "voxceleb": "score claim probe",
    "kaldi_labelled": "claim probe score label",
    "asvspoof": "claim probe attack label score",
}
KEY_LAYOUTS = {
    "kaldi": "claim probe label",
    "voxceleb": "label claim probe",
    "asvspoof": "claim probe attack label",
}
FORMATS = ("auto", "table", "matrix", "pyeer", *SCORE_LAYOUTS)


def is_known(name: str) -> bool:
    """Whether a name marks a header. Those that are also labels do not."""
    return name in NAMES - {"attack", *LABELS} or name in (SCORE, "llr")


def is_id(column: str) -> bool:
    return column in ROLES or CHIMERIC_ID.fullmatch(column) is not None


def is_matrix(table: Table) -> bool:
    """A header of ids, with an empty corner or with the same ids down the first column."""
    header = table.header
    if not header or len(header) < 3 or any(is_known(plain_name(name)) for name in header[1:]):
        return False
    return not header[0] or any(row[0] in header[1:] for row in table.rows)


def column_names(table: Table, layout: str | Sequence[str], key: bool = False) -> list[str]:
    """For each column, its role, SKIP, or the name that it has as a score."""
    if not isinstance(layout, str):
        names = _from_header(list(layout))
    elif table.header and (
        layout in ("auto", "table") or any(map(is_id, _from_header(table.header)))
    ):
        names = _from_header(table.header)
    elif layout == "table":
        raise InputError("it has no header with claim, subject, probe or label")
    elif layout == "auto":
        names = _recognise(table, KEY_LAYOUTS if key else SCORE_LAYOUTS)
    else:
        names = SCORE_LAYOUTS[layout].split()
    if len(names) != table.width:
        raise InputError(f"it has {table.width} columns, but data.format={layout} has {len(names)}")
    return names


def _from_header(header: list[str]) -> list[str]:
    plain = [plain_name(name) for name in header]
    names = [
        SKIP if name in NAMES or NOT_SCORES.fullmatch(name) else given
        for name, given in zip(plain, as_text(pl.Series(header)), strict=True)
    ]
    for role, aliases in ROLES.items():
        if found := [alias for alias in aliases.split() if alias in plain]:
            if plain.count(found[0]) > 1:
                raise InputError(f"the header has two columns named {found[0]}")
            names[plain.index(found[0])] = role
    if "claim" not in names and "model" in names:
        names[names.index("model")] = "claim"
    if repeated := [name for name in names if name != SKIP and names.count(name) > 1]:
        raise InputError(f"the header has two columns named {repeated[0]}")
    return [_spelled(name) for name in names]


def _spelled(name: str) -> str:
    plain = plain_name(name)
    return plain if plain == SCORE or plain.startswith(QUALITY) else name


def _recognise(table: Table, layouts: dict[str, str]) -> list[str]:
    rows = [row for row in table.rows if len(row) == table.width]
    columns = list(zip(*rows, strict=True))
    fits = {
        name: roles
        for name, layout in layouts.items()
        if len(roles := layout.split()) == table.width and all(map(_could_be, roles, columns))
    }
    if len(fits) == 1:
        return next(iter(fits.values()))
    if table.width == 1:
        raise InputError(f"it has scores alone; {BY_CLASS}")
    could = f"it could be {' or '.join(fits)}" if fits else "its layout is not one that we know"
    raise InputError(
        f"it has no header and {could}; add a header, or give data.format= with a layout's name "
        "or the columns, such as [claim,probe,label,score]"
    )


def _could_be(role: str, cells: Sequence[str]) -> bool:
    words = label_words(pl.Series(cells)).to_list()
    numbers = [word for word in words if is_number(word)]
    if role == SCORE:
        return 2 * (len(numbers) + sum(word in NO_VALUE for word in words)) > len(words)
    labels = 2 * sum(word in LABELS for word in words) > len(words)
    if role == "label":
        return labels and all(number in LABELS for number in numbers)
    fractions = any(re.search(r"\d[.,]\d", number) for number in numbers)
    return role == "attack" or not (fractions or (labels and not numbers))
