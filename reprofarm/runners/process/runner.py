"""The process runner: each run is a process of this machine, in namespaces of its own."""

import os
import shutil
import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from reprofarm.environment.venvs.builder import VenvBuilder, host_faults
from reprofarm.files import cache_folder, named_lock
from reprofarm.hardware.access import Access, container_access
from reprofarm.hardware.card_checks import CardChecks
from reprofarm.hardware.devices import Device
from reprofarm.hardware.drivers import driver_warnings
from reprofarm.hardware.leases import lease
from reprofarm.hardware.selection import candidates, mismatch
from reprofarm.progress import Progress
from reprofarm.runners.agent_client import LOG_NAME, AgentStreamParser
from reprofarm.runners.base import Job, RunnerStatus, SingleMachineRunner
from reprofarm.runners.bundle import agent_command, bundle, moved_to
from reprofarm.runners.card_health import watch_card_health
from reprofarm.runners.permissions import missing_permission
from reprofarm.runners.process.conversation import converse
from reprofarm.runners.process.mounts import device_filters, link_caches, open_caches, run_view
from reprofarm.runners.process.obstacles import WEAKER_ISOLATION, Obstacles
from reprofarm.sandbox.launcher import Sandbox, Scratch, new_scratch
from reprofarm.scenario.engines.process import Settings
from reprofarm.scenario.pool import Pool, RunnerConfig
from reprofarm.scenario.schema import Setup
from reprofarm.vendors import vendor_named
from reprofarm.verdict.evidence import Evidence

_PIPES = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)


class ProcessRunner(SingleMachineRunner):
    builder: VenvBuilder

    def __init__(self, config: RunnerConfig, pool: Pool, workspace_images: Path, progress: Progress) -> None:
        super().__init__(config, pool, workspace_images, progress)
        self._progress = progress
        settings = config.settings if isinstance(config.settings, Settings) else Settings()
        self.sandbox = Sandbox(settings, [str(workspace_images.parent), _cache_root()])
        self.builder = VenvBuilder(self.sandbox, config, pool, workspace_images, progress)
        self._obstacles = Obstacles(config, self.sandbox, self.builder)
        self._cautions = tuple(filter(None, [WEAKER_ISOLATION.get(settings.isolation)]))

    @property
    def runs_locally(self) -> bool:
        return True

    def status(self) -> RunnerStatus:
        machine, problem = self.machine, self._obstacles.to_any_run
        return RunnerStatus(
            self.config.name,
            "process",
            "unsupported" if problem else "ready",
            machine.devices,
            machine.drivers,
            self.config.stand_in_root is not None,
            (*([f"It {problem}."] if problem else self._cautions), *machine.notes),
        )

    def has_driver_for(self, setup: Setup) -> bool:
        request = setup.hardware
        return request is None or not driver_warnings(self.machine, request, candidates(self.machine, request), None)

    def why_unsupported(self, setup: Setup) -> str | None:
        lack = setup.hardware and mismatch(self.machine, setup.hardware)
        return lack or missing_permission(setup, self.config, is_local=True) or self._obstacles.to(setup)

    def run(self, job: Job, folder: Path, cancelled: threading.Event) -> Evidence:
        asked, request = time.monotonic(), job.setup.hardware
        with (
            host_faults("running the scenario"),
            self._turn_at_the_ports(job.setup),
            lease(self.machine, request, on_wait=self._progress.note, cancelled=cancelled) as devices,
            watch_card_health(CardChecks(), self.machine, devices, folder / LOG_NAME) as kernel_lines,
        ):
            waited = round(time.monotonic() - asked, 3)
            access = container_access(self.machine, devices)
            evidence = self._in_sandbox(job, devices, access, folder, cancelled)
            warnings = (*self._cautions, *access.warnings, *driver_warnings(self.machine, request, devices, None))
            return replace(
                evidence,
                devices=devices,
                driver=self.machine.drivers.get(devices[0].vendor or "") if devices else None,
                kernel_lines=kernel_lines(),
                waited_seconds=waited,
                notes=(*warnings, *evidence.notes),
            )

    def _turn_at_the_ports(self, setup: Setup) -> AbstractContextManager[object]:
        """On the host's network, one run's probes would reach another's server."""
        is_on_the_hosts = setup.network_mode == "open" or not self.sandbox.is_confined
        return named_lock("host-ports") if setup.ready and is_on_the_hosts else nullcontext()

    def _in_sandbox(
        self, job: Job, devices: Sequence[Device], access: Access, folder: Path, cancelled: threading.Event
    ) -> Evidence:
        interpreter, token = self.builder.interpreter(job.environment), os.urandom(16).hex()
        owner = (interpreter.executable, job.environment.packages) if interpreter.is_existing else job.environment.image
        caches = open_caches(job, devices, self.machine.drivers, owner)
        view = run_view(interpreter.view(), job, self.config, access, caches)
        if not self.sandbox.is_confined:
            view = replace(view, env=view.env | device_filters(self.machine, devices))
        with new_scratch() as scratch:
            if interpreter.files:
                shutil.copytree(interpreter.files, scratch.root, symlinks=True, ignore=_special, dirs_exist_ok=True)
            sent = bundle(job, token, self._instructions(devices, access, caches, scratch))
            command = agent_command(interpreter.executable)
            with self.sandbox.start(command, scratch, view, is_last=True, **_PIPES) as agent:
                return converse(agent, sent, AgentStreamParser(token, folder, self._progress), cancelled)

    def _instructions(
        self, devices: Sequence[Device], access: Access, caches: dict[str, Path], scratch: Scratch
    ) -> dict[str, Any]:
        vendor = vendor_named(devices[0].vendor) if devices else None
        common = {"device_count": len(devices), "env_script": access.env_script, "await_route": False}
        if self.sandbox.is_confined:
            return common | {
                "nodes": list(access.nodes),
                "tools": vendor.tools if vendor else (),
                "caches": list(caches),
            }
        unconfined = {"nodes": list(access.nodes.values()), "tools": (), "caches": link_caches(caches, scratch)}
        return common | unconfined | moved_to(str(scratch.root))


def _cache_root() -> str:
    with host_faults("opening the cache folder (REPROFARM_CACHE names another)"):
        return str(cache_folder(""))


def _special(folder: str, names: list[str]) -> list[str]:
    """A socket or a pipe that a build step left cannot be copied."""
    paths = {name: Path(folder, name) for name in names}
    return [name for name, path in paths.items() if not (path.is_symlink() or path.is_file() or path.is_dir())]
