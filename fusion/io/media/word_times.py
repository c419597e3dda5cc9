"""Word times from CTM, TextGrid and Switchboard word files, as (words, 2) in seconds."""

import re
from pathlib import Path

import numpy as np
import polars as pl

from fusion.errors import InputError, blaming

#: Marks of silence and noise. Switchboard also brackets laughed and mispronounced words.
NOT_A_WORD = r"(?i)^(|<.*>|\{.*\}|\[[^-/]*\]|\[vocalized-noise\]|!?sil|sp|spn|#)$"
SWITCHBOARD_SUFFIX = "-ms98-a-word.text"

#: (recording, channel as written) to times.
Transcript = dict[tuple[str, str], np.ndarray]


def read_word_times(path: Path) -> Transcript:
    """A TextGrid's words are under the recording ""."""
    if path.suffix.lower() == ".textgrid":
        return {("", ""): _read_textgrid(path)}
    with blaming(path):
        lines = pl.Series("line", path.read_text(encoding="utf-8-sig").split("\n")).to_frame()
    lines = lines.with_row_index("number", 1).filter(pl.col("line").str.contains(r"^\s*[^\s;#]"))
    cell = pl.col("line").str.extract_all(r"\S+").list.get
    ctm = path.suffix.lower() == ".ctm"
    start, second = (
        cell(i + ctm, null_on_oob=True).str.replace(",", ".").cast(pl.Float64, strict=False)
        for i in (1, 2)
    )
    words = lines.select(
        "number",
        recording=cell(0) if ctm else pl.lit(""),
        channel=cell(1, null_on_oob=True) if ctm else pl.lit(""),
        start=start,
        end=start + second if ctm else second,
        word=cell(3 + ctm, null_on_oob=True),
    ).filter(~pl.col("word").str.contains("^<.*>$").fill_null(False))
    sound = pl.col("start").is_between(0, "end") & pl.col("end").is_finite()
    if len(wrong := words.filter(~sound.fill_null(False) | pl.col("word").is_null())):
        layout = "recording channel start duration word" if ctm else "utterance start end word"
        raise InputError(f"{path}: line {wrong['number'][0]} is not '{layout}' with valid times")
    words = words.filter(~pl.col("word").str.contains(NOT_A_WORD))
    grouped = words.group_by("recording", "channel", maintain_order=True).agg("start", "end")
    times = grouped.select(pl.col("start", "end").explode()).to_numpy(writable=True)
    pieces = np.split(times, grouped["start"].list.len().cum_sum().to_numpy()[:-1].astype(int))
    return dict(zip(grouped.select("recording", "channel").rows(), pieces, strict=False))


def _read_textgrid(path: Path) -> np.ndarray:
    from praatio import textgrid
    from praatio.utilities.errors import PraatioException

    try:
        with blaming(path):
            grid = textgrid.openTextgrid(str(path), False, "silence", "rename")
    except InputError:
        raise
    except (PraatioException, ValueError, IndexError, AttributeError, KeyError):
        raise InputError(f"{path}: it is damaged or not a TextGrid") from None
    tiers = [tier for tier in grid.tiers if isinstance(tier, textgrid.IntervalTier)]
    named = [tier for tier in tiers if re.search("word|^ort", tier.name, re.IGNORECASE)] or tiers
    if len(named) != 1:
        listed = ", ".join(grid.tierNames)
        raise InputError(f"{path}: it needs one interval tier named word or words; it has {listed}")
    spans = [entry[:2] for entry in named[0].entries if not re.match(NOT_A_WORD, entry.label)]
    return np.array(spans, dtype=np.float64).reshape(-1, 2)
