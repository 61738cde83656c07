"""A job's container settings: nothing of the host, unless the hardware or a grant calls for it."""

from typing import Any

from reprofarm.agent.isolated_interface import ADDRESS
from reprofarm.hardware.access import Access
from reprofarm.isolation import HOSTNAME, MAX_PROCESSES, MAX_PROCESSES_PER_DEVICE
from reprofarm.runners.base import Job
from reprofarm.runners.caches import Caches
from reprofarm.runners.permissions import granted_assets, models_to_fetch
from reprofarm.scenario.pool import RunnerConfig

_NEEDS: dict[str, dict[str, Any]] = {
    "ipc-host": {"ipc_mode": "host", "shm_size": None},
    "ptrace": {"cap_add": ["SYS_PTRACE"]},
    "seccomp-unconfined": {"security_opt": ["seccomp=unconfined"]},
}
_NETWORKS: dict[str, dict[str, Any]] = {
    "none": {"network_mode": "none", "extra_hosts": {HOSTNAME: "127.0.0.1"}},
    # With no name server, a lookup fails at once instead of timing out.
    "isolated": {"network_mode": "none", "extra_hosts": {HOSTNAME: ADDRESS}, "dns": ["127.0.0.1"]},
    "open": {"network_mode": "bridge"},
}


def host_config(job: Job, runner: RunnerConfig, access: Access, caches: Caches, *, memlock: bool) -> dict[str, Any]:
    setup = job.setup
    models = {mount: job.models[address].path for mount, address in models_to_fetch(setup, runner).items()}
    folders = access.mounts | granted_assets(setup, runner) | models
    binds = [{"Type": "bind", "Source": host, "Target": inside, "ReadOnly": True} for inside, host in folders.items()]
    limits = {"core": 0, "memlock": -1} if memlock else {"core": 0}
    config = {
        "init": True,
        "devices": [f"{host}:{inside}:rw" for inside, host in access.nodes.items()],
        "group_add": [str(gid) for gid in access.gids],
        "mounts": [*binds, *caches.mounts],
        "ulimits": [{"name": name, "soft": limit, "hard": limit} for name, limit in limits.items()],
        "pids_limit": MAX_PROCESSES + MAX_PROCESSES_PER_DEVICE * len(access.nodes),
        "shm_size": setup.shm_bytes,
        "mem_limit": setup.memory,
        "memswap_limit": setup.memory,
        **_NETWORKS[setup.network_mode],
    }
    for need in setup.needs:
        config |= _NEEDS[need]
    return config
