"""Starts commands under `confine/`, with what each may see."""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from reprofarm.agent import WORKDIR, isolated_interface
from reprofarm.isolation import HOSTNAME, MAX_PROCESSES
from reprofarm.sandbox.confine.supervisor import remove_folder
from reprofarm.sandbox.system_mounts import Entry, network_entries, software_entries, system_entries
from reprofarm.scenario.engines.process import Settings
from reprofarm.scenario.schema import Network
from reprofarm.value import Value

HOME = "/root"
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_SCRATCH_PARTS = {"/tmp": "tmp", "/var/tmp": "var-tmp", HOME: "home"}
_START = "import sys; sys.path.append(sys.argv.pop(1)); from confine.supervisor import main; main()"
_WIND_DOWN_SECONDS = 120  # a killed process may be slow to give a card's memory back


class Scratch(Value, frozen=True):
    """All that a command may write, unless its view says more."""

    root: Path

    def on_host(self, inside: str) -> Path | None:
        parts = ((point, name) for point, name in _SCRATCH_PARTS.items() if Path(inside).is_relative_to(point))
        return next((self.root / name / Path(inside).relative_to(point) for point, name in parts), None)

    @property
    def workdir(self) -> Path:
        return self.root / WORKDIR.lstrip("/")


@contextmanager
def new_scratch(parent: Path | None = None) -> Iterator[Scratch]:
    root = Path(tempfile.mkdtemp(prefix="reprofarm-", dir=parent)).resolve()
    try:
        for name in _SCRATCH_PARTS.values():
            (root / name).mkdir()
        yield Scratch(root)
    finally:
        remove_folder(str(root))


class Listener(Value, frozen=True):
    """A port to open on a command's own loopback, and the Unix socket over which the farm is then sent it."""

    port: int
    channel: int


class SandboxSpec(Value, frozen=True):
    """What one command gets, besides the system's folders and its scratch."""

    software: tuple[str, ...] = ()  # read-only, at their own paths
    read: dict[str, str] = {}  # path inside -> path on the host
    write: dict[str, str] = {}
    path: tuple[str, ...] = ()  # the front of PATH
    env: dict[str, str] = {}
    network: Network = "none"
    shm_bytes: int = 64 * 2**20
    max_processes: int = MAX_PROCESSES
    shares_ipc: bool = False
    capabilities: tuple[int, ...] = ()
    listener: Listener | None = None


class Sandbox:
    def __init__(self, settings: Settings, private: Sequence[str]) -> None:
        """`private` are folders that stay hidden even where they lie among the system's."""
        self.settings, self._private = settings, private
        self.is_confined = settings.isolation != "none"

    def place(self, inside: str, on_host: Path | str) -> str:
        """The path by which a command reaches what would be mounted."""
        return inside if self.is_confined else str(on_host)

    @contextmanager
    def start(
        self, command: Sequence[str], scratch: Scratch, view: SandboxSpec, *, is_last: bool = False, **streams: Any
    ) -> Iterator["subprocess.Popen[bytes]"]:
        """On leaving, or when the farm dies, all its processes end. After the last command, the scratch goes too."""
        plan = {**self._plan(scratch, view), "command": list(command), "removes_scratch": is_last}
        their_end, our_end = os.pipe()
        with open(our_end, "wb", buffering=0) as lifeline:
            with open(their_end, "rb"):
                process = _start_supervisor(their_end, [view.listener.channel] if view.listener else [], streams)
            try:
                with suppress(BrokenPipeError):
                    lifeline.writelines([json.dumps(plan).encode(), b"\n"])
                yield process
            finally:
                lifeline.close()
                _await_end(process)

    def problem(self) -> str | None:
        """Why commands cannot be confined here."""
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with new_scratch() as scratch, self.start(["true"], scratch, SandboxSpec(), is_last=True, **streams) as process:
            said = process.communicate()[0].decode(errors="replace").strip()
            return (said.rpartition("\n")[2] or f"exit code {process.returncode}") if process.returncode else None

    def _plan(self, scratch: Scratch, view: SandboxSpec) -> dict[str, Any]:
        return {
            "is_confined": self.is_confined,
            "own_pids": self.settings.isolation == "full",
            "own_ipc": not view.shares_ipc,
            "scratch": str(scratch.root),
            "entries": self._entries(scratch, view) if self.is_confined else [],
            "env": self._variables(scratch, view),
            "folder": self.place("/tmp", scratch.root / "tmp"),
            "hostname": HOSTNAME,
            "network": view.network,
            "interface_script": isolated_interface.__file__,
            "shm_bytes": view.shm_bytes,
            "max_processes": view.max_processes if self.is_confined and _counts_processes_apart() else None,
            "capabilities": view.capabilities,
            "listener": [view.listener.port, view.listener.channel] if view.listener else None,
        }

    def _entries(self, scratch: Scratch, view: SandboxSpec) -> list[Entry]:
        shared_memory = {"/dev/shm": "/dev/shm"} if view.shares_ipc else {}
        own = [Entry("write", inside, os.path.realpath(host)) for inside, host in (view.write | shared_memory).items()]
        own += [Entry("read", inside, os.path.realpath(host)) for inside, host in view.read.items()]
        own += software_entries([*view.software, *self.settings.paths], self._private)
        return [
            *system_entries(self._private),
            *network_entries(view.network),
            *(Entry("write", inside, str(scratch.root / name)) for inside, name in _SCRATCH_PARTS.items()),
            *sorted(own, key=lambda entry: entry.target),  # a folder before what lies in it
        ]

    def _variables(self, scratch: Scratch, view: SandboxSpec) -> dict[str, str]:
        usual = {"HOME": self.place(HOME, scratch.root / "home"), "LANG": "C.UTF-8", "PATH": SYSTEM_PATH}
        variables = usual | ({} if self.is_confined else {"TMPDIR": str(scratch.root / "tmp")})
        variables |= view.env | self.settings.env
        return variables | {"PATH": ":".join([*view.path, variables["PATH"]])}


def _start_supervisor(lifeline: int, passed: Sequence[int], streams: Mapping[str, Any]) -> "subprocess.Popen[bytes]":
    """In a session of its own, where neither Ctrl-C nor the user's terminal reaches it."""
    command = [sys.executable, "-I", "-S", "-X", "utf8", "-c", _START, str(Path(__file__).parent), str(lifeline)]
    env = {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"}
    streams = {"stdin": subprocess.DEVNULL, **streams}
    return subprocess.Popen(command, env=env, cwd="/", pass_fds=[lifeline, *passed], start_new_session=True, **streams)


def _await_end(process: "subprocess.Popen[bytes]") -> None:
    for stream in filter(None, (process.stdin, process.stdout, process.stderr)):
        with suppress(OSError):
            stream.close()
    try:
        process.wait(_WIND_DOWN_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()


def _counts_processes_apart() -> bool:
    """Before Linux 5.14, a limit counts all of the user's processes, those outside too."""
    return tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (5, 14)
