"""The Docker runner: a fresh container for each run, on this machine's engine or on that of an SSH host."""

import threading
import time
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from reprofarm.containers.client import DockerEngine, engine_faults
from reprofarm.environment.builder import Builder, Environment
from reprofarm.environment.catalogue import Toolkit
from reprofarm.errors import FarmFault
from reprofarm.hardware.access import Access
from reprofarm.hardware.card_checks import BUSY_BYTES, WAIT_SECONDS, CardChecks
from reprofarm.hardware.devices import Device, Machine
from reprofarm.hardware.drivers import driver_warnings
from reprofarm.hardware.host import Host
from reprofarm.hardware.leases import lease
from reprofarm.hardware.selection import mismatch
from reprofarm.progress import Progress
from reprofarm.runners.agent_client import LOG_NAME
from reprofarm.runners.base import Job, RunnerStatus, SingleMachineRunner
from reprofarm.runners.card_health import watch_card_health
from reprofarm.runners.docker.container_run import ContainerRun
from reprofarm.runners.docker.local_host import host_of
from reprofarm.runners.permissions import granted_assets, missing_permission
from reprofarm.scenario.engines.docker import Settings
from reprofarm.scenario.pool import Pool, RunnerConfig
from reprofarm.scenario.schema import Change, Scenario, Setup
from reprofarm.verdict.evidence import Evidence


class DockerRunner(SingleMachineRunner):
    def __init__(self, config: RunnerConfig, pool: Pool, workspace_images: Path, progress: Progress) -> None:
        super().__init__(config, pool, workspace_images, progress)
        self._progress = progress
        self._settings = config.settings if isinstance(config.settings, Settings) else Settings()
        self.engine = building = DockerEngine(config.host)
        self._premises, self._sender = host_of(config.name, self.engine), None
        if self.engine.is_over_ssh and pool.builder not in (None, config.name) and self._settings.build_on != "host":
            from reprofarm.runners.sending import Sender
            from reprofarm.runners.shipping import building_engine

            building = building_engine(pool)
            self._sender = Sender(building, self.engine, config.name, pool.registry, progress)
        self.builder = Builder(building, pool, workspace_images, progress, config.grants)
        self.build_engine = building
        self.run_engine = self.engine
        self._may_lock_memory = True

    @property
    def runs_locally(self) -> bool:
        return self.engine.is_local

    def discover_machine(self, root: str) -> Machine:
        return self._premises.discover(root)

    def status(self) -> RunnerStatus:
        status = RunnerStatus(self.config.name, "docker", "ready", stand_in=self.config.stand_in_root is not None)
        try:
            machine = self.machine
            status = replace(status, devices=machine.devices, drivers=machine.drivers, notes=machine.notes)
            with self._premises.visit() as (engine, host), engine_faults("greeting the engine"):
                engine.api.ping()
                kept_out = [f"{each}." for each in self._checks(host).survey(machine)]
        except FarmFault as fault:
            return replace(status, state="unreachable", notes=(str(fault), *status.notes))
        return replace(status, notes=(*kept_out, *status.notes))

    def _driver_warnings(self, setup: Setup, devices: Sequence[Device], toolkit: Toolkit | None) -> list[str]:
        release = (toolkit.name, toolkit.version) if toolkit else None
        return driver_warnings(self.machine, setup.hardware, devices, release)

    def why_unsupported(self, setup: Setup) -> str | None:
        # An SSH host that cannot be asked is passed over, also for a setup without hardware.
        machine = self.machine if setup.hardware or self.engine.is_over_ssh else Machine()
        lack = setup.hardware and mismatch(machine, setup.hardware)
        return lack or missing_permission(setup, self.config, is_local=self.engine.is_local) or self._lost_asset(setup)

    def _lost_asset(self, setup: Setup) -> str | None:
        lost = (
            (mount, path) for mount, path in granted_assets(setup, self.config).items() if self._premises.lacks(path)
        )
        return next((f"has nothing at {path}, its path for {setup.assets[mount]}" for mount, path in lost), None)

    def prepare(self, scenario: Scenario, setup: Setup, change: Change | None) -> Environment:
        with self._premises.visit():
            environment = self.builder.build(scenario, setup, change)
            return replace(environment, image=self._sender.send(environment.image)) if self._sender else environment

    def run(self, job: Job, folder: Path, cancelled: threading.Event) -> Evidence:
        asked, machine, note = time.monotonic(), self.machine, self._progress.note
        with (
            self._premises.visit() as (engine, host),
            engine_faults("running the container"),
            lease(machine, job.setup.hardware, on_wait=note, cancelled=cancelled, checks=self._checks(host)) as devices,
            watch_card_health(self._checks(host), machine, devices, folder / LOG_NAME) as kernel_lines,
        ):
            waited = round(time.monotonic() - asked, 3)
            access = self._premises.access(host, machine, devices)
            run = ContainerRun(
                engine,
                self.config,
                machine.root,
                self._progress,
                drivers=machine.drivers,
                may_lock_memory=self._may_lock_memory,
            )
            evidence = run.run(job, devices, access, folder, cancelled)
            self._may_lock_memory &= run.may_lock_memory
            return replace(
                evidence,
                devices=devices,
                driver=machine.drivers.get(devices[0].vendor or "") if devices else None,
                kernel_lines=kernel_lines(),
                waited_seconds=waited,
                notes=(*self._warnings(job, devices, access), *evidence.notes),
            )

    def _checks(self, host: Host) -> CardChecks:
        return CardChecks(host, self._settings.busy_memory or BUSY_BYTES, self._settings.busy_wait or WAIT_SECONDS)

    def _warnings(self, job: Job, devices: Sequence[Device], access: Access) -> list[str]:
        warnings = [*access.warnings, *self._driver_warnings(job.setup, devices, job.environment.toolkit)]
        if devices and not self._may_lock_memory:
            warnings.append("The engine may not lift the limit on locked memory, so the run kept its default.")
        return warnings
