"""Locking and building ahead of a run. Neither needs the setup's hardware."""

from collections.abc import Sequence

from reprofarm.errors import FarmFault
from reprofarm.runners.base import EnvironmentBuilder, Runner
from reprofarm.scenario.schema import Setup
from reprofarm.studies.farm import Farm


def choose_builder(farm: Farm, setups: Sequence[Setup], runner: str | None) -> tuple[Setup, EnvironmentBuilder]:
    """The setup that `repro` would take, else the first; and what would build it, else the pool's builder."""
    runners = farm.runners(runner)
    fallback = min(runners, key=lambda each: (each.config.name != farm.pool.builder, each.config.engine != "docker"))
    able = ((setup, each) for setup in setups for each in runners if _could_run(each, setup))
    setup, chosen = next(able, (setups[0], fallback))
    return setup, chosen.builder


def _could_run(runner: Runner, setup: Setup) -> bool:
    try:
        return runner.why_unsupported(setup) is None
    except FarmFault:
        return False
