"""What one run gets: its devices, assets and caches."""

import os
import posixpath
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from reprofarm.agent import WORKDIR
from reprofarm.files import cache_folder, digest
from reprofarm.hardware.access import Access
from reprofarm.hardware.devices import Device, Machine
from reprofarm.isolation import MAX_PROCESSES, MAX_PROCESSES_PER_DEVICE
from reprofarm.runners.base import Job
from reprofarm.runners.caches import cache_key, kinds_of
from reprofarm.runners.permissions import granted_assets, models_to_fetch
from reprofarm.sandbox.launcher import HOME, SandboxSpec, Scratch
from reprofarm.scenario.pool import RunnerConfig
from reprofarm.vendors import NVIDIA

_CAP_SYS_PTRACE = 19
# Where a vendor's image would have put them on the paths.
_TOOLKIT_PROGRAMS = ("/opt/rocm/bin", "/usr/local/nvidia/bin", "/usr/local/cuda/bin")
_DRIVER_LIBRARIES = "/usr/local/nvidia/lib64"


def run_view(view: SandboxSpec, job: Job, config: RunnerConfig, access: Access, caches: dict[str, Path]) -> SandboxSpec:
    setup = job.setup
    models = {mount: job.models[address].path for mount, address in models_to_fetch(setup, config).items()}
    # A driver's single files are for an image that lacks them. Here they are among the system's.
    libraries = {inside: host for inside, host in access.mounts.items() if os.path.isdir(host)}
    return replace(
        _with_toolkits(view) if access.nodes else view,
        read=view.read | access.nodes | libraries | granted_assets(setup, config) | models,
        write={inside: str(host) for inside, host in caches.items()},
        network=setup.network_mode,
        shm_bytes=setup.shm_bytes or view.shm_bytes,
        max_processes=MAX_PROCESSES + MAX_PROCESSES_PER_DEVICE * len(access.nodes),
        shares_ipc="ipc-host" in setup.needs,
        capabilities=(_CAP_SYS_PTRACE,) if "ptrace" in setup.needs else (),
    )


def _with_toolkits(view: SandboxSpec) -> SandboxSpec:
    libraries = {"LD_LIBRARY_PATH": _DRIVER_LIBRARIES} if os.path.isdir(_DRIVER_LIBRARIES) else {}
    return replace(view, path=(*view.path, *filter(os.path.isdir, _TOOLKIT_PROGRAMS)), env=libraries | view.env)


def open_caches(
    job: Job, devices: Sequence[Device], drivers: Mapping[str, str], environment: object
) -> dict[str, Path]:
    """Path inside -> folder."""
    owner = cache_key(job, environment, kinds_of(devices, drivers))
    home = job.setup.env.get("HOME") or HOME
    paths = [home + path[1:] if path.startswith("~") else posixpath.join(WORKDIR, path) for path in job.setup.caches]
    return {path: cache_folder(f"process/caches/{digest(owner, path)}") for path in map(posixpath.normpath, paths)}


def link_caches(caches: dict[str, Path], scratch: Scratch) -> list[str]:
    """Without namespaces, only a path in the scratch folder can be led to its cache. Returns those that were."""
    linked = []
    for inside, folder in caches.items():
        if (path := scratch.on_host(inside)) and not os.path.lexists(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to(folder)
            linked.append(str(folder))
    return linked


def device_filters(machine: Machine, devices: Sequence[Device]) -> dict[str, str]:
    """Without namespaces every node shows, so the runtimes are asked to use only the leased ones."""
    nvidia = [device for device in machine.devices if device.vendor == NVIDIA.name]
    others = [device for device in machine.devices if device.vendor != NVIDIA.name]
    cuda, rocr = (",".join(str(n) for n, each in enumerate(kind) if each in devices) for kind in (nvidia, others))
    filters = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": cuda} if nvidia else {}
    return filters | ({"ROCR_VISIBLE_DEVICES": rocr or "-1"} if others else {})
