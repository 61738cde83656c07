"""The machine of a Docker runner: this one, or one of which only the engine can be reached."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from reprofarm.containers.client import DockerEngine
from reprofarm.hardware.access import Access, container_access
from reprofarm.hardware.devices import Device, Machine
from reprofarm.hardware.discovery import discover
from reprofarm.hardware.host import THIS_HOST, Host

_REMOTE = "The engine is on another machine, whose devices are found only if `host` is an ssh:// address."


class LocalHost:
    def __init__(self, engine: DockerEngine) -> None:
        self._engine = engine

    @contextmanager
    def visit(self) -> Iterator[tuple[DockerEngine, Host]]:
        """The two stand or fall together, so no container starts after its lease was lost."""
        yield self._engine, THIS_HOST

    def discover(self, root: str) -> Machine:
        return discover(Path(root)) if self._engine.is_local else Machine(notes=(_REMOTE,))

    def access(self, host: Host, machine: Machine, devices: Sequence[Device]) -> Access:
        return container_access(machine, devices)

    def lacks(self, path: str) -> bool:
        """Of another machine's paths. This one's are looked at with the permissions."""
        return False


def host_of(runner: str, engine: DockerEngine) -> LocalHost:
    if not engine.is_over_ssh:
        return LocalHost(engine)
    from reprofarm.runners.docker.remote_host import SshHost

    return SshHost(runner, engine)
