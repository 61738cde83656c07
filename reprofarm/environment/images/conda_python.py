"""Puts conda-forge's Python on a Debian base, for versions that Debian lacks and no registry serves.

The host's own tool fetches it, with the user's configuration. The image gets a plain prefix, and no conda.
"""

import io
import os
import re
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from reprofarm.containers.client import DockerEngine, Image
from reprofarm.environment.catalogue import Bootstrap
from reprofarm.environment.host_settings import HostSettings, read_host_settings
from reprofarm.environment.images.session import open_workshop
from reprofarm.errors import Blocked, FarmFault
from reprofarm.progress import Progress

TOOLS = ("micromamba", "mamba", "conda")
PREFIX = "/opt/python"  # in /usr/local its libraries would shadow Debian's
_PLATFORMS = {"amd64": "linux-64", "arm64": "linux-aarch64"}
# conda's own pip and its kin list no files, so they could not be uninstalled cleanly. Python brings its own.
_LEFT_OUT = re.compile(r"conda-meta|bin/(pip|wheel)|lib/python[\d.]+/site-packages/.")
_FINISH = f"""
set -e
export PATH={PREFIX}/bin:$PATH
python -m ensurepip --default-pip
python -m compileall -qq -j0 -x /test/ {PREFIX}/lib || true
for name in python python3 pip pip3; do ln -s {PREFIX}/bin/$name /usr/local/bin/; done
"""


def host_tool() -> str | None:
    named = [os.environ.get("MAMBA_EXE"), os.environ.get("CONDA_EXE")]
    return next(filter(None, (shutil.which(name) for name in (*TOOLS, *named) if name)), None)


def find_tool(image: str) -> str:
    if tool := host_tool():
        return tool
    raise Blocked(
        f"no registry serves {image}, and its Python cannot come from conda-forge without micromamba, mamba or conda: "
        "put one on the PATH, or give your site's copy of the image under `images` in pool.yaml"
    )


def add_conda_python(
    engine: DockerEngine, debian: Image, tool: str, recipe: Bootstrap, tag: str, progress: Progress
) -> Image:
    with tempfile.TemporaryDirectory(prefix="reprofarm-") as scratch, tempfile.TemporaryFile() as archive:
        prefix = Path(scratch).resolve() / "python"
        create_prefix(tool, prefix, recipe.conda or (), debian["Architecture"])
        _pack(prefix, archive)
        with open_workshop(engine, debian, HostSettings(), progress, network="none") as workshop:
            workshop.put_archive(archive, "/")
            finished = workshop.run(["/bin/sh", "-c", _FINISH + "\n".join(recipe.finish)])
            if finished.status:
                raise FarmFault(f"conda-forge's Python did not install:\n{finished.tail}")
            env = [re.sub("^PATH=", f"PATH={PREFIX}/bin:", variable) for variable in debian["Config"]["Env"]]
            return workshop.commit(tag, env=env)


def create_prefix(tool: str, prefix: Path, packages: Sequence[str], architecture: str) -> None:
    command = [tool, "create", "--yes", "--quiet", f"--prefix={prefix}", "--override-channels", "--channel=conda-forge"]
    env = {**os.environ, "CONDA_SUBDIR": _PLATFORMS.get(architecture, f"linux-{architecture}")}
    done = subprocess.run([*command, "--", *packages], env=env, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        said = read_host_settings().redact((done.stdout + done.stderr).decode(errors="replace")).strip()[-1500:]
        raise FarmFault(f"{Path(tool).name} could not get {' '.join(packages)}; check its channel settings:\n{said}")


def _pack(prefix: Path, file: IO[bytes]) -> None:
    with tarfile.open(fileobj=file, mode="w", format=tarfile.GNU_FORMAT) as archive:
        for path in sorted(prefix.rglob("*")):
            name = str(path.relative_to(prefix))
            if _LEFT_OUT.match(name):
                continue
            entry = archive.gettarinfo(path, f"{PREFIX}/{name}")
            entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
            entry.mode |= 0o555 if entry.mode & 0o100 else 0o444  # whatever the host's umask
            if entry.isfile():
                content = path.read_bytes() if path.suffix == ".pyc" else relocated(path.read_bytes(), bytes(prefix))
                entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content))
            else:
                archive.addfile(entry)
    file.seek(0)


def relocated(content: bytes, prefix: bytes) -> bytes:
    """As conda itself does it: in a binary, each string that names the prefix keeps its length."""
    new = PREFIX.encode()
    if prefix not in content or b"\0" not in content:
        return content.replace(prefix, new)
    string = re.compile(re.escape(prefix) + rb"[^\0]*")
    return string.sub(lambda found: found[0].replace(prefix, new).ljust(len(found[0]), b"\0"), content)
