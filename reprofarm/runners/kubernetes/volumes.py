"""What a pod has mounted: shared memory, the assets that the pool grants, and caches. Pure."""

from collections.abc import Iterator

from msgspec.structs import replace

from reprofarm.files import digest
from reprofarm.runners.base import Job
from reprofarm.runners.caches import _absolute, cache_key
from reprofarm.runners.kubernetes.api import Object
from reprofarm.runners.kubernetes.nodes import Target
from reprofarm.runners.permissions import granted_assets
from reprofarm.scenario.engines.kubernetes import Settings
from reprofarm.scenario.pool import RunnerConfig


def with_claims(config: RunnerConfig, settings: Settings) -> RunnerConfig:
    """Its `assets` then hold both kinds: a node's path begins with a slash, and a claim does not."""
    return replace(config, assets=config.assets | settings.claims)


def cache_paths(job: Job, settings: Settings) -> list[str]:
    return list(dict.fromkeys(_absolute(path, job) for path in job.setup.caches)) if settings.cache_claim else []


def volumes_for(
    job: Job, target: Target | None, config: RunnerConfig, settings: Settings
) -> tuple[list[Object], list[Object]]:
    """The pod's volumes, and the container's mounts. A claim that is mounted twice must be one volume."""
    wanted = [*_shared_memory(job), *_assets(job, with_claims(config, settings)), *_caches(job, target, settings)]
    volumes = {f"v{digest(source)}": source for source, _ in wanted}
    mounts = [{"name": f"v{digest(source)}", **mount} for source, mount in wanted]
    return [{"name": name, **source} for name, source in volumes.items()], mounts


def _shared_memory(job: Job) -> Iterator[tuple[Object, Object]]:
    if job.setup.shm_bytes and "ipc-host" not in job.setup.needs:
        yield {"emptyDir": {"medium": "Memory", "sizeLimit": job.setup.shm_bytes}}, {"mountPath": "/dev/shm"}


def _assets(job: Job, config: RunnerConfig) -> Iterator[tuple[Object, Object]]:
    for mount, source in granted_assets(job.setup, config).items():
        claim, _, folder = source.partition("/")
        if claim:
            yield _claim(claim), {"mountPath": mount, "subPath": folder, "readOnly": True}
        else:
            # Without a type, a path that the node lacks would be made, and mounted empty.
            yield {"hostPath": {"path": source, "type": "Directory"}}, {"mountPath": mount, "readOnly": True}


def _caches(job: Job, target: Target | None, settings: Settings) -> Iterator[tuple[Object, Object]]:
    hardware = None
    if target and job.setup.hardware:
        resource = target.offer.resource
        hardware = (resource.name, resource.model, resource.arch, job.setup.hardware.count)
    owner = cache_key(job, job.environment.image, hardware)
    for path in cache_paths(job, settings):
        yield _claim(settings.cache_claim), {"mountPath": path, "subPath": digest(owner, path)}


def _claim(name: str | None) -> Object:
    return {"persistentVolumeClaim": {"claimName": name}}
