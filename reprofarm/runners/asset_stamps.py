"""Tells whether the folders and files that a pool grants as assets have changed, without reading them."""

from reprofarm.containers.client import DockerEngine
from reprofarm.hardware.host import THIS_HOST
from reprofarm.runners.docker.local_host import host_of
from reprofarm.scenario.pool import RunnerConfig
from reprofarm.scenario.schema import Setup


def asset_stamps(setup: Setup, config: RunnerConfig) -> dict[str, str | None]:
    """Returns a digest for each of the setup's assets that the pool grants, by its name in the pool.

    It is None for an asset that the farm cannot look at. Raises FarmFault if an SSH host cannot be asked.
    """
    names = sorted({address.removeprefix("pool:") for address in setup.assets.values()})
    if config.engine == "kubernetes":
        return dict.fromkeys(names)
    paths = {name: config.assets[name] for name in names if name in config.assets}
    if not paths:
        return {}
    if shares_our_files(config):
        return dict(zip(paths, THIS_HOST.stamps(list(paths.values())), strict=True))
    engine = DockerEngine(config.host)
    if not engine.is_over_ssh:
        return dict.fromkeys(paths)
    with host_of(config.name, engine).visit() as (_, host):
        return dict(zip(paths, host.stamps(list(paths.values())), strict=True))


def shares_our_files(config: RunnerConfig) -> bool:
    """Says whether a runner's path is this machine's too. On a Slurm cluster, one that exists here is taken to be."""
    if config.engine == "docker":
        return DockerEngine(config.host).is_local
    return config.engine in ("process", "slurm")
