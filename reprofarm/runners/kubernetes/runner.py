"""The Kubernetes runner. The pool's builder makes the image, the cluster schedules, and its device plugin maps."""

import os
import threading
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from reprofarm.containers.client import LABEL
from reprofarm.environment.assets.mounts import FetchedAsset
from reprofarm.environment.builder import Builder, Environment
from reprofarm.environment.catalogue import find_base
from reprofarm.errors import Blocked, FarmFault
from reprofarm.hardware.devices import Machine
from reprofarm.hardware.drivers import driver_warnings
from reprofarm.hardware.selection import candidates
from reprofarm.progress import Progress
from reprofarm.runners.base import Job, Runner, RunnerStatus
from reprofarm.runners.kubernetes.api import NO_CLIENT, has_client
from reprofarm.runners.kubernetes.attempt import Attempt
from reprofarm.runners.kubernetes.cluster import POLICY, Cluster
from reprofarm.runners.kubernetes.manifest import Order
from reprofarm.runners.kubernetes.nodes import Node, Target, choose_target, lack_of_hardware
from reprofarm.runners.kubernetes.submission import Submission
from reprofarm.runners.kubernetes.troubles import OutOfMemory
from reprofarm.runners.kubernetes.volumes import with_claims
from reprofarm.runners.permissions import missing_permission
from reprofarm.runners.shipping import building_engine, push_by_digest
from reprofarm.scenario.engines.kubernetes import Settings
from reprofarm.scenario.pool import Pool, RunnerConfig
from reprofarm.scenario.schema import Change, Hardware, Scenario, Setup
from reprofarm.verdict.evidence import Evidence

_NO_REGISTRY = "gets its images through a registry (name one with `registry` in pool.yaml)"


class KubernetesRunner(Runner):
    def __init__(self, config: RunnerConfig, pool: Pool, workspace_images: Path, progress: Progress) -> None:
        super().__init__(config, pool, workspace_images, progress)
        self._registry, self._progress = pool.registry, progress
        self._settings = config.settings if isinstance(config.settings, Settings) else Settings()
        self._cluster, self._has_client = Cluster(config.namespace, self._settings), has_client()
        self.engine = self.build_engine = building_engine(pool)
        self.builder = Builder(self.engine, pool, workspace_images, progress, config.grants)
        self._find_base = partial(find_base, workspace_images=workspace_images)
        self._lacks: dict[Hardware, str | None] = {}

    def status(self) -> RunnerStatus:
        status = RunnerStatus(self.config.name, "kubernetes", "ready", stand_in=self.config.stand_in_root is not None)
        if not self._has_client:
            return replace(status, state="unsupported", notes=(f"It {NO_CLIENT}",))
        try:
            machines, nodes = tuple(self.machines()), self._cluster.survey().nodes
        except FarmFault as fault:
            return replace(status, state="unreachable", notes=(str(fault),))
        notes = [f"The node {node.name} {node.hindrance}." for node in nodes if node.hindrance]
        notes += [f"It {lack}." for lack in (None if self._registry else _NO_REGISTRY, self._lacking_policy()) if lack]
        devices = tuple(device for machine in machines for device in machine.devices)
        drivers = {vendor: version for machine in machines for vendor, version in machine.drivers.items()}
        return replace(status, devices=devices, drivers=drivers, notes=tuple(notes), nodes=machines)

    def machines(self) -> Sequence[Machine]:
        return [node.machine for node in self._cluster.survey().nodes if not node.hindrance]

    def has_hardware(self, request: Hardware) -> bool:
        return self._has_client and self._lack(request) is None

    def has_driver_for(self, setup: Setup) -> bool:
        if setup.hardware is None:
            return True
        return self._has_client and bool(self._with_the_driver(self._cluster.survey().nodes, setup, setup.hardware))

    def _with_the_driver(self, nodes: Sequence[Node], setup: Setup, request: Hardware) -> list[Node]:
        toolkit = self._find_base(setup.image).toolkit
        release = (toolkit.name, toolkit.version) if toolkit else None
        able = [node for node in nodes if node.lack(request) is None]
        return [n for n in able if not driver_warnings(n.machine, request, candidates(n.machine, request), release)]

    def why_unsupported(self, setup: Setup) -> str | None:
        if not self._has_client:
            return NO_CLIENT
        return (
            (None if self._registry else _NO_REGISTRY)
            or (setup.hardware and self._lack(setup.hardware))
            or missing_permission(setup, with_claims(self.config, self._settings), is_local=False)
            or self._lacking_policy()
        )

    def _lack(self, request: Hardware) -> str | None:
        if request not in self._lacks:
            self._lacks[request] = lack_of_hardware(self._cluster.survey().nodes, request)
        return self._lacks[request]

    def _lacking_policy(self) -> str | None:
        if self._cluster.survey().has_policy:
            return None
        mend = "its owner can apply the farm's manifests"
        return f"has no NetworkPolicy {POLICY} in the namespace {self._cluster.namespace} to cut runs off ({mend})"

    def prepare(self, scenario: Scenario, setup: Setup, change: Change | None) -> Environment:
        environment = self.builder.build(scenario, setup, change)
        self._shipped(environment)
        return environment

    def _shipped(self, environment: Environment) -> str:
        if self._registry is None:
            raise Blocked(f"{self.config.name} {_NO_REGISTRY}")
        return push_by_digest(self.engine, environment.image, self._registry, self._progress)

    def fetch_models(self, scenario: Scenario, setup: Setup, change: Change | None) -> dict[str, FetchedAsset]:
        """None: a pod gets models only from the claims and paths that the pool grants."""
        return {}

    def run(self, job: Job, folder: Path, cancelled: threading.Event) -> Evidence:
        name, image = f"{LABEL}-{os.urandom(6).hex()}", self._shipped(job.environment)
        order = Order(name, job, image, self._target(job), self.config, self._settings)
        submission, asked = Submission(self._cluster, order, cancelled, self._progress), time.monotonic()
        try:
            with submission.running() as pod:
                waited = round(time.monotonic() - asked, 3)
                return replace(Attempt(submission, pod, folder, self._progress).evidence(), waited_seconds=waited)
        except OutOfMemory:
            raise FarmFault("the pod ran out of memory before the scenario began; raise `memory`") from None

    def _target(self, job: Job) -> Target | None:
        """Nodes with the right driver, where there are any."""
        if (request := job.setup.hardware) is None:
            return None
        nodes = [node for node in self._cluster.survey().nodes if not job.nodes or node.name in job.nodes]
        if target := choose_target(self._with_the_driver(nodes, job.setup, request) or nodes, job.setup, request):
            return target
        raise Blocked(f"{self.config.name} {lack_of_hardware(nodes, request)}")
