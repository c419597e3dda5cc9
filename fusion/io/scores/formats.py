"""The files without a header that the field's tools write, and which of them a file is."""

from collections.abc import Mapping

import polars as pl

from fusion.errors import InputError
from fusion.io.dialect import NO_VALUE
from fusion.io.scores.cells import LABELS, has_fractions, label_words, mostly_numbers
from fusion.trials import GENUINE, IDS, QUALITY

SCORE = "score"
#: WeSpeaker's score_norm.py adds these for its own calibration, so they steer ours.
AS_NORM = "enrolment_magnitude probe_magnitude enrolment_cohort_mean probe_cohort_mean"

#: A `cm_label` is a countermeasure's: bonafide or spoof. A `bit` is a label of 0 or 1.
SCORE_FORMATS = {
    "bob2": "label score",
    "bob4": "claim subject probe score",
    "bob5": "claim model subject probe score",
    "kaldi": "claim probe score",
    "kaldi_labelled": "claim probe score label",
    "kaldi_eer": "score label",
    "wespeaker_norm": f"claim probe score label {' '.join(QUALITY + n for n in AS_NORM.split())}",
    "speechbrain": "claim probe label score",
    "voxceleb": "score claim probe",
    "voxceleb_labelled": "bit claim probe score",
    "asvspoof": "claim probe attack label score",
    "asvspoof_cm": "probe score",
    "asvspoof2019_cm": "probe attack cm_label score",
}
KEY_FORMATS = {
    "kaldi": "claim probe label",
    "voxceleb": "label claim probe",
    "unlabelled": "claim probe",
    "asvspoof": "claim probe attack label",
    "asvspoof2019_cm": "claim probe environment attack cm_label",
    "asvspoof2021_la": "claim probe codec transmission attack cm_label trim subset",
    "asvspoof2021_pa": "claim probe asv_room asv_microphone asv_distance attacker_room "
    "attacker_microphone replay_device attacker_distance cm_label trim subset",
    "asvspoof2021_df": "claim probe codec source attack cm_label trim subset vocoder task team "
    "gender_pair language",
}
#: Tools whose files are laid out as another's are.
ALIASES = {"wespeaker": "kaldi_labelled", "ijb": "kaldi"}
LABEL_KINDS = {"label": set(LABELS), "cm_label": {"bonafide", "spoof"}, "bit": {"0", "1"}}


def columns_of(layout: str) -> list[str]:
    return ["label" if column in LABEL_KINDS else column for column in layout.split()]


def recognise(cells: pl.DataFrame, formats: Mapping[str, str], setting: str) -> str:
    """The one format that these rows fit. `setting` is how the user would choose one."""
    fits = [name for name, layout in formats.items() if _fits(layout.split(), cells)]
    if len(fits) > 1:
        fits = [name for name in fits if not _is_unlikely(name, fits, cells)]
    if len(fits) == 1:
        return fits[0]
    example = ",".join(columns_of(formats[fits[0] if fits else "kaldi"]))
    could = f"it could be {' or '.join(fits)}" if fits else "its layout is not one that we know"
    raise InputError(
        f"it has no header and {could}; add a header, or give {setting} with a format's name or "
        f"its {cells.width} columns, as in [{example}]"
    )


def _is_unlikely(name: str, fits: list[str], cells: pl.DataFrame) -> bool:
    """Labels of 0 and 1 could be ids. Equal first ids are what makes bob's genuine trials."""
    same = cells[:, 0] == cells[:, 1]
    if "speechbrain" in fits and name in ("speechbrain", "bob4"):
        zero = label_words(cells[:, 2]).replace_strict(LABELS, default=None) != GENUINE
        is_bob = (same & zero).any() or (same != zero).all()
        if name == "bob4":
            return not same.any() or (not is_bob and zero.any())
        return (is_bob and same.any()) or "asvspoof2019_cm" in fits
    return not same.any() if name in ("bob4", "bob5") else name == "asvspoof_cm"


def _fits(columns: list[str], cells: pl.DataFrame) -> bool:
    return len(columns) == cells.width and all(map(could_be, columns, cells))


def could_be(role: str, cells: pl.Series) -> bool:
    """By most of the cells, so that a stray one is then reported with its line."""
    words = label_words(cells.drop_nulls())
    if role == SCORE or role.startswith(QUALITY):
        return mostly_numbers(words.filter(~words.is_in(NO_VALUE)))
    numbers = words.filter(words.cast(pl.Float64, strict=False).is_finite())
    are_labels = 2 * words.is_in(LABEL_KINDS.get(role, LABELS)).sum() > len(words)
    if role in LABEL_KINDS:
        return are_labels and numbers.is_in(LABEL_KINDS[role]).all()
    if role not in IDS:
        return True
    return not has_fractions(words) and (not are_labels or len(numbers) > 0)
