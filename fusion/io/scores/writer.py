"""Writing results as our table, or in bob's and Kaldi's layouts."""

from collections.abc import Mapping
from pathlib import Path

import polars as pl
from torch import Tensor

from fusion.errors import InputError
from fusion.io.spreadsheets import spreadsheet_safe
from fusion.trials import GENUINE, SPOOF, UNLABELLED, Trials

BLOCK_ROWS = 500_000
EXPORTS = {"bob": "scores.bob.txt", "kaldi": "scores.kaldi.txt"}


def write_table(
    path: Path, trials: Trials, systems: Mapping[str, Tensor], accept: Tensor | None
) -> None:
    """The trials in order: ids, `label` (0 or 1), any quality, each system, and `accept`."""
    label = pl.col("label")
    described = [pl.when(label != UNLABELLED).then(label == GENUINE).cast(pl.Int8)]
    if "attack" not in trials.ids and (trials.labels == SPOOF).any():
        described.append(pl.when(label == SPOOF).then(pl.lit("spoof")).alias("attack"))
    columns = {"label": trials.labels, **trials.quality, **systems}
    if accept is not None:
        columns["accept"] = accept.char()
    ids = trials.ids.rename(lambda name: f"{name}_given" if name in (*columns, "accept") else name)
    with path.open("wb") as file:
        for start in range(0, len(trials), BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            block = pl.DataFrame([_series(name, values[rows]) for name, values in columns.items()])
            block = block.with_columns(described)
            block = ids[rows].hstack(block) if ids.width else block
            spreadsheet_safe(block).write_csv(file, include_header=start == 0, batch_size=2**14)


def check_export(layout: str, trials: Trials) -> None:
    if layout == "kaldi" and not {"claim", "probe"} <= set(trials.ids.columns):
        raise InputError("export=kaldi needs trials with claim and probe ids")
    if layout == "bob" and not trials.labelled.all():
        raise InputError("export=bob needs labels, which its layout carries; use export=kaldi")


def export(path: Path, layout: str, trials: Trials, fused: Tensor) -> None:
    """Kaldi's `claim probe score`, or bob's `claim subject probe score` (`±1 score` if no ids)."""
    ids = trials.ids.select(pl.all().str.replace_all(r"\s", "%20").fill_null("-"))
    score = _series("score", fused).fill_null(float("nan"))
    frame = pl.DataFrame([*ids, _series("genuine", trials.genuine), score])
    claim = pl.col("claim")
    if layout == "kaldi":
        columns = [pl.col("model") if "model" in ids else claim, pl.col("probe")]
    elif "claim" in ids:
        # bob reads the label from the two ids, so an impostor's must differ from the claim.
        known = pl.col("subject") if "subject" in ids else claim
        other = pl.when(known == claim).then("not-" + claim).otherwise(known)
        subject = pl.when("genuine").then(claim).otherwise(other).alias("subject")
        columns = [claim, subject, pl.col("probe") if "probe" in ids else pl.lit("-")]
    else:
        columns = [pl.col("genuine").cast(pl.Int8) * 2 - 1]
    frame = frame.select(*columns, "score")
    frame.write_csv(path, separator=" ", include_header=False, quote_style="never")


def _series(name: str, values: Tensor) -> pl.Series:
    return pl.Series(name, values.detach().cpu().contiguous().numpy(), nan_to_null=True)
