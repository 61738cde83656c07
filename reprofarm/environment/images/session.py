"""The container in which a layer of an image is made.

Its variables and the farm's files enter through `exec` and a throw-away volume, neither of which `commit` records.
"""

import json
import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reprofarm.containers.client import LABEL, DockerEngine, Image
from reprofarm.containers.container import Container, running_container
from reprofarm.containers.layer import archive_of, load_layer
from reprofarm.environment.host_settings import HostSettings
from reprofarm.errors import Blocked, FarmFault, IndexFault
from reprofarm.progress import Progress
from reprofarm.value import Value

if TYPE_CHECKING:
    from reprofarm.environment.relay.routes import Relay

SCRATCH = "/run/reprofarm"
KEPT_LINES = 60
_ANSWER = b"\n\0reprofarm\0"  # a package's .pth file may print before it
_DISK_FULL = "No space left on device"
_NETWORK_TROUBLE = re.compile(
    r"Failed to fetch|error sending request|Request failed after|HTTP status (server|client) error"
    r"|40[13] (Unauthorized|Forbidden)|network timeout|error decoding response|Temporary failure|Could not resolve"
    r"|Failed to establish a new connection"
)
_OWN_CONNECTION = re.compile(
    r"Temporary failure|Could not resolve|Network (is )?unreachable|Connection refused|Name or service not known"
    r"|Failed to (establish a new connection|connect to)|unable to (resolve host|look up)|dns error",
    re.IGNORECASE,
)
_NETWORK_MEND = "Check the host's index and proxy settings."
_GRANT = "A build reaches only the package indexes and the apt mirror, unless the runner's `grants` has `network`"
_WAIT_FOR_HANG_UP = ("/bin/sh", "-c", "read line")


class Output(Value, frozen=True):
    """How a command ended, with the last lines that it printed, free of addresses and credentials."""

    status: int
    tail: str
    fault: str = ""  # why a source failed the relay meanwhile
    refused: tuple[str, ...] = ()  # the servers that the relay kept the command from
    is_offline: bool = False  # whether the relay was its only way out

    @property
    def is_network_trouble(self) -> bool:
        return bool(self.fault or _NETWORK_TROUBLE.search(self.tail))

    def require(self, problem: str, lines: int = 20) -> None:
        """Raises if the command failed: a fault if the network or the disk is to blame, else a block."""
        if not self.status:
            return
        said = "\n".join(self.tail.splitlines()[-lines:])
        if _DISK_FULL in self.tail:
            raise FarmFault(f"{problem}, as the disk is full:\n{said}")
        if self.fault:
            raise IndexFault(f"{problem}, as an index or mirror failed: {self.fault}. {_NETWORK_MEND}\n{said}")
        if self.refused:
            raise Blocked(f"{problem}. It asked for {', '.join(self.refused[:5])}. {_GRANT} in pool.yaml.\n{said}")
        if self.is_offline and _OWN_CONNECTION.search(self.tail):
            raise Blocked(f"{problem}. {_GRANT} in pool.yaml.\n{said}")
        if self.is_network_trouble:
            raise IndexFault(f"{problem}, as an index or mirror did not answer. {_NETWORK_MEND}\n{said}")
        raise Blocked(f"{problem}:\n{said}")


class ContainerSession:
    relay: "Relay | None" = None  # without one, commands get none of the host's settings

    def __init__(
        self, engine: DockerEngine, container: Container, parent: Image, settings: HostSettings, progress: Progress
    ) -> None:
        self.engine, self.settings, self.progress = engine, settings, progress
        self.container, self.parent = container, parent
        self._waiting: dict[str, bytes] = {}
        self._has_scripts = False

    def put(self, files: Mapping[str, bytes]) -> None:
        """Into SCRATCH, in time for the next command: each upload costs about as much as a command."""
        self._waiting |= files

    def put_scripts(self) -> None:
        if not self._has_scripts:
            files = Path(__file__).parents[1].glob("scripts/*.py")
            self.put({f"{LABEL}_scripts/{file.name}": file.read_bytes() for file in files})
            self._has_scripts = True

    def put_archive(self, archive: Any, folder: str) -> None:
        self.engine.api.put_archive(self.container.id, folder, archive)

    def run(self, command: Sequence[str], env: Mapping[str, str] | None = None) -> Output:
        """Runs as root, showing each line as progress."""
        api = self.engine.api
        process = self._process(command, env)
        tail: deque[str] = deque(maxlen=KEPT_LINES)
        for line in lines_of(api.exec_start(process, stream=True)):
            tail.append(self.settings.redact(line))
            self.progress.detail(tail[-1])
        return self._output(api.exec_inspect(process)["ExitCode"], "\n".join(tail))

    def has(self, path: str) -> bool:
        return self.run(["test", "-e", path]).status == 0

    def read(self, command: Sequence[str], doing: str) -> bytes:
        """The standard output of one of the farm's own commands."""
        output, said = self.capture(command)
        if output.status:
            raise FarmFault(f"failed while {doing}: {output.tail[-1000:]}")
        return said

    def capture(self, command: Sequence[str], env: Mapping[str, str] | None = None) -> tuple[Output, bytes]:
        """How it ended, and its standard output."""
        process = self._process(command, env)
        frames = list(self.engine.api.exec_start(process, stream=True, demux=True))  # its own joining is quadratic
        said, errors = (b"".join(frame[stream] or b"" for frame in frames) for stream in (0, 1))
        status = self.engine.api.exec_inspect(process)["ExitCode"]
        lines = list(lines_of(iter([errors or said[-1000:]])))[-KEPT_LINES:] if status else []
        return self._output(status, self.settings.redact("\n".join(lines))), said

    def ask(self, python: str, script: str, *arguments: str, doing: str, venv: str = "") -> tuple[Any, bytes]:
        """Runs one of `scripts/`. Returns its answer, and the layer that it made, if any.

        With `venv`, `python` is that environment's base, and works on it without running anything installed there.
        """
        self.put_scripts()
        options = ["-B"]
        start = f"import sys; sys.path[0] = {SCRATCH!r}; from {LABEL}_scripts.{script} import main; main()"
        if venv:
            options += ["-I", "-S"]
            start = f"import sys; sys.prefix = sys.exec_prefix = sys.argv.pop(); {start}"
            arguments = (*arguments, venv)
        said = self.read([python, *options, "-c", start, *arguments], doing)
        content, _, layer = said.partition(_ANSWER)[2].partition(b"\n")
        return json.loads(content), layer

    def save(self, tag: str, labels: Mapping[str, str], layer: bytes = b"") -> Image:
        """Like `commit`, but quicker where `layer` holds all that changed."""
        loaded = load_layer(self.engine, self.parent, layer, self.image_config(labels), tag) if layer else None
        return loaded or self.commit(tag, labels)

    def commit(self, tag: str, labels: Mapping[str, str] | None = None, env: Sequence[str] = ()) -> Image:
        """Keeps the container's files as an image that otherwise behaves like its parent."""
        repository, _, version = tag.rpartition(":")
        config = self.image_config(labels) | ({"Env": env} if env else {})
        self.engine.api.commit(self.container.id, repository, version, conf=config)
        return self.engine.inspect(tag)

    def image_config(self, labels: Mapping[str, str] | None) -> dict[str, Any]:
        config = self.parent["Config"]
        command = config.get("Cmd") or (None if config.get("Entrypoint") else ["/bin/sh"])
        return {**config, "Cmd": command, "Labels": {**(config.get("Labels") or {}), LABEL: "image", **(labels or {})}}

    def _output(self, status: int, tail: str) -> Output:
        if self.relay is None:
            return Output(status, tail)
        fault, refused = self.relay.take_troubles()
        return Output(status, tail, fault, refused, is_offline=not self.relay.is_granted)

    def _variables(self) -> dict[str, str]:
        return self.relay.variables(f"{SCRATCH}/ca.pem") if self.relay else {}

    def _process(self, command: Sequence[str], env: Mapping[str, str] | None) -> str:
        if self._waiting:
            self.put_archive(archive_of(self._waiting), SCRATCH)
            self._waiting = {}
        variables = {**self._variables(), **(env or {})}
        created = self.engine.api.exec_create(self.container.id, list(command), user="0", environment=variables)
        return str(created["Id"])


@contextmanager
def open_workshop(
    engine: DockerEngine,
    parent: Image,
    settings: HostSettings,
    progress: Progress,
    *,
    network: str = "none",
    mounts: Sequence[Mapping[str, Any]] = (),
    command: Sequence[str] = _WAIT_FOR_HANG_UP,
) -> Iterator[ContainerSession]:
    scratch = {"Type": "volume", "Target": SCRATCH, "VolumeOptions": {"Labels": {LABEL: "scratch"}}}
    host_config = {"network_mode": network, "mounts": [scratch, *mounts], "init": True}
    with running_container(engine, parent["Id"], command, role="build", host_config=host_config) as container:
        workshop = ContainerSession(engine, container, parent, settings, progress)
        if settings.ca_bundle:
            workshop.put({"ca.pem": settings.ca_bundle})
        yield workshop


def lines_of(chunks: Iterator[bytes]) -> Iterator[str]:
    pending = b""
    for chunk in chunks:
        *complete, pending = (pending[-10_000:] + chunk).replace(b"\r", b"\n").split(b"\n")
        yield from (line.decode(errors="replace").rstrip() for line in complete if line.strip())
    if pending.strip():
        yield pending.decode(errors="replace")
