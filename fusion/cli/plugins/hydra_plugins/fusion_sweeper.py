"""The Hydra plugin behind `-m`. It only hands over, since Hydra loads it for `--help` too."""

from typing import Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper

from fusion.errors import InputError


class Sweeper(BasicSweeper):
    def sweep(self, arguments: list[str]) -> Any:
        assert self.config is not None and self.launcher and self.hydra_context
        if "sweep" not in self.config:
            raise InputError("only training sweeps; to compare runs, give model=[RUN1,RUN2]")
        from fusion.cli.sweep import Sweep

        arguments = [*self._parse_config(), *arguments]
        Sweep(self.config, self.launcher, self.hydra_context.config_loader, arguments).run()
