"""Why a process runner could never run a setup, as phrases that follow its name."""

import os
import sys
from functools import cache, cached_property

from msgspec.structs import replace

from reprofarm.environment.venvs.builder import VenvBuilder, needs_image
from reprofarm.environment.venvs.pythons import version_of
from reprofarm.environment.venvs.system_packages import missing_packages
from reprofarm.errors import Blocked
from reprofarm.sandbox.launcher import Sandbox
from reprofarm.scenario.pool import RunnerConfig
from reprofarm.scenario.schema import Setup

WEAKER_ISOLATION = {
    "partial": "With `isolation: partial`, a run can see and signal this user's other processes.",
    "none": "With `isolation: none`, a run is NOT isolated: it has this user's files and network.",
}


class Obstacles:
    def __init__(self, config: RunnerConfig, sandbox: Sandbox, builder: VenvBuilder) -> None:
        self._config, self._sandbox, self._builder = config, sandbox, builder
        self._to_image = cache(self._image_obstacle)

    def to(self, setup: Setup) -> str | None:
        return self._to_image(setup.image) or _to_packages(setup) or self._to_keys(setup) or self.to_any_run

    @cached_property
    def to_any_run(self) -> str | None:
        if sys.platform != "linux":
            return "needs Linux (elsewhere, start a Docker engine)"
        if self._config.host:
            return "runs only on this machine (take `host` off it in pool.yaml)"
        if absent := [path for path in self._sandbox.settings.paths if not os.path.exists(path)]:
            return f"has nothing at {absent[0]}, one of its `paths` in pool.yaml"
        try:
            _ = self._builder.existing
            return self._to_isolation()
        except Blocked as problem:
            return f"cannot use its `python` in pool.yaml: {problem}"
        except OSError as error:
            return f"cannot start a run ({error})"

    def _to_isolation(self) -> str | None:
        if (problem := self._sandbox.problem()) is None:
            return None
        settings, name = self._sandbox.settings, self._config.name
        partly = settings.isolation == "full" and not Sandbox(replace(settings, isolation="partial"), ()).problem()
        level, risk = ("partial", "see and signal your other processes") if partly else ("none", "do all that you can")
        return (
            f"cannot isolate a run on this machine ({problem}). To let a scenario {risk}, "
            f"put `runners: {{{name}: {{engine: process, isolation: {level}}}}}` in pool.yaml"
        )

    def _image_obstacle(self, image: str) -> str | None:
        base = self._builder.find_base(image)
        return None if self._sandbox.settings.python or version_of(base) else needs_image(base)

    def _to_keys(self, setup: Setup) -> str | None:
        if setup.memory:
            return "cannot limit a run's `memory` (use a Docker runner, or take the key off)"
        if setup.assets and not self._sandbox.is_confined:
            return "cannot mount `assets` with `isolation: none` (name their paths on this machine in `launch` instead)"
        return None


def _to_packages(setup: Setup) -> str | None:
    lacking = " ".join(missing_packages(setup.apt))
    return f"lacks what `apt` asks for (install it on this machine: apt-get install {lacking})" if lacking else None
