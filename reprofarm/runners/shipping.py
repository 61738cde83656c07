"""How an image reaches a cluster: one Docker engine builds it, and it goes through the pool's registry by digest."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from reprofarm.containers.client import LABEL, DockerEngine, engine_faults
from reprofarm.errors import FarmFault
from reprofarm.files import digest, human_size, named_lock
from reprofarm.progress import Progress
from reprofarm.scenario.pool import Pool

_MENDS = {
    r"denied|unauthorized|auth": "sign in with `docker login`, as a user who may push there",
    r"HTTP response to HTTPS|x509": "give the building engine its certificate, or list it under `insecure-registries`",
    r"": "check `registry` in pool.yaml, and that the building engine can reach it",
}
_pushed: dict[tuple[str, str], str] = {}  # (image, registry) -> reference


def building_engine(pool: Pool) -> DockerEngine:
    """That of the pool's `builder`, else of its first Docker runner, else this machine's. Contacts nothing."""
    able = [runner for runner in pool.runners if runner.engine == "docker" and pool.builder in (None, runner.name)]
    return DockerEngine(able[0].host if able else None)


def push_by_digest(engine: DockerEngine, image: str, registry: str, progress: Progress) -> str:
    """Pushes the image with this id, once in a process, and returns `REGISTRY/reprofarm@sha256:...`.

    A later process pushes again, which sends only the layers that the registry lacks. Raises FarmFault.
    """
    key, repository = (image, registry), f"{registry}/{LABEL}"
    if key not in _pushed:
        with named_lock(digest("push", image, registry)), engine_faults(f"pushing the image to {registry}"):
            if key not in _pushed:
                with progress.step(f"Pushing the image to {registry}"), _tagged(engine, image, repository) as tag:
                    _pushed[key] = f"{repository}@{_push(engine, repository, tag, progress)}"
    return _pushed[key]


@contextmanager
def _tagged(engine: DockerEngine, image: str, repository: str) -> Iterator[str]:
    """A tag that stayed in the engine would keep the image from `gc`. Taking its only tag would remove it."""
    found = engine.inspect(image)
    tag = found["Id"].rpartition(":")[2][:32]
    has_others = bool(set(found.get("RepoTags") or ()) - {f"{repository}:{tag}"})
    engine.api.tag(image, repository, tag)
    try:
        yield tag
    finally:
        if has_others:
            engine.api.remove_image(f"{repository}:{tag}", noprune=True)


def _push(engine: DockerEngine, repository: str, tag: str, progress: Progress) -> str:
    sent: dict[str, int] = {}
    pushed, problem = None, "the push ended early"
    for event in engine.api.push(repository, tag, stream=True, decode=True):
        problem, status = event.get("error", problem), event.get("status", "")
        if found := re.search(r"digest: (sha256:[0-9a-f]{64})", status):
            pushed = found[1]
        if status == "Pushing":
            sent[event["id"]] = event["progressDetail"].get("current", 0)
        progress.detail(f"{status} ({human_size(sum(sent.values()))} sent)")
    if pushed is None:
        mend = next(mend for sign, mend in _MENDS.items() if re.search(sign, problem))
        raise FarmFault(f"the image could not be pushed to {repository} ({problem}): {mend}")
    return pushed
