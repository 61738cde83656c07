"""The builder's workshop without a container: each command runs in the sandbox, over one scratch folder."""

import io
import os
import re
import subprocess
import tarfile
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from msgspec.structs import replace
from uv import find_uv_bin

from reprofarm.environment.host_settings import HostSettings
from reprofarm.environment.images.session import KEPT_LINES, SCRATCH, ContainerSession, Output, lines_of
from reprofarm.environment.relay.routes import Relay
from reprofarm.environment.usage import ImageLocks
from reprofarm.environment.uv import CACHE, Uv, wheel_folders
from reprofarm.environment.venvs.layers import VENV, WHEELS, wheel_cache
from reprofarm.environment.venvs.pythons import Python
from reprofarm.environment.venvs.relay_link import RelayLink
from reprofarm.errors import Blocked, FarmFault
from reprofarm.progress import Progress
from reprofarm.sandbox.confine import CANNOT_CONFINE
from reprofarm.sandbox.launcher import Sandbox, SandboxSpec, Scratch, new_scratch

_UV = "/reprofarm/uv"


class SandboxSession(ContainerSession):
    def __init__(
        self, sandbox: Sandbox, scratch: Scratch, view: SandboxSpec, link: RelayLink | None, progress: Progress
    ) -> None:
        """Without a `link`, its commands reach nothing and get none of the host's settings."""
        self._link = link
        self.relay = link.relay if link else None
        self.settings = link.relay.sources.settings if link else HostSettings()
        self.progress, self.parent = progress, {"Id": "none"}
        self._has_scripts = False
        self._sandbox, self.scratch, self._folder = sandbox, scratch, scratch.root / "workshop"
        self._folder.mkdir()
        self._view = replace(view, write={SCRATCH: str(self._folder), **view.write})
        if link:
            self._view = replace(self._view, network=link.network)
        if self.settings.ca_bundle:
            self.put({"ca.pem": self.settings.ca_bundle})

    def put(self, files: Mapping[str, bytes]) -> None:
        for name, content in files.items():
            is_a_list = name.endswith((".txt", ".in"))
            self._vacant(name).write_bytes(self._spelled(content.decode()).encode() if is_a_list else content)

    def put_archive(self, archive: Any, folder: str) -> None:
        """Only links, into SCRATCH: uv needs no more."""
        with tarfile.open(fileobj=io.BytesIO(archive)) as links:
            for link in links:
                self.link(link.name, self._spelled(link.linkname))

    def link(self, name: str, target: str) -> None:
        self._vacant(name).symlink_to(target)

    def run(self, command: Sequence[str], env: Mapping[str, str] | None = None) -> Output:
        tail: deque[str] = deque(maxlen=KEPT_LINES)
        with self._started(command, env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
            assert process.stdout is not None
            descriptor = process.stdout.fileno()
            for line in lines_of(iter(lambda: os.read(descriptor, 2**16), b"")):
                tail.append(self.settings.redact(line))
                self.progress.detail(tail[-1])
        return _checked(self._output(process.returncode, "\n".join(tail)))

    def capture(self, command: Sequence[str], env: Mapping[str, str] | None = None) -> tuple[Output, bytes]:
        with self._started(command, env, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            said, errors = process.communicate()
        lines = list(lines_of(iter([errors or said[-1000:]])))[-KEPT_LINES:] if process.returncode else []
        return _checked(self._output(process.returncode, self.settings.redact("\n".join(lines)))), said

    @contextmanager
    def _started(
        self, command: Sequence[str], env: Mapping[str, str] | None, **streams: Any
    ) -> Iterator["subprocess.Popen[bytes]"]:
        variables = {**self._view.env, **self._variables(), **(env or {})}
        view = replace(self._view, env={name: self._spelled(value) for name, value in variables.items()})
        spelled = [self._spelled(word) for word in command]
        with (
            self._link.listening() if self._link else nullcontext() as listener,
            self._sandbox.start(spelled, self.scratch, replace(view, listener=listener), **streams) as process,
        ):
            yield process

    def _spelled(self, text: str) -> str:
        """Without namespaces nothing is mounted, so the builder's fixed paths become the real ones."""
        if self._sandbox.is_confined:
            return text
        real = self._view.write
        return re.sub(rf"(?<![\w.-])({SCRATCH}|{CACHE})(?![\w.-])", lambda found: real.get(found[1], found[1]), text)

    def _vacant(self, name: str) -> Path:
        """A package's setup.py may have left a link there, which must not lead our writing out."""
        path = self._folder / name
        if not path.parent.resolve().is_relative_to(self._folder):
            raise Blocked("a package's build changed the farm's own files")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        return path


def _checked(output: Output) -> Output:
    if output.status == CANNOT_CONFINE and output.tail.startswith(("mounting ", "making ")):
        raise FarmFault(f"the build could not be isolated: {output.tail}")
    return output


@contextmanager
def open_workshop(sandbox: Sandbox, view: SandboxSpec, progress: Progress) -> Iterator[SandboxSession]:
    """Offline, and so without the host's index settings."""
    with new_scratch() as scratch:
        yield SandboxSession(sandbox, scratch, view, None, progress)


@contextmanager
def open_uv(sandbox: Sandbox, base: Python, relay: Relay, progress: Progress, venv: Path | None = None) -> Iterator[Uv]:
    """uv where a source package's code may run. It sees no shared cache. Without `venv`, it can only resolve."""
    write = {VENV: str(venv)} if venv else {}
    python = f"{sandbox.place(VENV, venv)}/bin/python" if venv else base.executable
    # Beside the environment, as large wheels are unpacked there and $TMPDIR may be small.
    with (
        new_scratch(venv and venv.parent) as scratch,
        _uv(sandbox, base, relay, progress, scratch, python, write) as uv,
    ):
        yield uv


@contextmanager
def open_sharing_uv(sandbox: Sandbox, base: Python, relay: Relay, progress: Progress, draft: Path) -> Iterator[Uv]:
    """uv that links wheels from the shared cache into `draft`, a folder of that cache. No package's code may run."""
    holds = ImageLocks()  # until this returns
    holds.take(WHEELS)
    cache = wheel_cache(sandbox.is_confined)
    python = f"{CACHE}/{draft.relative_to(cache)}/bin/python"
    # An unconfined run could write through a link, into every other environment.
    variables = {"UV_CACHE_DIR": f"{CACHE}/uv", "UV_LINK_MODE": "hardlink"} if sandbox.is_confined else {}
    with (
        new_scratch(None if sandbox.is_confined else cache) as scratch,
        _uv(sandbox, base, relay, progress, scratch, python, {CACHE: str(cache)}, variables) as uv,
    ):
        yield uv


@contextmanager
def _uv(
    sandbox: Sandbox,
    base: Python,
    relay: Relay,
    progress: Progress,
    scratch: Scratch,
    python: str,
    write: dict[str, str],
    variables: Mapping[str, str] | None = None,
) -> Iterator[Uv]:
    folders = wheel_folders(relay.sources)
    read = {_UV: find_uv_bin(), **{target: os.path.abspath(source) for source, target in folders.items()}}
    with closing(RelayLink(relay, sandbox)) as link:
        workshop = SandboxSession(sandbox, scratch, SandboxSpec(base.software, read, write), link, progress)
        for source, target in () if sandbox.is_confined else folders.items():
            workshop.link(target.removeprefix(f"{SCRATCH}/"), os.path.abspath(source))
        yield Uv(workshop, python, folders, sandbox.place(_UV, find_uv_bin()), variables)
