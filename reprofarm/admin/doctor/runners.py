"""The checks of one runner."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from reprofarm.admin.doctor import devices, storage
from reprofarm.admin.doctor.index import index_from_a_build
from reprofarm.admin.doctor.result import CheckResult
from reprofarm.containers.client import LABEL, Image, engine_faults
from reprofarm.containers.container import running_container
from reprofarm.environment.catalogue import find_base, shipped_images
from reprofarm.environment.images.layers import Layers
from reprofarm.errors import FarmError
from reprofarm.files import digest
from reprofarm.hardware.lease_file import open_lease_file
from reprofarm.progress import Progress
from reprofarm.runners.base import Runner
from reprofarm.runners.docker.runner import DockerRunner
from reprofarm.scenario.pool import Pool
from reprofarm.scenario.schema import Scenario

_REACH = {
    "docker": "start the engine, or mend the runner's `host` in pool.yaml; `docker info` must work there",
    "slurm": "`sinfo` must work for this user; check the runner's `host` and `partition` in pool.yaml",
    "kubernetes": "`kubectl get pods` must work in its namespace; check the kubeconfig and the runner's keys",
    "process": "allow unprivileged user namespaces on this machine, or use a Docker runner",
}
_HINDERED = "ask the runner's owner to mend that; until then, runs that it affects wait or are blocked"
_FREE_IMAGES = "remove old images with `gc --images SIZE`, or move Docker's data-root to a larger disk"


def examine(runner: Runner, pool: Pool, scenarios: Sequence[Scenario], *, index_is_up: bool) -> Iterator[CheckResult]:
    status = runner.status()
    if status.state != "ready":
        yield _unreachable(runner, status.notes[0] if status.notes else f"it is {status.state}")
    elif isinstance(runner, DockerRunner):
        yield from _engine(runner, pool, index_is_up)
    else:
        yield CheckResult("engine", "ok", f"the {status.engine} runner is ready")
        yield from () if _is_here(runner) else _out_of_sight()
    if status.state == "ready":
        of_machines = {note for machine in runner.machines() for note in machine.notes}
        yield from (
            CheckResult("engine", "warning", note, _HINDERED) for note in status.notes if note not in of_machines
        )
    if status.state == "ready" or _is_here(runner):
        yield from _hardware(runner, scenarios)
    if _is_here(runner):
        yield from _assets(runner)


def _is_here(runner: Runner) -> bool:
    return runner.engine.is_local if isinstance(runner, DockerRunner) else runner.config.engine == "process"


def _unreachable(runner: Runner, note: str) -> CheckResult:
    """The engine's own faults end with their mend."""
    detail, colon, mend = note.rpartition(": ")
    if not (colon and isinstance(runner, DockerRunner)):
        detail, mend = note, _REACH[runner.config.engine]
    return CheckResult("permissions" if "may not" in detail else "engine", "fault", detail, mend)


def _out_of_sight() -> Iterator[CheckResult]:
    yield CheckResult(
        "permissions", "unchecked", "this user may list its nodes; only a run shows that it may start jobs"
    )
    yield CheckResult("disk", "unchecked", "the nodes' disks are the cluster's to watch")
    yield CheckResult("index", "ok", "its nodes need none, as the pool's builder makes their images")


def _engine(runner: DockerRunner, pool: Pool, index_is_up: bool) -> Iterator[CheckResult]:
    with engine_faults("asking the engine"):
        info, image = runner.engine.api.info(), _some_base(runner)
    yield CheckResult("engine", "ok", f"Docker {info.get('ServerVersion')} on {info.get('OperatingSystem')}")
    started, free = _in_a_container(runner, image) if image else (None, None)
    yield started or CheckResult("permissions", "ok", "this user may use the engine; it has no image yet to start")
    yield _disk(runner, Path(info.get("DockerRootDir") or "/"), free)
    if image and free is not None and index_is_up:
        with engine_faults("asking the index from a build container"):
            yield index_from_a_build(Layers(runner.engine, pool.wheels, Progress()), image)
    else:
        why = "this machine does not reach it either" if not index_is_up else "no base image has started yet"
        yield CheckResult("index", "unchecked", f"not tried from a build container, as {why}")


def _some_base(runner: DockerRunner) -> Image | None:
    """A plain Python image that the engine has already. A check pulls and builds nothing."""
    base = find_base("python-3.11", shipped_images())
    references = (f"{LABEL}/base:{digest(base.bootstrap)}", str(base.reference))
    return next(filter(None, map(runner.engine.image, references)), None)


def _in_a_container(runner: DockerRunner, image: Image) -> tuple[CheckResult, int | None]:
    """Whether one starts as a run's does, and the free bytes that it sees."""
    command, config = ["stat", "--file-system", "--format=%a %S", "/"], {"network_mode": "none", "init": True}
    try:
        with (
            engine_faults("starting a container"),
            running_container(runner.engine, image["Id"], command, role="check", host_config=config) as container,
        ):
            blocks, size = map(int, b"".join(data for _, data in container.output(60)).split())
    except (FarmError, ValueError) as fault:
        mend = "`docker run --init --rm IMAGE true` must work; the engine's log says why it does not"
        return CheckResult("permissions", "fault", f"a container does not start: {fault}", mend), None
    return CheckResult("permissions", "ok", "this user may start containers"), blocks * size


def _disk(runner: DockerRunner, folder: Path, free: int | None) -> CheckResult:
    if free is not None:
        return storage.judge_room("images", folder, free, _FREE_IMAGES, storage.ROOM_FOR_IMAGES)
    if runner.engine.is_local:
        return storage.room("images", folder, _FREE_IMAGES, storage.ROOM_FOR_IMAGES)
    return CheckResult("disk", "unchecked", "it is measured from a container, and no base image has started yet")


def _hardware(runner: Runner, scenarios: Sequence[Scenario]) -> Iterator[CheckResult]:
    for machine in runner.machines():
        yield from devices.cards(machine, is_stand_in=runner.config.stand_in_root is not None)
        if _is_here(runner):
            yield from devices.undriven_cards(machine)
            yield from devices.device_files(machine, as_this_user=runner.config.engine == "process")
            yield from _leases(machine.root)
    yield from devices.unsuited_scenarios(runner, scenarios)


def _leases(root: str) -> Iterator[CheckResult]:
    try:
        with open_lease_file(root):
            return
    except FarmError as fault:
        detail, _, mend = str(fault).rpartition(". ")
        yield CheckResult("permissions", "fault", detail, mend)


def _assets(runner: Runner) -> Iterator[CheckResult]:
    for name, path in runner.config.assets.items():
        if not os.path.exists(path):
            mend = "put it there, or mend the runner's `assets` in pool.yaml"
            yield CheckResult("disk", "warning", f"there is nothing at {path}, the path for {name}", mend)
