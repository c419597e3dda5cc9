"""The manual's `sh` and `python` blocks run, in the order of each page."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support import ROOT, run_process

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


RELEASE = "30983a7"


def blocks(text):
    return re.findall(r"^```(sh|python)\n(.*?)^```", text, re.M | re.S)


def run_blocks(text, checkout):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for language, code in blocks(text):
        line = ["bash", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
        run_process(line, checkout, env=os.environ | {"PATH": path, "PYTHONPATH": str(ROOT)})


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkout")
    shutil.copytree(ROOT / "docs", folder / "docs")
    for name in ("train.py", "evaluate.py"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_and_snippets_run_as_do_those_of_the_release(page, checkout):
    run_blocks(text := page.read_text("utf-8"), checkout)
    line = ["git", "show", f"{RELEASE}:{page.relative_to(ROOT).as_posix()}"]
    released = subprocess.run(line, cwd=ROOT, capture_output=True, encoding="utf-8").stdout
    if not set(blocks(released)) <= set(blocks(text)):
        run_blocks(released, checkout)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        assert (target := page.parent / file if file else page).exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_setting_is_documented():
    def names(node):
        for key, value in node.items() if isinstance(node, dict) else ():
            if key not in ("defaults", "hydra", "_target_", "space"):
                yield from [key, *names(value)]

    text = (ROOT / "docs/settings.md").read_text("utf-8")
    files = [f for f in ROOT.glob("conf/**/*.yaml") if f.parent.name not in ("fusion", "launcher")]
    settings = {name for file in files for name in names(yaml.safe_load(file.read_text("utf-8")))}
    assert not {name for name in settings if not re.search(rf"[`.]{name}[`.]", text)}
