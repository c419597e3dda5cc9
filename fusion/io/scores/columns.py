"""Which columns of numbers are scores, judged by their names and by what they hold."""

import math
import re
from contextlib import suppress

import numpy as np
import polars as pl

from fusion.errors import InputError
from fusion.metrics.roc import Roc

GIVES_AWAY, DOUBTFUL = "it gives the label away", "it could be a score"
#: The last word in the name of a measure that is no score, and in that of whole numbers.
MEASURES = (
    "time timestamp date duration length seconds secs sec ms elapsed latency runtime age "
    "threshold quality snr"
)
COUNTS = (
    "id ids idx index row no num number line # pair trial count rank day year label class target "
    "genuine impostor spoof accept accepted decision prediction verified correct group fold split "
    "subset seed epoch run batch session site device camera sensor condition sex gender language "
    "speaker spk person user note notes comment"
)
FIRST_WORDS = "is has same n num unnamed"
SCORE_WORDS = "score scores llr similarity sim distance distances dist cosine plda logit"
MIN_TRIALS = 12  # With fewer, what a column holds says nothing.
FEW_VALUES = 4
#: A score's AUC is this far from a half, and further than this many standard errors.
USEFUL_GAP, STANDARD_ERRORS = 0.1, 3
UNIX_TIMES = (9e8, 4e9), (9e11, 4e12), (9e17, 4e18)


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()) or [""]


def named_as_side(name: str, whole: bool) -> bool:
    """Fractions are no ids or groups, so those under `speaker` or `face_id` may be scores."""
    words = _words(name)
    counts = words[-1] in COUNTS.split() or (len(words) > 1 and words[0] in FIRST_WORDS.split())
    return "." not in name and (words[-1] in MEASURES.split() or (whole and counts))


def named_as_score(name: str) -> bool:
    """A matcher's own scores are named as in prosody.voiced_length."""
    says_so = not set(_words(name)).isdisjoint(SCORE_WORDS.split())
    return "." in name or (says_so and not named_as_side(name, whole=True))


def gives_label_away(values: pl.Series, genuine: pl.Series) -> bool:
    """By a code for each class, or by being there for one class only."""
    ours, theirs = values.filter(genuine), values.filter(~genuine)
    if len(ours) + len(theirs) < MIN_TRIALS or not len(ours) or not len(theirs):
        return False
    if {ours.count() / len(ours), theirs.count() / len(theirs)} == {0, 1}:
        return True
    ours, theirs = ours.drop_nulls(), theirs.drop_nulls()
    return ours.n_unique() == 1 and 0 < theirs.n_unique() <= 2 and ours[0] not in theirs


def why_no_score(
    name: str, values: pl.Series, genuine: pl.Series, people: pl.DataFrame, alone: bool
) -> str:
    """Empty for a score. `genuine` is null where unknown, and `alone` says there is no other."""
    known = values.drop_nulls()
    whole = bool((known == known.round()).all())
    gap, error = _separation(values, genuine)
    tells = gap > max(USEFUL_GAP, STANDARD_ERRORS * error)
    if named_as_score(name):
        return ""
    if len(known) and any(known.is_between(*span).all() for span in UNIX_TIMES):
        return "it is a time"
    if named_as_side(name, whole):
        return DOUBTFUL if tells and not whole else "by its name"
    if len(known) < MIN_TRIALS or known.n_unique() == 1:
        return ""
    if whole and _is_numbering(known):
        return "it numbers the rows"
    if alone:
        return ""
    if any(_is_fixed_for_each(person, values) for person in people):
        return DOUBTFUL if tells and not whole else "it describes a person"
    if gap == 0.5 and _is_suspiciously_perfect(values, genuine, whole):
        return DOUBTFUL
    if not whole or math.isnan(gap):
        return ""
    if gap < min(USEFUL_GAP, STANDARD_ERRORS * error):
        return "its whole numbers say nothing of the label"
    return "" if tells and known.n_unique() > FEW_VALUES else DOUBTFUL


def _is_numbering(values: pl.Series) -> bool:
    """In any order, and so close together that scores would have repeated."""
    span, count = np.ptp(values.to_numpy()), len(values)
    return values.n_unique() == count and span < count + count**2 / 100


def _separation(values: pl.Series, genuine: pl.Series) -> tuple[float, float]:
    """How far the AUC is from a half, and its standard error. NaN without both classes."""
    with suppress(InputError):
        labels = genuine.drop_nulls().to_numpy(writable=True)
        roc = Roc(values.filter(genuine.is_not_null()), labels)
        return abs(roc.auc() - 0.5), roc.chance_auc_error()
    return math.nan, math.nan


def _is_fixed_for_each(person: pl.Series, values: pl.Series) -> bool:
    pairs = pl.DataFrame({"person": person, "value": values}).drop_nulls()
    return pairs.n_unique() == pairs["person"].n_unique() <= len(pairs) / 2


def _is_suspiciously_perfect(values: pl.Series, genuine: pl.Series, whole: bool) -> bool:
    """As a clock or a counter is in a file that is sorted by label, or a code for each attack."""
    known = values.drop_nulls()
    coded = any(values.filter(side).n_unique() == 1 for side in (genuine, ~genuine))
    return coded or known.is_sorted() or (whole and known.n_unique() == len(known))
