"""The Docker runner, with a person where the agent would be. Leases and container settings are a run's own."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

from msgspec.structs import replace

from reprofarm.containers.client import engine_faults
from reprofarm.containers.container import Container
from reprofarm.errors import FarmFault
from reprofarm.hardware.access import Access
from reprofarm.hardware.devices import Device
from reprofarm.hardware.leases import lease
from reprofarm.runners.base import Job
from reprofarm.runners.bundle import bundle
from reprofarm.runners.caches import open_caches
from reprofarm.runners.docker.container_run import SILENCE_SECONDS, ContainerRun
from reprofarm.runners.docker.runner import DockerRunner
from reprofarm.runners.shell import keeper
from reprofarm.runners.shell.session import attend, is_terminal

Greeting = Callable[[tuple[Device, ...], Sequence[str]], None]  # given the devices and the warnings


class ShellRunner(DockerRunner):
    def has_image(self, image: str) -> bool:
        with self._premises.visit() as (engine, _), engine_faults("looking for the image"):
            return engine.image(image) is not None

    def shell(self, job: Job, show_banner: Greeting, output: BinaryIO) -> int:
        """Returns the shell's exit code, once the container is gone and the devices are free."""
        machine, note = self.machine, self._progress.note
        with (
            self._premises.visit() as (engine, host),
            engine_faults("running the shell"),
            lease(machine, job.setup.hardware, on_wait=note, checks=self._checks(host)) as devices,
            ExitStack() as cleanup,
        ):
            access = self._premises.access(host, machine, devices)
            kept = _KeptContainer(
                engine, self.config, machine.root, self._progress, drivers=machine.drivers, may_lock_memory=True
            )
            container = kept.open(job, devices, access, cleanup, on_terminal=is_terminal(output))
            self._may_lock_memory = kept.may_lock_memory
            show_banner(devices, self._warnings(job, devices, access))
            return attend(container, job.environment.python, output)


class _KeptContainer(ContainerRun):
    def open(
        self, job: Job, devices: Sequence[Device], access: Access, cleanup: ExitStack, *, on_terminal: bool
    ) -> Container:
        # Anything may be typed in a shell, so no run is given what a shell has left in a cache.
        caches = open_caches(self._engine, replace(job, origin=f"shell {job.origin}"), devices, self._drivers)
        container = self._start(job, devices, access, caches, cleanup)
        container.send(_for_the_keeper(job, access, on_terminal))
        if job.setup.network_mode == "isolated":
            self._add_isolated_interface(job, container)
        _await_ready(container)
        return container


def _for_the_keeper(job: Job, access: Access, on_terminal: bool) -> bytes:
    """A run's bundle, with the keeper as the agent's main module."""
    own = {
        "env_script": access.env_script,
        "await_route": job.setup.network_mode == "isolated",
        "terminal": {"TERM": _terminal_kind()} if on_terminal else {},
        "prompt": re.sub(r"[^\w.-]", "_", job.scenario),  # bash expands a prompt
    }
    return bundle(job, "", own, main=Path(keeper.__file__).read_text("utf-8"))


def _terminal_kind() -> str:
    """An image knows only the common terminals."""
    return "dumb" if os.environ.get("TERM") == "dumb" else "xterm-256color"


def _await_ready(container: Container) -> None:
    said = b""
    for _, data in container.output(SILENCE_SECONDS * 2):
        if data == keeper.READY:
            return
        said += data
    raise FarmFault(f"the container could not be made ready: {said.decode(errors='replace').strip()[-500:]}")
