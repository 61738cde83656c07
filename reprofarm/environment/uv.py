"""uv, run inside a build container: resolving can run a package's setup.py, which is a stranger's code."""

import io
import os
import tarfile
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from uv import find_uv_bin

from reprofarm.containers.client import LABEL, DockerEngine, Image
from reprofarm.containers.orphans import container_name
from reprofarm.environment.host_settings import is_http, without_login
from reprofarm.environment.images.online import open_listening_workshop
from reprofarm.environment.images.session import SCRATCH, ContainerSession, Output
from reprofarm.environment.inventory import Inventory, remembered_inventory
from reprofarm.environment.relay.routes import Relay
from reprofarm.environment.relay.sources import Sources
from reprofarm.files import digest, named_lock
from reprofarm.progress import Progress

# The volume holds the uv program. No running container can write to it.
CACHE_VOLUME = os.environ.get("REPROFARM_WHEEL_VOLUME") or f"{LABEL}-wheels"
CACHE = "/var/cache/reprofarm"
_VARIABLES = {
    "UV_CACHE_DIR": f"{SCRATCH}/cache",  # this build's own, as a source package can write to it
    "UV_LINK_MODE": "copy",
    "UV_NO_GITHUB_FAST_PATH": "1",
    "UV_NO_CONFIG": "1",
    "UV_NO_PROGRESS": "1",
    "UV_PYTHON_DOWNLOADS": "never",
    "UV_BREAK_SYSTEM_PACKAGES": "1",
    "NO_COLOR": "1",
    "TMPDIR": SCRATCH,  # keeps uv's lock files out of the image
}
_NO_UV = 99
_RUN = f'[ -e "$1" ] || exit {_NO_UV}; "$@" >&2'
_COMPILE = f"{_RUN} && cat {SCRATCH}/pylock.toml"
PylockEntry = dict[str, Any]


class Uv:
    def __init__(
        self,
        workshop: ContainerSession,
        python: str,
        folders: dict[str, str],
        program: str | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> None:
        assert workshop.relay is not None
        self.workshop, self.python, self.relay = workshop, python, workshop.relay
        self._pool_wheels, self._folders = self.relay.sources.pool_wheels, folders
        self._program = program or f"{CACHE}/programs/uv-{Path(find_uv_bin()).stat().st_size}"
        self._variables = {**_VARIABLES, **(variables or {})}
        self.installed: Inventory | None = None  # of an environment that is near to the one being resolved
        self._repositories: list[str] = []
        workshop.put_scripts()

    def relayed(self, pin: str, sha256: str | None = None) -> str:
        """The pin as the build must be given it: its address leads to the relay, and holds no login."""
        address = Requirement(pin).url or ""
        if is_http(address):
            return pin.replace(address, self.relay.offer_file(address, sha256), 1)
        if address.startswith("git+") and is_http(repository := address.removeprefix("git+")):
            self._repositories.append(repository)
            self._variables |= self.relay.git_variables(self._repositories)
            return pin.replace(repository, without_login(repository), 1)
        return pin

    def make_venv(self, base: str, wheels: Sequence[str]) -> None:
        """The virtual environment of `self.python`, which can be moved afterwards."""
        folder = self.python.removesuffix("/bin/python")
        command = [self._program, "venv", "--quiet", "--no-project", "--relocatable", "--python", base, folder]
        self.workshop.run(command, self._variables).require("the virtual environment could not be made")
        if wheels:
            self._pip("install", "--no-deps", "--no-index", *wheels)[0].require("pip did not install")

    def compile(
        self, requirements: Iterable[str], options: Sequence[str], preferred: Mapping[str, str] | None = None
    ) -> tuple[Output, list[PylockEntry]]:
        """Resolves. uv keeps the versions in an existing output file where it can, which makes them preferences."""
        known = "".join(f'[[packages]]\nname = "{name}"\nversion = "{v}"\n' for name, v in (preferred or {}).items())
        wish = f'lock-version = "1.0"\ncreated-by = "reprofarm"\n{known or "packages = []"}'
        self.workshop.put({"wanted.in": "\n".join(requirements).encode(), "pylock.toml": wish.encode()})
        output, said = self._pip("compile", "--quiet", "wanted.in", "--output-file", "pylock.toml", *options)
        answer = {} if output.status else tomllib.loads(said.decode())
        return output, answer.get("packages", [])

    def install(self, requirements: Iterable[str], options: Sequence[str]) -> Output:
        """Among `options`, --reinstall also refreshes the cache, which behind some mirrors downloads again."""
        self.workshop.put({"install.txt": "\n".join(requirements).encode()})
        return self._pip("install", "--no-deps", "--requirement", "install.txt", *options)[0]

    def _pip(self, action: str, *arguments: str) -> tuple[Output, bytes]:
        command = [self._program, "--directory", SCRATCH, "pip", action, *arguments, "--python", self.python]
        for _ in range(2):
            if action == "compile":
                output, said = self.workshop.capture(["/bin/sh", "-c", _COMPILE, "sh", *command], self._variables)
            else:
                output, said = self.workshop.run(["/bin/sh", "-c", _RUN, "sh", *command], self._variables), b""
            if output.status != _NO_UV:
                break
            _install_uv(self.workshop, self._program)
        return output, said

    def public_sources(self) -> list[str]:
        """The host's index and links, and those of the pool's wheels that are no vendor builds."""
        settings = self.workshop.settings
        links = [self._folders[link] for link in settings.find_links if link in self._folders]
        links += [self.relay.offer("links", link) for link in settings.find_links if is_http(link)]
        if plain := self._plain_pool_wheels():
            self.workshop.put_archive(_links_archive("plain", plain), SCRATCH)
            links.append(f"{SCRATCH}/plain")
        return [*(["--no-index"] if settings.no_index else []), *(f"--find-links={link}" for link in links)]

    def vendor_sources(self) -> list[list[str]]:
        """The options for each of the pool's `wheels` alone, with every other index shut out."""
        folders = [f"--find-links={self._folders[source]}" for source in self._pool_wheels if source in self._folders]
        addresses = [self.relay.offer("index", source) for source in self._pool_wheels if "://" in source]
        indexes = [[f"--default-index={address}", f"--extra-index-url={address}"] for address in addresses]
        return [["--no-index", *folders], *indexes] if folders else indexes

    def _plain_pool_wheels(self) -> dict[str, str]:
        folders = [source for source in self._pool_wheels if source in self._folders]
        files = [(name, self._folders[folder]) for folder in folders for name in os.listdir(folder)]
        return {name: f"{mounted}/{name}" for name, mounted in files if "+" not in name and "%2B" not in name}


@contextmanager
def open_uv(engine: DockerEngine, parent: Image, python: str, relay: Relay, progress: Progress) -> Iterator[Uv]:
    """A build container with uv and the wheel folders, all read-only."""
    folders = wheel_folders(relay.sources) if engine.is_local else {}
    binds = [
        {"Type": "bind", "Source": os.path.abspath(source), "Target": target, "ReadOnly": True}
        for source, target in folders.items()
    ]
    mounts = [_program_volume(is_read_only=True), *binds]
    with open_listening_workshop(engine, parent, python, relay, progress, mounts) as workshop:
        uv = Uv(workshop, python, folders)
        uv.installed = remembered_inventory(parent)
        yield uv


def wheel_folders(sources: Sources) -> dict[str, str]:
    """A folder of this machine -> where a build finds it."""
    return {source: f"{SCRATCH}/wheels/{digest(source)}" for source in filter(os.path.isdir, sources.folders)}


def _program_volume(*, is_read_only: bool) -> Any:
    # Without NoCopy, the engine would fill an empty volume from the image.
    options = {"Labels": {LABEL: "wheels"}, "NoCopy": True}
    mount = {"Type": "volume", "Source": CACHE_VOLUME, "Target": CACHE}
    return {**mount, "ReadOnly": is_read_only, "VolumeOptions": options}


def _install_uv(workshop: ContainerSession, program: str) -> None:
    """Sends the host's uv to the volume, through a container that is never started."""
    api = workshop.engine.api
    with named_lock(digest(workshop.engine.host, CACHE_VOLUME, program)):
        if workshop.has(program):
            return
        name = container_name("upload")
        config = api.create_host_config(mounts=[_program_volume(is_read_only=False)], network_mode="none")
        try:
            api.create_container(workshop.parent["Id"], "true", name=name, labels={LABEL: "upload"}, host_config=config)
            api.put_archive(name, CACHE, _program_archive(program.removeprefix(f"{CACHE}/")))
        finally:
            workshop.engine.remove_container(name)


def _program_archive(name: str) -> bytes:
    """uv, followed by a link to it under `name`, so that no build finds half a program there."""
    link = tarfile.TarInfo(name)
    link.type = tarfile.SYMTYPE
    link.linkname = f"copy-{os.urandom(4).hex()}"
    content = Path(find_uv_bin()).read_bytes()
    program = tarfile.TarInfo(f"{os.path.dirname(name)}/{link.linkname}")
    program.size = len(content)
    program.mode = 0o755
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.addfile(program, io.BytesIO(content))
        archive.addfile(link)
    return buffer.getvalue()


def _links_archive(folder: str, links: Mapping[str, str]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, target in links.items():
            link = tarfile.TarInfo(f"{folder}/{name}")
            link.type, link.linkname = tarfile.SYMTYPE, target
            archive.addfile(link)
    return buffer.getvalue()
