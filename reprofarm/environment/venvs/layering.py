"""How each layer of an environment is made: the locked packages, the build steps, the patches."""

import subprocess
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from reprofarm.agent import WORKDIR
from reprofarm.agent.surroundings import unpack
from reprofarm.environment.images.layers import NO_INSTALLER_CACHES, RUN_STEP
from reprofarm.environment.images.session import SCRATCH
from reprofarm.environment.installation import describe_packages
from reprofarm.environment.inventory import Inventory, take_inventory
from reprofarm.environment.locks.lock import Lock
from reprofarm.environment.patches import FileDiff, apply_diffs
from reprofarm.environment.relay.routes import Relay
from reprofarm.environment.relay.sources import Sources
from reprofarm.environment.venvs.interpreter import Interpreter
from reprofarm.environment.venvs.layers import VENV, Layer, Stack
from reprofarm.environment.venvs.packages import Installer
from reprofarm.environment.venvs.pythons import Python
from reprofarm.environment.venvs.relay_link import RelayLink
from reprofarm.environment.venvs.session import SandboxSession, open_workshop
from reprofarm.errors import FarmFault
from reprofarm.progress import Progress
from reprofarm.sandbox.confine.supervisor import remove_folder
from reprofarm.sandbox.launcher import Sandbox, new_scratch
from reprofarm.scenario.folder import folder_archive
from reprofarm.scenario.pool import Pool

_CONFINED = "here a step cannot change the system"


class Layering:
    def __init__(self, sandbox: Sandbox, pool: Pool, progress: Progress, *, has_network: bool) -> None:
        self._sandbox, self._pool, self._progress = sandbox, pool, progress
        self._has_network = has_network

    def inventory(self, interpreter: Interpreter) -> Inventory:
        with open_workshop(self._sandbox, interpreter.view(), self._progress) as workshop:
            return take_inventory(workshop, interpreter.executable)

    def packages(self, layer: Layer, base: Python, lock: Lock, pins: Sequence[str], stack: Stack) -> Inventory:
        """Always from nothing: the files are links into the wheel cache, so only a new package costs anything."""
        wanted = lock.to_install
        title = f"Installing {describe_packages(wanted)}" if wanted else f"Making a Python {base.version} environment"
        installer = Installer(self._sandbox, base, self._pool.wheels, self._progress, has_network=self._has_network)
        with self._progress.step(title):
            installer.install(layer.venv, wanted, pins, stack)
        return self.inventory(Interpreter(self._sandbox, base, layer))

    def steps(
        self, made: Interpreter, parent: Layer | None, steps: Sequence[str], folder: Path, entries: Sequence[Path]
    ) -> Inventory:
        """In a copy of the parent. An existing environment has none, and stays read-only."""
        assert made.layer is not None
        if parent:
            with self._progress.step("Copying the environment"):
                _copy(parent.venv, made.layer.venv, "--reflink=auto", "--no-preserve=links")
        relay = Relay(Sources(), is_granted=self._has_network)
        with new_scratch(made.layer.folder) as scratch, closing(RelayLink(relay, self._sandbox)) as link:
            _unpack(folder_archive(folder, entries), scratch.workdir)
            workshop = SandboxSession(self._sandbox, scratch, made.view(is_writable=True), link, self._progress)
            for step in steps:
                self._run_step(workshop, step, made.executable)
            remove_folder(str(scratch.root / "workshop"))
            scratch.root.rename(made.layer.files)
        return self.inventory(made)

    def _run_step(self, workshop: SandboxSession, step: str, python: str) -> None:
        title = step.strip().partition("\n")[0][:80]
        workdir = self._sandbox.place(WORKDIR, workshop.scratch.workdir)
        with self._progress.step(f"Running `{title}`"):
            command = ["/bin/sh", "-c", RUN_STEP, "sh", step, python, workdir, f"{SCRATCH}/bin"]
            output = workshop.run(command, NO_INSTALLER_CACHES)
        limit = f" ({_CONFINED})" if "Read-only file system" in output.tail else ""
        output.require(f"the build step `{title}` failed{limit}")

    def patches(self, made: Interpreter, parent: Layer, diffs: Sequence[FileDiff]) -> Inventory:
        """On links to the parent's files, each of which a patch replaces and never writes to.

        Others share those files, so nothing that is installed may run here.
        """
        assert made.layer is not None
        with self._progress.step("Applying the patch"):
            for source, target in ((parent.venv, made.layer.venv), (parent.files, made.layer.files)):
                if source.exists():
                    _copy(source, target, "--link" if self._sandbox.is_confined else "--reflink=auto")
            venv = self._sandbox.place(VENV, made.layer.venv)
            with open_workshop(self._sandbox, made.view(is_writable=True), self._progress) as workshop:
                skipped, _ = apply_diffs(workshop, made.python.executable, diffs, venv)
        (made.layer.folder / "skipped").write_text(skipped, "utf-8")
        return parent.inventory


def _unpack(archive: bytes, folder: Path) -> None:
    folder.mkdir()
    unpack(archive, str(folder))


def _copy(source: Path, target: Path, *options: str) -> None:
    done = subprocess.run(["cp", "--archive", *options, "--", source, target], capture_output=True)
    if done.returncode:
        raise FarmFault(f"the environment could not be copied: {done.stderr.decode(errors='replace')[-300:]}")
