import base64
import re
import shutil

import polars as pl
import pytest

from tests.support import run_process, score_table

NAMES = ["<script>alert(1)</script>", "a_b%", "[$x^$|\\", "=1+1"]
PREAMBLE = r"\documentclass{article}\usepackage{booktabs}"


def compiles(file):
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")
    document = rf"{PREAMBLE}\begin{{document}}\input{{{file.name}}}\end{{document}}"
    return "Output written" in run_process(
        ["pdflatex", "-halt-on-error", document], file.parent, input=""
    )


def test_the_report_is_self_contained_and_its_figures_are_pdfs_too(corpus_run):
    page = (corpus_run / "report.html").read_text("utf-8")
    names = ["det", "plane", "contributions", "calibration", "cmc", "topology", "histograms"]
    assert re.findall(r'<figure id="(\w+)"', page) == names and not re.search(
        r'(src|href)="(?!data:)', page
    )
    assert all(
        (corpus_run / "figures" / f"{n}.pdf").read_bytes().startswith(b"%PDF") for n in names
    )
    assert f"{100 * corpus_run.measure():.3f}" in page


def test_names_stay_text(programs, tmp_path):
    table = score_table(gaps=dict.fromkeys(NAMES, 2))
    table = table.with_columns(
        site=pl.Series(NAMES * (len(table) // 4)), probe="<script>" + pl.col("probe")
    )
    table.write_csv(tmp_path / "all.csv")
    run = programs.train("data.dev=all.csv", "report=true", "by=site")
    page = (run / "report.html").read_text("utf-8")
    drawing = base64.b64decode(re.search('base64,([^"]+)', page)[1]).decode()
    for text in (page, drawing):
        assert "<script" not in text and "&lt;script&gt;" in text
    assert "'=1+1" in run.table().columns and compiles(run / "table.tex")


def test_the_answer_comes_first_and_prosody_folds_away(corpus_run, programs, capsys):
    page = (corpus_run / "report.html").read_text("utf-8")
    opening = page[: page.index("<table")]
    eers = {name: found["eer"] for name, found in corpus_run.json("metrics")["eval"].items()}
    best = min(eers.keys() - {"fused", "prosody"}, key=eers.get)
    assert "Fused EER" in opening and f"Best single score, {best}" in opening
    assert "significant" in opening and "<li>" not in opening
    unfolded = re.sub("<details>.*?</details>", "", page, flags=re.S)
    assert "prosody.log_frames" in page and "prosody.log_frames" not in unfolded
    programs.evaluate(f"model={corpus_run}")
    printed = capsys.readouterr().out
    assert "prosody.* (9 scores)" in printed and not re.search("^prosody.log", printed, re.M)


@pytest.mark.parametrize(
    ("gaps", "gain"),
    [
        ({"a": 2.5, "b": 2.5}, r"Gain: [\d.]+ points, significant"),
        ({"a": 2.5, "b": 0.01}, "points, not significant"),
        ({"a": 20, "b": 20}, "Gain: none"),
        ({"a": 2.5}, r"Fused EER on eval: .*\nfused on eval"),
    ],
)
def test_the_gain_is_judged(gaps, gain, programs, tmp_path, capsys):
    score_table(people=40, probes=12, gaps=gaps).write_csv(tmp_path / "all.csv")
    run = programs.train("data.dev=all.csv", "f1=logistic")
    printed = capsys.readouterr().out
    assert re.search(gain, printed) and "-0.000" not in printed
    assert all(note in printed for note in run.json("summary")["notes"])
    assert not re.search(r": -0\.0,?$", (run / "metrics.json").read_text("utf-8"), re.M)


def test_a_long_label_widens_its_figure(programs, tmp_path):
    score_table(gaps={"W" * 26: 2, "b": 2}).write_csv(tmp_path / "all.csv")
    run = programs.train("data.dev=all.csv", "f1=logistic", "report=true")
    box = re.search(rb"MediaBox \[ 0 0 ([\d.]+)", (run / "figures/contributions.pdf").read_bytes())
    axes, letter = 0.77 * 6.4 * 72, 0.98 * 9  # In points.
    assert float(box[1]) > axes + 26 * letter


def test_the_latex_table_has_the_measures_and_priors_asked_for(programs, files):
    run = programs.train(*files, "measures=[dev_eer,fnmr,min_dcf]", "priors=[0.5,0.001]")
    text, table = (run / "table.tex").read_text("utf-8"), run.table()
    assert r"System & Dev EER & FNMR & minDCF & minDCF \\" in text and r"\toprule" in text
    assert "prior 0.5 & prior 0.001" in text and r"\hline" not in text
    genuine, others = (table.filter(label=label)["a"].to_numpy() for label in (1, 0))
    least = min((genuine < at).mean() + (others >= at).mean() for at in genuine)
    assert run.measure("a", "min_dcf_at_prior_0.5") == pytest.approx(least)
    assert re.search(rf"^a & [\d.]+ & [\d.]+ & {least:.2f} &", text, re.M)
    assert compiles(run / "table.tex")


def test_the_papers_tables(corpus, programs):
    run = programs.train(f"data.root={corpus}", "experiment=tables", "svm.C=0.1")
    text = (run / "tables.md").read_text("utf-8")
    assert re.findall(r"### Table (\d)", text) == list("1234567") and text.count("### Does") == 3
    assert re.search(
        rf"two_step_B \(SVM, SVM, equalised\) +\| +{100 * run.measure():.3f} .* 0.63 ", text
    )
    assert re.search(r"fused, 5 s +\| +\d+\.\d \| +92.0", text) and compiles(run / "tables.tex")
