"""Tells whether the folders and files that a pool grants as assets have changed, without reading them."""

from reprofarm.containers.client import DockerEngine
from reprofarm.hardware.host import THIS_HOST
from reprofarm.runners.docker.hosts import host_of
from reprofarm.scenario.pool import RunnerConfig
from reprofarm.scenario.pool_engines import ENGINES
from reprofarm.scenario.schema import Setup


def asset_stamps(setup: Setup, config: RunnerConfig) -> dict[str, str | None]:
    """Returns a digest for each of the setup's assets that the pool grants, by its name in the pool.

    It is None for an asset that the farm cannot look at. Raises FarmFault if an SSH host cannot be asked.
    """
    names = sorted({address.removeprefix("pool:") for address in setup.assets.values()})
    if not ENGINES[config.engine].shares_files:
        return dict.fromkeys(names)
    paths = {name: config.assets[name] for name in names if name in config.assets}
    if not paths:
        return {}
    if shares_our_files(config):
        return dict(zip(paths, THIS_HOST.stamps(list(paths.values())), strict=True))
    engine = DockerEngine(config.host)
    if not engine.is_over_ssh:
        return dict.fromkeys(paths)
    with host_of(config.name, engine).connect() as (_, host):
        return dict(zip(paths, host.stamps(list(paths.values())), strict=True))


def shares_our_files(config: RunnerConfig) -> bool:
    """Returns whether the runner sees this machine's files. A Slurm cluster is assumed to see those that exist here."""
    if config.engine == "docker":
        return DockerEngine(config.host).is_local
    return ENGINES[config.engine].shares_files
