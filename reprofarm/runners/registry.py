"""Makes the runner for an entry of the pool. An engine's module is imported only when a pool names that engine."""

import pkgutil
from pathlib import Path

from reprofarm.progress import Progress
from reprofarm.runners.base import Runner
from reprofarm.scenario.pool import Pool, RunnerConfig
from reprofarm.scenario.pool_engines import ENGINES
from reprofarm.verbose import get_logger

logger = get_logger(__name__)


def make_runner(config: RunnerConfig, pool: Pool, workspace_images: Path, progress: Progress) -> Runner:
    """Returns a new runner of the class that `ENGINES` names for the config's engine. Contacts nothing."""
    runner_class: type[Runner] = pkgutil.resolve_name(ENGINES[config.engine].runner_class)
    runner = runner_class(config, pool, workspace_images, progress)  # it refuses an ssh:// address with a password
    logger.debug("the runner %s is a %s, with the host %s", config.name, runner_class.__name__, config.host)
    return runner
