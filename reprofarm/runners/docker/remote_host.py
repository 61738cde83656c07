"""A Docker runner's machine over SSH. Nothing is installed there, and no file is shared with it."""

import os
import stat
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, cast

from msgspec.structs import replace

from reprofarm.containers.client import DockerEngine
from reprofarm.errors import BadInput, FarmFault
from reprofarm.hardware import nvidia
from reprofarm.hardware.access import Access, container_access
from reprofarm.hardware.devices import Device, Machine
from reprofarm.hardware.discovery import TOPOLOGY, discover
from reprofarm.hardware.host import Host
from reprofarm.remote.address import parse_address
from reprofarm.remote.connection import Connection, Proxy
from reprofarm.remote.connections import connection_to
from reprofarm.runners.docker.local_host import LocalHost
from reprofarm.vendors import VENDORS

_PACKAGE = Path(__file__).parents[2]
_MODULES = {
    "reprofarm": None,
    "reprofarm.errors": _PACKAGE / "errors.py",
    "reprofarm.hardware": None,
    "reprofarm.hardware.lease_file": _PACKAGE / "hardware/lease_file.py",
    "reprofarm.hardware.host": _PACKAGE / "hardware/host.py",
}
_HOST = "reprofarm.hardware.host:THIS_HOST"
_FOR_ACCESS = (
    *("dev/dri", "dev/dri/renderD*", "dev/nvidia[0-9]*", *nvidia.PATTERNS),
    *(path.lstrip("/") for vendor in VENDORS for path in (vendor.control_node, *vendor.extra_nodes, *vendor.mounts)),
)
_FOR_DISCOVERY = (
    *_FOR_ACCESS,
    *(f"{TOPOLOGY}/nodes/*/{name}" for name in ("properties", "mem_banks/0/properties")),
    *(path.lstrip("/") for vendor in VENDORS for path in vendor.driver_files),
)
_OPEN_TO_ALL = stat.S_IROTH | stat.S_IWOTH


class _HostProxy(Proxy):
    def __init__(self, connection: Connection) -> None:
        super().__init__(connection, _HOST)
        connection.load(_MODULES)

    def lease_file(self, root: str) -> AbstractContextManager[Proxy]:
        return self._connection.entered(_HOST, "lease_file", root)

    def kernel_log(self, root: str) -> AbstractContextManager[Proxy]:
        return self._connection.entered(_HOST, "kernel_log", root)


class SshHost(LocalHost):
    def __init__(self, runner: str, engine: DockerEngine) -> None:
        self._address = str(engine.host)
        self._lacking: dict[str, bool] = {}
        try:
            parse_address(self._address)
        except BadInput as error:
            raise BadInput(f"the `host` of the runner {runner}: {error}") from None

    @contextmanager
    def visit(self) -> Iterator[tuple[DockerEngine, Host]]:
        connection = connection_to(self._address)
        with connection.blamed_if_dropped():
            yield connection.engine, cast(Host, _HostProxy(connection))

    def discover(self, root: str) -> Machine:
        with self.visit() as (_, host), _mirrored(host, root, _FOR_DISCOVERY) as mirror:
            machine = discover(mirror.folder)
            notes = tuple(map(mirror.as_there, machine.notes))
            return replace(machine, root=mirror.root, notes=notes, cores=mirror.cores)

    def access(self, host: Host, machine: Machine, devices: Sequence[Device]) -> Access:
        if not devices:
            return Access()
        with _mirrored(host, machine.root, _FOR_ACCESS) as mirror:
            try:
                access = container_access(replace(machine, root=str(mirror.folder)), devices)
            except FarmFault as fault:
                raise FarmFault(mirror.as_there(str(fault))) from None
        nodes = [mirror.entry(path) for path in access.nodes.values()]
        return replace(
            access,
            nodes={inside: mirror.as_there(path) for inside, path in access.nodes.items()},
            gids=tuple(sorted({node["gid"] for node in nodes if node["gid"] or ~node["mode"] & _OPEN_TO_ALL})),
            mounts={inside: mirror.entry(path)["real_path"] for inside, path in access.mounts.items()},
            warnings=tuple(map(mirror.as_there, access.warnings)),
        )

    def lacks(self, path: str) -> bool:
        if path not in self._lacking:
            with self.visit() as (_, host):
                self._lacking[path] = bool(host.missing([path]))
        return self._lacking[path]


class _Mirror:
    """A copy of some of the host's files, so that the code that reads this machine's can read them."""

    def __init__(self, folder: Path, survey: dict[str, Any]) -> None:
        self.folder, self.root, self.cores, self._entries = folder, survey["root"], survey["cores"], survey["entries"]
        for name, entry in self._entries.items():
            if not (os.path.isabs(name) or ".." in name.split("/")):
                self._copy(folder / name, entry)

    def _copy(self, path: Path, entry: dict[str, Any]) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        if stat.S_ISDIR(entry["mode"]):
            path.mkdir(exist_ok=True)
        elif stat.S_ISCHR(entry["mode"]):
            path.symlink_to(os.devnull)
        elif isinstance(entry["text"], str):
            path.write_text(entry["text"], "utf-8")

    def entry(self, path: str) -> dict[str, Any]:
        return dict(self._entries[os.path.relpath(path, self.folder)])

    def as_there(self, text: str) -> str:
        return text.replace(str(self.folder), self.root.rstrip("/"))


@contextmanager
def _mirrored(host: Host, root: str, patterns: Sequence[str]) -> Iterator[_Mirror]:
    with tempfile.TemporaryDirectory(prefix="reprofarm-mirror-") as folder:
        yield _Mirror(Path(folder).resolve(), host.survey(root, patterns))
