"""Word times from CTM, TextGrid and Switchboard word files, as (words, 2) in seconds."""

import codecs
import re
from pathlib import Path

import numpy as np
import polars as pl

from fusion.errors import InputError, blaming

#: Marks of silence and noise. Switchboard also brackets laughed and mispronounced words.
NOT_A_WORD = r"(?i)^(|<.*>|\{.*\}|\[[^-/]*\]|\[vocalized-noise\]|!?sil|sp|spn|#)$"
#: Praat writes a very small time like 5e-05, which praatio does not read.
EXPONENT_FORM = re.compile(r"(?im)\b\d+(\.\d*)?e[-+]?\d{1,2}(?=\s*$)")

#: (recording, channel as written) to times.
Transcript = dict[tuple[str, str], np.ndarray]


def read_word_times(path: Path) -> Transcript:
    """A TextGrid's words are under the recording ""."""
    if path.suffix.lower() == ".textgrid":
        return {("", ""): _read_textgrid(path)}
    is_ctm = path.suffix.lower() == ".ctm"
    words = _split_lines(path).select(
        "number", **(_ctm_fields() if is_ctm else _switchboard_fields())
    )
    words = words.filter(~pl.col("word").str.contains("^<.*>$").fill_null(False))
    valid = pl.col("start").is_between(0, "end") & pl.col("end").is_finite()
    if len(wrong := words.filter(~valid.fill_null(False) | pl.col("word").is_null())):
        layout = "recording channel start duration word" if is_ctm else "utterance start end word"
        raise InputError(f"{path}: line {wrong['number'][0]} is not '{layout}' with valid times")
    words = words.filter(~pl.col("word").str.contains(NOT_A_WORD))
    grouped = words.group_by("recording", "channel", maintain_order=True).agg("start", "end")
    times = grouped.select(pl.col("start", "end").explode()).to_numpy(writable=True)
    pieces = np.split(times, grouped["start"].list.len().cum_sum().to_numpy()[:-1].astype(int))
    return dict(zip(grouped.select("recording", "channel").rows(), pieces, strict=False))


def _split_lines(path: Path) -> pl.DataFrame:
    """The `number` and the `cells` of each line that is neither empty nor a comment."""
    with blaming(path):
        lines = pl.Series("line", path.read_text(encoding="utf-8-sig").split("\n")).to_frame()
    lines = lines.with_row_index("number", 1).filter(pl.col("line").str.contains(r"^\s*[^\s;#]"))
    return lines.select("number", cells=pl.col("line").str.extract_all(r"\S+"))


def _ctm_fields() -> dict[str, pl.Expr]:
    times = {"start": _seconds(2), "end": _seconds(2) + _seconds(3)}
    return {"recording": _cell(0), "channel": _cell(1), **times, "word": _cell(4)}


def _switchboard_fields() -> dict[str, pl.Expr]:
    times = {"start": _seconds(1), "end": _seconds(2)}
    return {"recording": pl.lit(""), "channel": pl.lit(""), **times, "word": _cell(3)}


def _cell(place: int) -> pl.Expr:
    return pl.col("cells").list.get(place, null_on_oob=True)


def _seconds(place: int) -> pl.Expr:
    return _cell(place).str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)


def _read_textgrid(path: Path) -> np.ndarray:
    from praatio.utilities.errors import PraatioException
    from praatio.utilities.textgrid_io import parseTextgridStr

    with blaming(path):
        data = path.read_bytes()
        is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = "\n".join(data.decode("utf-16" if is_wide else "utf-8").splitlines()) + "\n"
    text = EXPONENT_FORM.sub(lambda number: f"{float(number[0]):.12f}", text)
    try:
        tiers = parseTextgridStr(text)["tiers"]
        intervals = [tier for tier in tiers if tier["class"] == "IntervalTier"]
        named = [
            tier for tier in intervals if re.search("(?i)word|^ort", tier["name"])
        ] or intervals
        entries = [entry for tier in named for entry in tier["entries"]]
        spans = [entry[:2] for entry in entries if not re.match(NOT_A_WORD, entry[2])]
        times = np.array(spans, dtype=np.float64).reshape(-1, 2)
    except (PraatioException, ValueError, IndexError, AttributeError, KeyError):
        raise InputError(f"{path}: it is damaged or not a TextGrid") from None
    if len(named) != 1:
        listed = ", ".join(tier["name"] for tier in tiers)
        raise InputError(f"{path}: it needs one interval tier named word or words; it has {listed}")
    if len(backwards := times[~(times[:, 0] < times[:, 1])]):
        raise InputError(f"{path}: the word at {backwards[0, 0]:g} s does not end after it starts")
    return times[times[:, 0].argsort()]
