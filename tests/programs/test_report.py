import base64
import re
import shutil

import pytest

from tests.support import run_process, score_table

NAMES = ["<script>alert(1)</script>", "a_b%", "[$x^$|\\", "=1+1"]


def compiles(file):
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")
    document = rf"\documentclass{{article}}\begin{{document}}\input{{{file.name}}}\end{{document}}"
    return "Output written" in run_process(
        ["pdflatex", "-halt-on-error", document], file.parent, input=""
    )


def test_the_report_is_self_contained_and_its_figures_are_pdfs_too(corpus_run):
    page = (corpus_run / "report.html").read_text("utf-8")
    names = ["topology", "det", "calibration", "contributions", "cmc", "histograms"]
    assert re.findall(r'<figure id="(\w+)"', page) == names and not re.search(
        r'(src|href)="(?!data:)', page
    )
    assert all(
        (corpus_run / "figures" / f"{n}.pdf").read_bytes().startswith(b"%PDF") for n in names
    )
    assert f"{100 * corpus_run.measure():.3f}" in page


def test_names_stay_text(programs, tmp_path):
    score_table(gaps=dict.fromkeys(NAMES, 2)).write_csv(tmp_path / "all.csv")
    run = programs.train("data.dev=all.csv", "report=true")
    page = (run / "report.html").read_text("utf-8")
    drawing = base64.b64decode(re.search('base64,([^"]+)', page)[1]).decode()
    for text in (page, drawing):
        assert "<script" not in text and "&lt;script&gt;" in text
    assert "'=1+1" in run.table().columns and compiles(run / "table.tex")


def test_the_papers_tables(corpus, programs):
    run = programs.train(f"data.root={corpus}", "experiment=tables", "svm.C=0.1")
    text = (run / "tables.md").read_text("utf-8")
    assert re.findall(r"### Table (\d)", text) == list("1234567") and text.count("### Does") == 3
    assert re.search(
        rf"two_step_B \(SVM, SVM, equalised\) +\| +{100 * run.measure():.3f} .* 0.63 ", text
    )
    assert re.search(r"fused, 5 s +\| +\d+\.\d \| +92.0", text) and compiles(run / "tables.tex")
