"""Chooses the setup and the builder for the `lock` and `build` tasks, which do not need the setup's hardware."""

from collections.abc import Sequence

from reprofarm.errors import FarmFault
from reprofarm.runners.base import EnvironmentBuilder, Runner
from reprofarm.scenario.schema import Setup
from reprofarm.studies.farm import Farm
from reprofarm.verbose import get_logger

logger = get_logger(__name__)


def choose_builder(farm: Farm, setups: Sequence[Setup], runner: str | None) -> tuple[Setup, EnvironmentBuilder]:
    """Returns the first setup that some runner could run, with that runner's builder.

    If there is none, returns the first setup with the builder of the pool's `builder`, else of its first Docker
    runner, else of its first runner.
    """
    runners = farm.runners(runner)
    for setup in setups:
        for candidate in runners:
            if _could_run(candidate, setup):
                logger.debug("building the setup %s as the runner %s would", setup.name, candidate.config.name)
                return setup, candidate.builder

    named = [candidate for candidate in runners if candidate.config.name == farm.pool.builder]
    with_docker = [candidate for candidate in runners if candidate.run_engine is not None]
    fallback = (named or with_docker or runners)[0]
    logger.debug("no runner can run any of the setups, so %s builds the first", fallback.config.name)
    return setups[0], fallback.builder


def _could_run(runner: Runner, setup: Setup) -> bool:
    try:
        return runner.why_unsupported(setup) is None
    except FarmFault:
        logger.debug("passing over the runner %s", runner.config.name, exc_info=True)
        return False
