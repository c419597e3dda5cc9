from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch

import fusion
from fusion.metrics.digits import supported
from tests.support import as_trials, score_table, tensor


def with_sex(seed=0, device="cpu"):
    """The genuine scores of the even people, who are f, are lower by 1.5 in system a."""
    table = score_table(people=30, probes=12, seed=seed)
    even = pl.col("claim").str.slice(-1).cast(pl.Int8) % 2 == 0
    harder = even & (pl.col("claim") == pl.col("subject"))
    sex = pl.when(even).then(pl.lit("f")).otherwise(pl.lit("m"))
    table = table.with_columns(sex=sex, a=pl.col("a") + 1 - 1.5 * harder)
    return table, as_trials(table, device)


def groups(values, name="x"):
    """Each group's number of trials."""
    labels = torch.arange(len(values)) % 2
    trials = fusion.Trials(["s"], labels[:, None].double(), labels, pl.DataFrame({name: values}))
    found = fusion.summarise(trials, trials.by_name(), replicates=0, by=name).measures["s"]
    return {value: measures["trials"] for value, measures in found["by"][name].items()}


def test_groups_share_the_threshold_and_their_differences_are_paired(device):
    table, trials = with_sex(device=device)
    scores = trials.by_name()
    summary = fusion.summarise(trials, scores, {"a": scores["a"] >= 2}, replicates=200, by=["sex"])
    found = summary.measures["a"]["by"]["sex"]
    for sex, measures in found.items():
        own = table.filter(sex=sex)
        genuine, a = (own["claim"] == own["subject"]).to_numpy(), own["a"].to_numpy()
        assert measures["frr"] == pytest.approx((a[genuine] < 2).mean())
        assert measures["far"] == pytest.approx((a[~genuine] >= 2).mean())
        assert measures["eer"] == pytest.approx(fusion.eer(a, tensor(genuine)))
        assert measures["frr_interval"][0] < measures["frr"] < measures["frr_interval"][1]
    assert found["f"]["frr_versus_all"]["interval"][0] > 0
    assert found["m"]["frr_versus_all"]["interval"][1] < 0
    versus = summary.measures["c"]["by"]["sex"]["m"]["eer_versus"]
    assert versus["system"] == summary.ranked()[0] and versus["interval"][0] > 0


def test_a_group_of_all_the_trials_has_the_intervals_of_the_whole():
    trials = as_trials(score_table().with_columns(site=pl.lit("one")))
    whole = fusion.summarise(trials, trials.by_name(), replicates=50, by="site").measures["a"]
    assert whole["by"]["site"]["one"]["eer_interval"] == pytest.approx(whole["eer_interval"])
    assert whole["by"]["site"]["one"]["eer_versus_all"]["interval"] == pytest.approx([0, 0])


def test_one_persons_interval_is_over_rows():
    trials = as_trials(score_table(people=30))
    found = fusion.summarise(trials, {"c": trials.scores[:, 2]}, replicates=50, by="claim")
    *people, others = found.measures["c"]["by"]["claim"].items()
    assert len(people) == 24 and others[0] == "(others)" and others[1]["trials"] == 6 * 180
    assert {measures["resampled"] for _, measures in people} == {"rows"}


def test_attacks_and_isos_rates_by_hand():
    nan = float("nan")
    scores = torch.tensor([5, 4, 1, nan, 0, 0, 3, nan, 6, 7, -1, -2, 3.5], dtype=torch.float64)
    labels = torch.tensor([1] * 4 + [0] * 4 + [2] * 5)
    ids = pl.DataFrame({"attack": [None] * 8 + ["A1"] * 2 + ["A2"] * 3})
    trials = fusion.Trials(["s"], scores[:, None], labels, ids)
    summary = fusion.summarise(trials, {"s": scores}, {"s": scores >= 2}, by="attack", priors=[0.5])
    found = summary.measures["s"]
    rates = {"frr": 2 / 4, "fnmr": 1 / 3, "fmr": 1 / 3, "far_zero_effort": 1 / 4, "iapar": 3 / 5}
    assert {key: found[key] for key in rates} == pytest.approx(rates)
    assert found["far"] == pytest.approx(4 / 9)
    assert found["min_dcf_at_prior_0.5"] == pytest.approx(0 + 4 / 8)
    strong, weak, bona_fide = found["by"]["attack"].values()
    assert (strong["iapar"], strong["eer"], strong["borrowed"]) == (1, 1, "genuine")
    assert (weak["iapar"], weak["genuine_trials"], weak["trials"]) == (pytest.approx(1 / 3), 3, 3)
    assert (bona_fide["far"], bona_fide["borrowed"]) == (1 / 4, None)


def test_a_group_with_no_scores_shows_its_rejections():
    table, trials = with_sex()
    scores = trials.scores[:, 0].masked_fill(tensor(table["sex"] == "f"), torch.nan)
    summary = fusion.summarise(trials, {"a": scores}, {"a": scores >= 2}, replicates=20, by="sex")
    found = summary.measures["a"]["by"]["sex"]["f"]
    assert (found["eer"], found["frr"], found["far"]) == (None, 1, 0)


def test_numbers_are_binned_unless_they_are_few_or_name_things():
    ages = [str(age) for age in range(1, 101)]
    quarters = {"1 to 25": 25, "26 to 50": 25, "51 to 75": 25, "76 to 100": 25}
    assert groups([*ages, "unknown", None]) == quarters | {"unknown": 1, "(none)": 1}
    assert list(groups(["10", "9", "-1", "9"])) == ["-1", "9", "10"]
    assert list(groups(ages[:12], "session")) == ages[:12]
    assert groups([*ages[:12], *["99"] * 88]) == {"1 to 12": 12, "99": 88}
    assert len(groups([str(1 + n / 1e6) for n in range(40)])) == 4


def test_quality_is_a_column_and_an_unknown_one_is_refused():
    trials = as_trials(score_table())
    trials = replace(trials, quality={"quality.snr": torch.arange(2400).double()})
    summary = fusion.summarise(trials, trials.by_name(), replicates=0, by="quality.snr")
    assert list(summary.groups["quality.snr"])[-1] == "1800 to 2399"
    with pytest.raises(fusion.InputError, match="no side column named 'sex'.*quality.snr"):
        fusion.summarise(trials, trials.by_name(), by=["sex"])


def test_a_summary_shows_as_a_table_and_converts_to_a_frame():
    table, trials = with_sex()
    summary = fusion.summarise(
        trials, {"<a>": trials.scores[:, 0], "b": trials.scores[:, 1]}, by="sex"
    )
    assert len(repr(summary).splitlines()) == 2 + 6 + 1 and "EER %" in repr(summary)
    assert "&lt;a&gt;" in summary._repr_html_() and "<a>" not in summary._repr_html_()
    frame = summary.to_frame()
    assert frame["value"].to_list() == [None, None, "f", "m", "f", "m"]
    whole = frame.row(1, named=True)
    assert whole["eer"] == fusion.eer(table["b"], table["claim"] == table["subject"])
    assert [whole["eer_low"], whole["eer_high"]] == summary.measures["b"]["eer_interval"]
    assert np.isfinite(frame["eer_versus_all_low"][2:].to_numpy()).all()


@pytest.mark.parametrize(
    ("value", "interval", "text"),
    [
        (23.836, (19.2, 28.4), "24 (19 to 28)"),
        (23.836, (22.338, 25.742), "23.8 (22.3 to 25.7)"),
        (0.50312, (0.092, 1.737), "0.5 (0.1 to 1.7)"),
        (0.0031, (0.0, 0.9), "0.003 (0.000 to 0.900)"),
        (0.0, (0.0, 15.0), "0 (0 to 15)"),
        (0.3, (-0.01, 0.9), "0.3 (0.0 to 0.9)"),
        (0.041234, None, "0.0412"),
        (None, None, "-"),
    ],
)
def test_digits_follow_the_interval(value, interval, text):
    assert supported(value, interval) == text
