"""What a setup asks of a runner's owner: privileges, a way out to the network, and paths."""

import os

from reprofarm.scenario.pool import RunnerConfig
from reprofarm.scenario.schema import Setup


def granted_assets(setup: Setup, config: RunnerConfig) -> dict[str, str]:
    """Mount point -> path on the runner, for the assets that its owner has named."""
    keys = {mount: address.removeprefix("pool:") for mount, address in setup.assets.items()}
    return {mount: config.assets[key] for mount, key in keys.items() if key in config.assets}


def models_to_fetch(setup: Setup, config: RunnerConfig) -> dict[str, str]:
    """Mount point -> a hub's address, for the models that the runner's owner has not named."""
    wanted = {mount: address for mount, address in setup.assets.items() if not address.startswith("pool:")}
    return {mount: address for mount, address in wanted.items() if address not in config.assets}


def missing_permission(setup: Setup, config: RunnerConfig, *, is_local: bool) -> str | None:
    wanted = [*setup.needs, *(["network"] if setup.network_mode == "open" else [])]
    if lacking := [grant for grant in wanted if grant not in config.grants]:
        return f"does not grant {' or '.join(lacking)} (its owner can add that to `grants` in pool.yaml)"
    granted = granted_assets(setup, config)
    fetched = models_to_fetch(setup, config) if is_local else {}
    if lacking := [address for mount, address in setup.assets.items() if mount not in granted | fetched]:
        return f"has no asset {' or '.join(lacking)} (its owner can give the path under `assets` in pool.yaml)"
    if is_local and (lacking := [mount for mount, path in granted.items() if not os.path.exists(path)]):
        return f"has nothing at {granted[lacking[0]]}, its path for {setup.assets[lacking[0]]}"
    return None
