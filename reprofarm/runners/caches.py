"""Paths that a scenario keeps between runs, such as kernel JIT caches, as Docker volumes."""

import posixpath
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import asdict

from reprofarm.agent import WORKDIR
from reprofarm.containers.client import LABEL, DockerEngine
from reprofarm.containers.container import running_container
from reprofarm.environment.usage import note_use
from reprofarm.files import digest
from reprofarm.hardware.devices import Device
from reprofarm.runners.base import Job

# These only judge a run or limit its time. The hardware is a request, and the devices that meet it count in its place.
_NO_BEARING_ON_CACHES = ("expect", "fixes", "stand_in", "artifacts", "timeout", "ready_timeout", "hardware")


class Caches(NamedTuple):
    mounts: list[dict[str, Any]]
    existed: bool

    @property
    def paths(self) -> list[str]:
        return [mount["Target"] for mount in self.mounts]


def cache_key(job: Job, environment: object, hardware: object) -> str:
    """Returns a digest of all that could have filled the job's caches. Every runner names its caches by it.

    A kernel that was compiled under a fix would otherwise hide the bug from a later run without the fix.
    """
    settings = {key: value for key, value in asdict(job.setup).items() if key not in _NO_BEARING_ON_CACHES}
    revisions = {address: model.revision for address, model in job.models.items()}
    return digest(job.scenario, job.origin, settings, revisions, environment, hardware)


def kinds_of(devices: Sequence[Device], drivers: Mapping[str, str]) -> list[str]:
    """Describes each device and its driver, but not which card it is: any card of a kind may use a cache."""
    return sorted(f"{each.vendor} {each.model} {each.arch} {drivers.get(each.vendor or '')}" for each in devices)


def open_caches(engine: DockerEngine, job: Job, devices: Sequence[Device], drivers: Mapping[str, str]) -> Caches:
    owner = cache_key(job, job.environment.image, kinds_of(devices, drivers))
    paths = dict.fromkeys(_absolute(path, job) for path in job.setup.caches)
    options = {"Labels": {LABEL: "cache", f"{LABEL}.scenario": job.scenario}}
    mounts = [
        {"Type": "volume", "Source": f"{LABEL}-cache-{digest(owner, path)}", "Target": path, "VolumeOptions": options}
        for path in paths
    ]
    for mount in mounts:
        note_use(str(mount["Source"]))
    caches = Caches(mounts, all(_exists(engine, str(mount["Source"])) for mount in mounts))
    if not caches.existed and not _is_root(job.environment.user):
        _open_to_the_user(engine, job, caches)
    return caches


def _is_root(user: str) -> bool:
    return user.partition(":")[0] in ("", "0", "root")


def _absolute(path: str, job: Job) -> str:
    user = job.environment.user
    home = job.setup.env.get("HOME") or ("/root" if _is_root(user) else f"/home/{user.partition(':')[0]}")
    return posixpath.normpath(home + path[1:] if path.startswith("~") else posixpath.join(WORKDIR, path))


def _exists(engine: DockerEngine, volume: str) -> bool:
    from docker.errors import NotFound

    try:
        return bool(engine.api.inspect_volume(volume))
    except NotFound:
        return False


def _open_to_the_user(engine: DockerEngine, job: Job, caches: Caches) -> None:
    """A new volume belongs to root."""
    command, config = ["chmod", "a+rwx", *caches.paths], {"network_mode": "none", "mounts": caches.mounts}
    with running_container(
        engine, job.environment.image, command, role="cache", host_config=config, user="0"
    ) as helper:
        list(helper.output())
