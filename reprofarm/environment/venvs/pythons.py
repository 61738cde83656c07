"""The Pythons of this machine: one to stand for an image's, or an existing environment to use as it is."""

import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from reprofarm.environment.catalogue import BaseImage
from reprofarm.environment.images.bases import NoBaseImage
from reprofarm.environment.inventory import script
from reprofarm.errors import Blocked
from reprofarm.files import cache_folder, named_lock
from reprofarm.progress import Progress
from reprofarm.sandbox.system_mounts import is_too_wide
from reprofarm.value import Value

_PLAIN_IMAGE = re.compile(r"(?:docker\.io/)?(?:library/)?python:(3\.\d+)(?![\w.]*-alpine)\b.*")
_PREFIX_PARTS = ("bin", "lib", "lib64", "include", "pyvenv.cfg")
_PATIENCE_SECONDS = 120


class Python(Value, frozen=True):
    executable: str
    base_executable: str
    version: str
    prefixes: tuple[str, ...]
    imports: tuple[str, ...]  # its path, and its editable checkouts
    user_base: str | None
    installer_wheels: tuple[str, ...]

    @property
    def software(self) -> tuple[str, ...]:
        """What must show for it to run."""
        scripts = [f"{self.user_base}/bin"] if self.user_base else []
        folders = [*(part for prefix in self.prefixes for part in _narrowed(prefix)), *self.imports, *scripts]
        return (*_links_from(self.executable), *(folder for folder in folders if not is_too_wide(folder)))


def _narrowed(prefix: str) -> list[str]:
    """A Python may be installed straight into the home folder, or into ~/.local, beside the user's data."""
    is_shared = is_too_wide(prefix) or os.path.basename(prefix) == ".local"
    return [os.path.join(prefix, part) for part in _PREFIX_PARTS] if is_shared else [prefix]


def _links_from(path: str) -> Iterator[str]:
    yield path
    if os.path.islink(path):
        yield from _links_from(os.path.normpath(os.path.join(os.path.dirname(path), os.readlink(path))))


def version_of(base: BaseImage) -> str | None:
    """Such as 3.11, if the image is nothing but a Python."""
    plain = _PLAIN_IMAGE.fullmatch(base.reference or "")
    return plain[1] if plain and not base.vendor else None


def existing_python(path: str, env: Mapping[str, str]) -> Python:
    """`path` is an environment's folder or its interpreter. Raises Blocked."""
    inside = (f"{path}/bin/{name}" for name in ("python", "python3"))
    return _describe(next(filter(os.path.exists, inside), path), env)


def base_python(version: str, image: str, env: Mapping[str, str], progress: Progress) -> Python:
    for executable in filter(None, _candidates(version, progress)):
        with suppress(Blocked):
            python = _describe(executable, env, "-I", "-S")
            if python.version.startswith(f"{version}."):
                same = python.base_executable == python.executable
                return python if same else _describe(python.base_executable, env, "-I", "-S")
    own = platform.python_version().rpartition(".")[0]
    raise NoBaseImage(
        f"this machine has no Python {version} to stand for the image {image}: put python{version}, or a conda "
        f"to fetch it, on the PATH, or try this machine's with --image python-{own}"
    )


def _candidates(version: str, progress: Progress) -> Iterator[str | None]:
    if platform.python_version().startswith(f"{version}."):
        yield os.path.realpath(sys.executable)
    yield shutil.which(f"python{version}")
    yield _found_by_uv(version)
    yield _from_conda_forge(version, progress)


def _found_by_uv(version: str) -> str:
    from uv import find_uv_bin

    command = [find_uv_bin(), "python", "find", "--no-config", "--no-project", "--system", "--offline", version]
    return os.fsdecode(subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).stdout.strip())


def _from_conda_forge(version: str, progress: Progress) -> str | None:
    from reprofarm.environment.images.conda_python import create_prefix, host_tool

    prefix = cache_folder("process/pythons") / version
    with named_lock(f"conda-python-{version}"):
        if not (whole := Path(prefix, ".whole")).exists() and (tool := host_tool()):
            shutil.rmtree(prefix, ignore_errors=True)
            with progress.step(f"Fetching conda-forge's Python {version}"):
                create_prefix(tool, prefix, [f"python={version}"], platform.machine().replace("x86_64", "amd64"))
            whole.touch()
    return f"{prefix}/bin/python" if whole.exists() else None


def _describe(executable: str, env: Mapping[str, str], *flags: str) -> Python:
    """The interpreter is its owner's, not a stranger's, so it is asked outside the sandbox."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    try:
        done = subprocess.run(
            [executable, *flags, "-B", "-c", script("describe_python")],
            env=kept | dict(env),
            cwd="/",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PATIENCE_SECONDS,
        )
        return msgspec.json.decode(done.stdout.strip().rpartition(b"\n")[2], type=Python)
    except OSError as error:
        raise Blocked(f"{executable} cannot be run ({error.strerror})") from None
    except (subprocess.TimeoutExpired, msgspec.DecodeError):
        raise Blocked(f"{executable} does not answer as a Python of version 3.8 or later") from None
