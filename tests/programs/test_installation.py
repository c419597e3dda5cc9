import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

from tests.support import ROOT, command, run_process


@pytest.mark.slow
@pytest.mark.parametrize("way", ["wheel", "git"])
def test_the_installed_programs_run_from_another_folder(way, tmp_path):
    source, site, work = (tmp_path / name for name in ("source", "site", "work"))
    for name in ("fusion", "conf"):
        shutil.copytree(ROOT / name, source / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    pip = [sys.executable, "-m", "pip"]
    if way == "wheel":
        run_process([*pip, "wheel", "--no-deps", "--no-build-isolation", "."], source)
        [package] = source.glob("*.whl")
    else:
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
        for line in (["init"], ["add", "."], ["commit", "-m", "test"]):
            run_process(git + line, source)
        package = f"git+{source.as_uri()}"
    run_process(
        [*pip, "install", "--no-deps", "--no-build-isolation", "--target", site, package], tmp_path
    )
    work.mkdir()

    def program(name, *arguments):
        # Without site, an editable install of the checkout cannot stand in for this one.
        folders = os.pathsep.join([str(site), sysconfig.get_path("purelib")])
        line = [sys.executable, "-S", site / "bin" / name, *arguments]
        return run_process(line, work, env=os.environ | {"PYTHONPATH": folders})

    assert "synthetic" in program(
        "fusion-train", "fusion=two_step_B", "data.subjects=24", "output=run"
    )
    assert "fused" in program("fusion-evaluate", "model=run", "report=false")
    assert (work / "run" / "report.html").exists()


@pytest.mark.slow
def test_a_cold_run_prints_no_librarys_warnings(corpus, tmp_path):
    line = command("train", f"data.root={corpus}")
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
