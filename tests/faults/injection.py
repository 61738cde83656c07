"""Things to break that are the test's own: a farm, a small disk, a Docker engine, and an index."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import pytest
from docker.errors import APIError

from reprofarm.containers.client import DockerEngine
from reprofarm.environment.catalogue import find_base
from reprofarm.environment.images.bases import BaseImages
from reprofarm.progress import Progress
from tests.lab.hosts import open_lab, run, wait_for
from tests.package_index import PackageIndex
from tests.temp_workspace import ROOT

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="mounts a file system, which takes root")


# The farm itself, but that it sends itself a signal on coming to a given step.
STRUCK = """
import os, pkgutil, sys
from reprofarm.cli.program import main
place, _, step = sys.argv.pop(1).rpartition(".")
number, owner = int(sys.argv.pop(1)), pkgutil.resolve_name(place)
original = getattr(owner, step)
setattr(owner, step, lambda *words, **keys: (os.kill(os.getpid(), number), original(*words, **keys))[1])
main()
"""


def start_farm_that_signals_itself(step, sent, *words):
    command = [sys.executable, "-c", STRUCK, step, str(int(sent)), "repro", *words, "--json"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, cwd=ROOT)


@contextmanager
def small_disk(folder, size):
    folder.mkdir(parents=True, exist_ok=True)
    run("mount", "-t", "tmpfs", "-o", f"size={size}", "reprofarm-test", folder)
    try:
        yield folder
    finally:
        run("umount", "--lazy", folder)


@contextmanager
def filled(disk, leaving=0):
    """Takes up all of a `small_disk` but `leaving` bytes."""
    assert os.path.ismount(disk)
    room, filler = os.statvfs(disk), disk / "filler"
    try:
        with filler.open("wb") as file, suppress(OSError):
            os.posix_fallocate(file.fileno(), 0, room.f_bavail * room.f_frsize - leaving)
        yield
    finally:
        filler.unlink()


class OwnEngine:
    """A dockerd in namespaces of its own, which has the base image."""

    def __init__(self, lab, disk):
        self.lab, self.disk, self.host = lab, disk, lab.add_host("engine")
        self.host.start_docker(f"--data-root={disk}/docker")
        self.host.copy_image(*_base_image()["RepoTags"])
        self.environment = {"DOCKER_HOST": self.host.docker_address, "REPROFARM_BUILD_NETWORK": "host"}

    @property
    def api(self):
        return DockerEngine(self.host.docker_address).api

    def restart(self, how=signal.SIGTERM):
        pid = (self.host.folder / "dockerd.pid").read_text().strip()
        self.host.stop("dockerd", how)
        wait_for(lambda: not self.host.succeeds("test", "-e", f"/proc/{pid}"), "dockerd to end")
        wait_for(lambda: not self.host.succeeds("pidof", "containerd"), "containerd to end")
        self.host.start("dockerd")
        self.host.await_docker()

    def leftovers(self):
        """Containers, images without a name, and the volumes of builds."""
        api = self.api
        return [
            *(f"{each['Names'][0]} ({each['State']})" for each in api.containers(all=True)),
            *api.images(quiet=True, filters={"dangling": True}),
            *(f"volume {each['Name']}" for each in api.volumes({"label": "reprofarm=scratch"})["Volumes"] or ()),
        ]

    def clear(self):
        api = self.api
        for container in api.containers(all=True):
            with suppress(APIError):
                api.remove_container(container, force=True)
        api.prune_images()
        api.prune_volumes({"label": "reprofarm=scratch"})


@contextmanager
def own_engine(size="1g"):
    with open_lab() as lab, small_disk(lab.folder / "disk", size) as disk:
        yield OwnEngine(lab, disk)


def _base_image():
    find = partial(find_base, workspace_images=Path(os.devnull))
    return BaseImages(DockerEngine(), find, Progress()).ensure(find("python-3.11"))


class CuttableIndex(PackageIndex):
    """Once `is_cut`, it hangs up on every caller."""

    def __init__(self, address="127.0.0.1"):
        self.is_cut, self._own_address = False, address
        super().__init__()
        self.address = self.address.replace("127.0.0.1", address)

    def server_bind(self):
        self.server_address = (self._own_address, 0)
        super().server_bind()

    def verify_request(self, *_):
        return not self.is_cut

    def handle_error(self, *_):
        """A killed build hangs up on it."""


def use_only(index, patch):
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_")) or name.lower().endswith("_proxy")]:
        patch.delenv(name)
    patch.setenv("PIP_CONFIG_FILE", os.devnull)
    patch.setenv("UV_CONFIG_FILE", os.devnull)
    patch.setenv("PIP_INDEX_URL", index.address)


def unfinished(workspace):
    """What lies in results/ and is no result."""
    return sorted(path.name for path in (workspace.root / "results").glob(".*") if path.name != ".latest")
