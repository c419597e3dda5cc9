"""A sweep: launching the jobs that are not finished yet, ranking them, and running the winner."""

import shlex
import shutil
import sys
from collections.abc import Sequence
from dataclasses import replace
from itertools import batched, count
from pathlib import Path

from hydra.core.config_loader import ConfigLoader
from hydra.plugins.launcher import Launcher
from omegaconf import DictConfig, read_write

from fusion.cli import search
from fusion.cli.arguments import config_folders, quoted
from fusion.cli.config import Settings, settings_of
from fusion.cli.faults import USER_FAULTS, one_line
from fusion.cli.sweep_job import RANKINGS, JobKeys, read_result
from fusion.errors import InputError, blaming, require_choice, require_count
from fusion.io.checkpoints import digest
from fusion.io.run_folder import BEST, OUTPUTS, RunFolder
from fusion.io.scores.reading import as_path
from fusion.metrics.costs import OperatingPoint
from fusion.metrics.objectives import Objective
from fusion.report.leaderboard import FILES, Entry, Leaderboard


class Sweep:
    """Each distinct job has a numbered folder, which it keeps when the sweep is run again."""

    def __init__(
        self, config: DictConfig, launcher: Launcher, loader: ConfigLoader, arguments: list[str]
    ) -> None:
        self.config, self.launcher, self.loader = config, launcher, loader
        self.settings, self.overrides = settings_of(config), search.parse(arguments, loader)
        self.overrides.pop("output", None)
        self.measure = self.settings["sweep"]["rank_by"]
        require_choice("sweep", "rank_by", self.measure, RANKINGS)
        if self.measure == "frr":
            Objective("frr", OperatingPoint(**self.settings["operating_point"]))
        hydras, name = config.hydra.sweep.dir, f"sweep-{digest(sorted(arguments))[:8]}"
        usual = OUTPUTS / name if hydras == "." else hydras
        self.folder = as_path(self.settings["output"] or usual)
        self.batch_size = config.hydra.sweeper.max_batch_size or search.MAX_JOBS
        require_count("hydra.sweeper", max_batch_size=self.batch_size)
        RunFolder(self.folder).check(FILES)
        with read_write(config.hydra):
            config.hydra.sweep.dir = str(self.folder)
        # Even with cache=null the jobs must share their matchers' scores, until the sweep ends.
        self.private_cache = None if self.settings["cache"] else self.folder / ".fusion" / "cache"
        marks = (path for path in self.folder.glob("*/.job") if path.parent.name.isdecimal())
        self.numbers = {path.read_text("utf-8"): int(path.parent.name) for path in marks}
        self.entries: list[Entry] = []
        self.key_of = JobKeys()

    def run(self) -> None:
        if self.settings["sweep"]["space"] is None:
            search.grid(self.overrides, self._run_jobs)
        else:
            space = self.overrides, self.settings, self.loader
            search.optuna_search(*space, self._compose, self._run_jobs)
        board = Leaderboard(self.entries, self.measure)
        # An earlier sweep's winner must never stand beside this one's leaderboard.
        if board.ranked:
            RunFolder(self.folder / BEST).clear()
            with RunFolder(self.folder).replacing() as staging:
                board.write(staging)
            winner = board.ranked[0].overrides
            command = f"+sweep.command={quoted(_command(winner))}"
            [job] = self.launcher.launch([[*self._placed(winner, BEST, BEST), command]], 0)
            outcome = job.return_value
        if self.private_cache:
            shutil.rmtree(self.private_cache, ignore_errors=True)
        print(f"\n{board.text()}")
        if board.ranked:
            if isinstance(outcome, str):
                raise InputError(outcome)
            print(f"The winner's model and command.txt are in {self.folder / BEST}")
        if board.failed:
            share = f"{len(board.failed)} of {len(self.entries)}"
            raise InputError(f"{share} jobs failed: {board.failed[0].cause}")

    def _compose(self, overrides: list[str]) -> Settings:
        return settings_of(self.loader.load_sweep_config(self.config, overrides))

    def _placed(self, overrides: list[str], name: object, key: str) -> list[str]:
        cache = [f"cache={quoted(str(self.private_cache))}"] if self.private_cache else []
        output = f"output={quoted(str(self.folder / str(name)))}"
        return [*overrides, *cache, output, f"+sweep.job={quoted(key)}"]

    def _number(self, key: str) -> int:
        if key not in self.numbers:
            free = (n for n in count(len(self.numbers)) if not (self.folder / str(n)).exists())
            number = next(free)
            with blaming(folder := self.folder / str(number)):
                folder.mkdir(parents=True)
                (folder / ".job").write_text(key, "utf-8")
            self.numbers[key] = number
        return self.numbers[key]

    def _run_jobs(self, jobs: Sequence[list[str]]) -> list[float | None]:
        """Jobs that differ only in unused settings, such as f2 in one_step, run once."""
        planned: list[tuple[Entry, str]] = []
        for overrides in jobs:
            try:
                key = self.key_of(self._compose(overrides))
                planned.append((Entry(overrides, self._number(key)), key))
            except USER_FAULTS as error:
                planned.append((Entry(overrides, cause=one_line(error, overrides)), ""))
        pending = {
            key: self._placed(entry.overrides, entry.job, key)
            for entry, key in planned
            if key and not read_result(self.folder / str(entry.job), key).get("measures")
        }
        if len(pending) < len({key for _, key in planned if key}):
            print(f"{len(pending)} jobs are left to run; the others finished before.")
        lost, entries = {"cause": self._launch(list(pending.values()))}, []
        for entry, key in planned:
            result = (read_result(self.folder / str(entry.job), key) or lost) if key else {}
            entries.append(replace(entry, **result))
        self.entries += entries
        return [entry.measures.get(self.measure) for entry in entries]

    def _launch(self, jobs: list[list[str]]) -> str:
        """A batch is one Slurm array. Returns why a job may have left no result."""
        cause = "it did not finish; run the sweep again to resume"
        for number, batch in enumerate(batched(jobs, self.batch_size)):
            try:
                self.launcher.launch(batch, len(self.entries) + number * self.batch_size)
            except Exception as error:  # A launcher raises when a job's process is killed.
                cause = one_line(error)[:200]
        return cause


def _command(overrides: list[str]) -> str:
    """What trains the same model alone."""
    program = ["python", sys.argv[0]] if sys.argv[0].endswith(".py") else [Path(sys.argv[0]).name]
    kept = [line for line in overrides if not line.lstrip("+~").startswith(("sweep=", "sweep."))]
    folders = [f"--config-dir={folder}" for folder in config_folders(sys.argv[1:])]
    return shlex.join([*program, *kept, *folders])
