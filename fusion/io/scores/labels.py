"""Who is in each trial, and whether it is genuine, another person's or a spoof."""

import polars as pl

from fusion.errors import InputError
from fusion.io.dialect import NO_VALUE
from fusion.io.scores.cells import NOT_GENUINE, label_words, loosely
from fusion.io.scores.shapes import CLAIMED_PERSON
from fusion.trials import GENUINE, IMPOSTOR, SPOOF

NO_ATTACK = (
    *NO_VALUE, "no", "false", "0", "bonafide", "real", "live", "licit", "genuine", "target",
    "nontarget", "impostor", "zero-effort", "zero_effort", "zero effort", "no attack", "no_attack",
)  # fmt: skip
#: In VoxCeleb's and CN-Celeb's paths, and in Kaldi's ids, which have hyphens for the slashes.
SPEAKER = r"(?:^|/)(id\d+)[/-]"


def with_people(frame: pl.DataFrame) -> pl.DataFrame:
    """Where a trial names two samples, the first is the model, and its person is the claim."""
    if CLAIMED_PERSON in frame:
        person = pl.coalesce(CLAIMED_PERSON, "claim")
        return frame.with_columns(model="claim", claim=person).drop(CLAIMED_PERSON)
    if "subject" in frame or "model" in frame or not {"claim", "probe"} <= set(frame.columns):
        return frame
    if not frame["claim"].head(1).str.contains(SPEAKER).all():
        return frame
    claim, subject = (frame[name].str.extract(SPEAKER) for name in ("claim", "probe"))
    if claim.null_count():
        return frame
    return frame.with_columns(model="claim", claim=claim, subject=subject)


def final_labels(frame: pl.DataFrame) -> tuple[pl.Series, list[str]]:
    """Null where unknown, with notes on what disagreed. A label outranks ids and attacks."""
    given = pl.col("label") if "label" in frame else pl.lit(None, pl.Int8)
    label, disputes = given, {}
    if "attack" in frame:
        values = frame["attack"].drop_nulls().unique()
        attacks = values.filter(~label_words(values).is_in(NO_ATTACK))
        attacked = pl.col("attack").is_in(attacks.implode())
        is_open = given.is_null() | (given == NOT_GENUINE)
        label = pl.when(attacked & is_open).then(SPOOF).otherwise(given)
        disputes["the attack column"] = attacked & given.is_in([GENUINE, IMPOSTOR])
    label = label.replace(NOT_GENUINE, IMPOSTOR)
    if "claim" in frame and "subject" in frame:
        by_ids = (pl.col("claim") == pl.col("subject")).cast(pl.Int8)
        disputes["claim and subject"] = label.is_in([GENUINE, IMPOSTOR]) & (label != by_ids)
        _refuse_near_misses(frame.select("claim", "subject", unlabelled=label.is_null()))
        label = label.fill_null(by_ids)
    counts = {other: frame.select(wrong.sum()).item() for other, wrong in disputes.items()}
    notes = [
        f"in {count:,} trials the label disagrees with {other}. The label was used."
        for other, count in counts.items()
        if count
    ]
    return frame.with_columns(label=label.cast(pl.Int8))["label"], notes


def _refuse_near_misses(trials: pl.DataFrame) -> None:
    """Ann against ANN may be a genuine trial."""
    people = pl.concat([trials["claim"].unique(), trials["subject"].unique()]).unique()
    if loosely(people).is_duplicated().any():
        alike = trials.filter("unlabelled", loosely(trials["claim"]) == loosely(trials["subject"]))
        if len(doubtful := alike.filter(pl.col("claim") != pl.col("subject"))):
            raise InputError(
                f"the claim '{doubtful['claim'][0]}' and the subject '{doubtful['subject'][0]}' "
                "may be one person; spell them alike, or add a label column"
            )
