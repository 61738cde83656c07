"""The Slurm runner: each run is one job, whose task lends the farm the node's Docker engine."""

import threading
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from reprofarm.containers.client import engine_faults
from reprofarm.environment.assets.mounts import FetchedAsset, fetch_assets
from reprofarm.environment.builder import Builder, Environment
from reprofarm.environment.catalogue import find_base
from reprofarm.environment.locks.resolver import lock_path
from reprofarm.errors import Blocked, FarmFault
from reprofarm.hardware.devices import Machine
from reprofarm.hardware.drivers import driver_warnings
from reprofarm.hardware.kernel_log import watching_kernel
from reprofarm.progress import Progress
from reprofarm.runners.base import Job, Runner, RunnerStatus
from reprofarm.runners.docker.container_run import ContainerRun
from reprofarm.runners.permissions import granted_assets, missing_permission, models_to_fetch
from reprofarm.runners.shipping import building_engine
from reprofarm.runners.slurm.allocation import Allocation
from reprofarm.runners.slurm.allotment import Allotment
from reprofarm.runners.slurm.host import NodeHost
from reprofarm.runners.slurm.images import Images
from reprofarm.runners.slurm.request import release_of, suits
from reprofarm.runners.slurm.scheduler import Scheduler, in_service
from reprofarm.scenario.changes import apply_change
from reprofarm.scenario.engines.slurm import Settings
from reprofarm.scenario.pool import Pool, RunnerConfig
from reprofarm.scenario.schema import Change, Hardware, Scenario, Setup
from reprofarm.verdict.evidence import Evidence

_NO_MEMLOCK = "The engine may not lift the limit on locked memory, so the run kept its default."


class SlurmRunner(Runner):
    unreachable_hint = "`sinfo` must work for this user; check the runner's `host` and `partition` in pool.yaml"

    def __init__(self, config: RunnerConfig, pool: Pool, workspace_images: Path, progress: Progress) -> None:
        super().__init__(config, pool, workspace_images, progress)
        self._progress = progress
        self._settings = config.settings if isinstance(config.settings, Settings) else Settings()
        building = building_engine(pool)
        self.build_engine = building
        self.builder = Builder(building, pool, workspace_images, progress, config.grants)
        self._images = Images(building, self._settings.image_folder, pool.registry, progress)
        self._scheduler = Scheduler(config, self._settings, progress)
        self._find_base = partial(find_base, workspace_images=workspace_images)
        self._without_memlock: set[str] = set()  # nodes

    def status(self) -> RunnerStatus:
        status = RunnerStatus(self.config.name, "slurm", "ready", stand_in=self.config.stand_in_root is not None)
        try:
            machines, nodes = tuple(self.machines()), self._scheduler.nodes
        except FarmFault as fault:
            return replace(status, state="unreachable", notes=(str(fault),))
        outages = [f"{node.name} is out of service ({node.outage})." for node in nodes if node.outage]
        return replace(
            status,
            state="ready" if machines else "unreachable",
            devices=tuple(device for machine in machines for device in machine.devices),
            drivers=_drivers(machines),
            notes=(*outages, *(note for machine in machines for note in machine.notes)),
            nodes=machines,
        )

    def machines(self) -> Sequence[Machine]:
        return self._scheduler.inventory().machines

    def has_hardware(self, request: Hardware) -> bool:
        return bool(self._scheduler.inventory().fitting(request))

    def has_driver_for(self, setup: Setup) -> bool:
        if setup.hardware is None:
            return True
        release = release_of(self._find_base(setup.image).toolkit)
        return any(suits(each, setup.hardware, release) for each in self._scheduler.inventory().fitting(setup.hardware))

    def why_unsupported(self, setup: Setup) -> str | None:
        """A node that is down is a fault, not an obstacle: it must not pass for hardware that the pool lacks."""
        request = setup.hardware
        if request and not self.has_hardware(request):
            return self._scheduler.inventory().mismatch(request)
        if lack := self._lacking_permission(setup):
            return lack
        in_service(self._scheduler.inventory().nodes_for(request) if request else self._scheduler.nodes)
        return None

    def _lacking_permission(self, setup: Setup) -> str | None:
        """Paths are looked for on the node, once there is one."""
        fetched = models_to_fetch(setup, self.config) if self._settings.shared_cache else {}
        others = {mount: address for mount, address in setup.assets.items() if mount not in fetched}
        return missing_permission(replace(setup, assets=others), self.config, is_local=False)

    def prepare(self, scenario: Scenario, setup: Setup, change: Change | None) -> Environment:
        environment = self.builder.build(scenario, setup, change)
        self._images.publish(environment.image)
        return environment

    def fetch_models(self, scenario: Scenario, setup: Setup, change: Change | None) -> dict[str, FetchedAsset]:
        addresses = models_to_fetch(apply_change(setup, change) if change else setup, self.config).values()
        lock = lock_path(scenario, setup)
        return fetch_assets(addresses, lock, may_write_lock=change is None, progress=self._progress)

    def run(self, job: Job, folder: Path, cancelled: threading.Event) -> Evidence:
        asked = time.monotonic()
        with self._scheduler.allotted(job, cancelled) as (allocation, given), engine_faults("running the container"):
            waited = round(time.monotonic() - asked, 3)
            self._check_assets(job, allocation)
            image = self._images.bring(job.environment.image, allocation)
            on_node = replace(job, environment=replace(job.environment, image=image))
            evidence = self._in_container(on_node, allocation, given, folder, cancelled)
            driver = given.machine.drivers.get(given.devices[0].vendor or "") if given.devices else None
            return replace(evidence, devices=given.devices, driver=driver, waited_seconds=waited, node=allocation.node)

    def _check_assets(self, job: Job, allocation: Allocation) -> None:
        paths = [*granted_assets(job.setup, self.config).values(), *(model.path for model in job.models.values())]
        if paths and (missing := allocation.link.ask("missing", paths)):
            raise Blocked(f"the node {allocation.node} has nothing at {missing[0]}; see `assets` in pool.yaml")

    def _in_container(
        self, job: Job, allocation: Allocation, given: Allotment, folder: Path, cancelled: threading.Event
    ) -> Evidence:
        premises, machine, devices = NodeHost(allocation), given.machine, given.devices
        access, may_lock = (
            premises.access(premises.host, machine, devices),
            allocation.node not in self._without_memlock,
        )
        # Under a name of its own, so that it never takes a Docker runner's container for one that was left behind.
        owner = f"slurm:{machine.root}"
        run = ContainerRun(
            allocation.engine, self.config, owner, self._progress, drivers=machine.drivers, may_lock_memory=may_lock
        )
        with watching_kernel(machine, devices, premises.host) as kernel_lines:
            evidence = replace(run.run(job, devices, access, folder, cancelled), kernel_lines=kernel_lines())
        warnings = driver_warnings(machine, job.setup.hardware, devices, release_of(job.environment.toolkit))
        if devices and not run.may_lock_memory:
            self._without_memlock.add(allocation.node)
            warnings.append(_NO_MEMLOCK)
        return replace(evidence, notes=(*access.warnings, *warnings, *evidence.notes))


def _drivers(machines: Sequence[Machine]) -> dict[str, str]:
    versions: dict[str, set[str]] = {}
    for vendor, version in (pair for machine in machines for pair in machine.drivers.items()):
        versions.setdefault(vendor, set()).add(version)
    return {vendor: ", ".join(sorted(found)) for vendor, found in versions.items()}
