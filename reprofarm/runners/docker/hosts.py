"""The machine of a Docker runner: this one, or one that is reached over SSH."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from reprofarm.containers.client import DockerEngine, engine_behind
from reprofarm.errors import BadInput
from reprofarm.hardware.access import Access, container_access
from reprofarm.hardware.devices import Device, Machine
from reprofarm.hardware.discovery import discover
from reprofarm.hardware.host import THIS_HOST, Host
from reprofarm.hardware.mirror import discover_remote, remote_container_access
from reprofarm.remote.ssh import connection_to, parse_address

_NO_DISCOVERY = "The engine is on another machine, whose devices are found only if `host` is an ssh:// address."


class DockerHost(ABC):
    """A machine with a Docker engine, and perhaps with cards."""

    @abstractmethod
    def connect(self) -> AbstractContextManager[tuple[DockerEngine, Host]]:
        """Yields the machine's Docker engine and the interface to its devices.

        They share one connection, so a dropped link ends the lease and the container together.
        """

    @abstractmethod
    def discover(self, root: str) -> Machine:
        """Returns the machine's cards and drivers. Raises FarmFault if it cannot be reached."""

    @abstractmethod
    def access(self, host: Host, machine: Machine, devices: Sequence[Device]) -> Access:
        """Returns what a container needs to use the devices. `host` is the one that `connect` gave."""

    @abstractmethod
    def path_missing(self, path: str) -> bool:
        """Says whether a remote machine has nothing at an asset's path."""


class LocalHost(DockerHost):
    """This machine. It also serves for an engine at a tcp:// address, of whose machine nothing else is in reach."""

    def __init__(self, engine: DockerEngine) -> None:
        self._engine = engine

    @contextmanager
    def connect(self) -> Iterator[tuple[DockerEngine, Host]]:
        """Yields the engine and this machine's devices."""
        yield self._engine, THIS_HOST

    def discover(self, root: str) -> Machine:
        """Returns this machine's cards, or none if the engine is elsewhere."""
        if not self._engine.is_local:
            return Machine(notes=(_NO_DISCOVERY,))
        return discover(Path(root))

    def access(self, host: Host, machine: Machine, devices: Sequence[Device]) -> Access:
        """Returns what a container needs, from this machine's files."""
        return container_access(machine, devices)

    def path_missing(self, path: str) -> bool:
        """Returns False. This machine's paths are checked together with the runner's permissions."""
        return False


class RemoteHost(DockerHost):
    """A machine that is reached over SSH. Nothing is installed there, and no folder is shared with it."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._is_missing: dict[str, bool] = {}  # by path

    @contextmanager
    def connect(self) -> Iterator[tuple[DockerEngine, Host]]:
        """Yields the engine and the devices behind the SSH connection, which it makes if need be."""
        connection = connection_to(self._address)
        with connection.explaining_faults():
            yield engine_behind(connection), connection.host

    def discover(self, root: str) -> Machine:
        """Returns the remote machine's cards."""
        with self.connect() as (_, host):
            return discover_remote(host, root)

    def access(self, host: Host, machine: Machine, devices: Sequence[Device]) -> Access:
        """Returns what a container needs, from the remote machine's files."""
        return remote_container_access(host, machine, devices)

    def path_missing(self, path: str) -> bool:
        """Says whether the remote machine has nothing at a path. It asks once for each path."""
        if path not in self._is_missing:
            with self.connect() as (_, host):
                self._is_missing[path] = bool(host.missing([path]))
        return self._is_missing[path]


def host_of(runner_name: str, engine: DockerEngine) -> DockerHost:
    """Returns the machine of a runner's engine, and contacts nothing. Raises BadInput for a bad ssh:// address."""
    if not engine.is_over_ssh:
        return LocalHost(engine)
    address = str(engine.host)
    try:
        parse_address(address)
    except BadInput as error:
        raise BadInput(f"the `host` of the runner {runner_name}: {error.reason}", hint=error.hint) from error
    return RemoteHost(address)
