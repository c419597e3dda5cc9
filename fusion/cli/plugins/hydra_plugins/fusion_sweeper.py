"""The Hydra plugin behind `-m`. It only hands over, since Hydra loads it for `--help` too."""

from typing import Any

from hydra.core.plugins import Plugins
from hydra.plugins.sweeper import Sweeper

from fusion.errors import InputError


class ResumingSweeper(Sweeper):
    """Hydra's own stops at the first failure, and repeats the jobs that have finished."""

    def __init__(self, max_batch_size: int | None, params: dict[str, str] | None) -> None:
        self.params = [f"{key}={values}" for key, values in (params or {}).items()]

    def setup(self, **context: Any) -> None:
        self.context = context

    def sweep(self, arguments: list[str]) -> None:
        config, loader = self.context["config"], self.context["hydra_context"].config_loader
        if "sweep" not in config:
            raise InputError("only training sweeps; to compare runs, give model=[RUN1,RUN2]")
        from fusion.cli.sweep import Sweep

        launcher = Plugins.instance().instantiate_launcher(**self.context)
        Sweep(config, launcher, loader, [*self.params, *arguments]).run()
