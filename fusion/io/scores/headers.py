"""What the names in a header mean: ours, bob.bio's, NIST SRE's, ASVspoof 5's and DeepFace's."""

import re
from dataclasses import dataclass, field

import polars as pl

from fusion.errors import InputError
from fusion.io.dialect import plain_name
from fusion.io.scores.cells import has_fractions
from fusion.io.scores.formats import SCORE, could_be
from fusion.io.spreadsheets import as_text
from fusion.trials import QUALITY

SKIP = "-"
#: Each role's names, the most telling first.
ROLES = {
    "claim": "claim claim_id claimed claimed_id bio_ref_subject_id bio_ref_reference_id modelid "
    "spk enrol enroll enrol_id enroll_id enrolment enrollment file_x",
    "model": "model model_id bio_ref_template_id imageid",
    "subject": "subject subject_id real_id true_id probe_subject_id probe_reference_id",
    "probe": "probe probe_id probe_key probe_template_id segmentid segment_id filename test_label "
    "test_id utt trial_id trial file_y",
    "side": "side channel",
    "session": "session session_id",
    "label": "label targettype target_type asv_label cm_label",
    "attack": "attack attack_type probe_attack_type",
}
#: These have the role only if no other column has it, and if their cells suit it.
POSSIBLE_ROLES = {
    "claim": "img1 img1_path image1 file1 path1 utt1 template1 template_id1 reference identity",
    "probe": "img2 img2_path image2 file2 path2 utt2 template2 template_id2 test query",
    "label": "key target genuine is_target is_genuine mated is_mated same is_same issame "
    "same_person same_speaker ground_truth truth gt y_true actual actuals labels class y",
}
NAMES = {name for names in ROLES.values() for name in names.split()}
CHIMERIC_ID = re.compile(r".+\.(claim|subject)")
#: What DeepFace's verify and find give beside the distance. Its `model` is the network.
DEEPFACE_EXTRAS = re.compile(
    r"verified|predictions?|(max_)?threshold(_to_verify)?|confidence|model|time|hash|"
    r"(target|source)_[xywh]|facial_areas.*"
)


@dataclass(frozen=True)
class Layout:
    """Each column's role or name. The `side` columns are known to be no scores."""

    columns: list[str]
    side: set[str] = field(default_factory=set)
    format: str = ""


def is_known(name: str) -> bool:
    """Whether a name marks a header. Those that may be an id or a label below it do not."""
    return name in NAMES - {"attack"} or name in (SCORE, "llr", "distance", "key", "is_target")


def has_role(column: str) -> bool:
    return column in ROLES or CHIMERIC_ID.fullmatch(column) is not None


def layout_of(header: list[str], cells: pl.DataFrame) -> Layout:
    names = [name or f"column_{i + 1}" for i, name in enumerate(as_text(pl.Series(header)))]
    plain = [plain_name(name) for name in names]
    tool = _tool(set(plain))
    side = {i for i, name in enumerate(plain) if name in NAMES or _is_extra(name, tool)}
    if tool == "DeepFace" and "model" in plain:
        names[plain.index("model")] = plain[plain.index("model")] = "network"
    if tool == "DeepFace" and "decision" in plain:
        plain[plain.index("decision")] = "ground_truth"
    for role, aliases in ROLES.items():
        certain = [alias for alias in aliases.split() if alias in plain]
        possible = [alias for alias in POSSIBLE_ROLES.get(role, "").split() if alias in plain]
        if found := certain or [a for a in possible if _suits(role, cells[:, plain.index(a)])]:
            if plain.count(found[0]) > 1:
                raise InputError(f"the header has two columns named {found[0]}")
            names[plain.index(found[0])] = role
    if "claim" not in names and "model" in names:
        names[names.index("model")] = "claim"
    names = [_spelled(name) for name in names]
    if repeated := [name for name in names if name != SKIP and names.count(name) > 1]:
        raise InputError(f"the header has two columns named {repeated[0]}")
    return Layout(names, {names[i] for i in side if not has_role(names[i])}, tool)


def _tool(names: set[str]) -> str:
    if any(name.startswith("bio_ref_") for name in names):
        return "bob.bio"
    signs = {"file_x", "file_y"}, {"verified", "distance"}, {"identity", "source_x"}
    return "DeepFace" if any(sign <= names for sign in signs) else ""


def _is_extra(name: str, tool: str) -> bool:
    if tool == "DeepFace":
        return DEEPFACE_EXTRAS.fullmatch(name) is not None
    return tool == "bob.bio" and name.startswith(("probe_", "bio_ref_"))


def _suits(role: str, cells: pl.Series) -> bool:
    return could_be(role, cells) if role == "label" else not has_fractions(cells)


def _spelled(name: str) -> str:
    plain = plain_name(name)
    return plain if plain == SCORE or plain.startswith(QUALITY) else name
