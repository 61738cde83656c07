"""One job in one container, on devices that are already leased."""

import os
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from msgspec.structs import replace

from reprofarm.agent import isolated_interface
from reprofarm.containers.client import LABEL, DockerEngine
from reprofarm.containers.container import STDOUT, Container, running_container
from reprofarm.errors import FarmFault
from reprofarm.files import digest
from reprofarm.hardware.access import Access
from reprofarm.hardware.devices import Device
from reprofarm.isolation import HOSTNAME
from reprofarm.progress import Progress
from reprofarm.runners.agent_client import AgentStreamParser
from reprofarm.runners.base import Job
from reprofarm.runners.bundle import agent_command, bundle
from reprofarm.runners.caches import Caches, open_caches
from reprofarm.runners.docker.settings import host_config
from reprofarm.scenario.pool import RunnerConfig
from reprofarm.vendors import vendor_named
from reprofarm.verdict.evidence import Evidence

SILENCE_SECONDS = 120  # the agent speaks every five


class ContainerRun:
    def __init__(
        self,
        engine: DockerEngine,
        config: RunnerConfig,
        root: str,
        progress: Progress,
        *,
        drivers: Mapping[str, str],
        may_lock_memory: bool,
    ) -> None:
        self._engine, self._config, self._root, self._progress = engine, config, root, progress
        self._drivers = drivers
        self.may_lock_memory = may_lock_memory  # False once the engine has refused

    def run(
        self, job: Job, devices: Sequence[Device], access: Access, folder: Path, cancelled: threading.Event
    ) -> Evidence:
        token, caches = os.urandom(16).hex(), open_caches(self._engine, job, devices, self._drivers)
        vendor = vendor_named(devices[0].vendor) if devices else None
        from_runner = {
            "nodes": list(access.nodes),
            "device_count": len(devices),
            "tools": vendor.tools if vendor else (),
            "env_script": access.env_script,
            "await_route": job.setup.network_mode == "isolated",
            "caches": caches.paths,
        }
        with ExitStack() as cleanup:
            container = self._start(job, devices, access, caches, cleanup)
            container.send(bundle(job, token, from_runner))
            if from_runner["await_route"]:
                self._add_isolated_interface(job, container)
            evidence = _collect(container, AgentStreamParser(token, folder, self._progress), cancelled)
        # A new volume starts with what the image has at its path, which is no earlier run's work.
        return replace(evidence, caches_filled=evidence.caches_filled and caches.existed)

    def _start(
        self, job: Job, devices: Sequence[Device], access: Access, caches: Caches, cleanup: ExitStack
    ) -> Container:
        from docker.errors import APIError

        labels = {f"{LABEL}.device.{digest(self._root, device.render)}": "" for device in devices}
        self._remove_earlier_holders(labels)

        def start(memlock: bool) -> Container:
            container = running_container(
                self._engine,
                job.environment.image,
                agent_command(job.environment.python),
                role="run",
                host_config=host_config(job, self._config, access, caches, memlock=memlock),
                labels={f"{LABEL}.scenario": job.scenario, **labels},
                hostname=HOSTNAME,
                healthcheck={"test": ["NONE"]},
            )
            return cleanup.enter_context(container)

        if not (devices and self.may_lock_memory):
            return start(memlock=False)
        try:
            return start(memlock=True)
        except APIError:
            # An engine without CAP_SYS_RESOURCE, such as a rootless one, cannot raise a limit, and may not say so.
            container = start(memlock=False)
            self.may_lock_memory = False
            return container

    def _remove_earlier_holders(self, labels: dict[str, str]) -> None:
        """The lease is ours, so a container that still has one of these devices belongs to a farm that died."""
        if labels:
            for container in self._engine.api.containers(filters={"label": f"{LABEL}=run"}):
                if labels.keys() & container["Labels"].keys():
                    self._engine.remove_container(container["Id"])

    def _add_isolated_interface(self, job: Job, run: Container) -> None:
        command = [job.environment.python, "-I", "-S", "-c", Path(isolated_interface.__file__).read_text()]
        config = {"network_mode": f"container:{run.id}", "cap_drop": ["ALL"], "cap_add": ["NET_ADMIN"]}
        image = job.environment.image
        with running_container(self._engine, image, command, role="network", host_config=config, user="0") as helper:
            if said := b"".join(data for _, data in helper.output(SILENCE_SECONDS)):
                raise FarmFault(f"the isolated network could not be made: {said.decode(errors='replace')[-300:]}")


def _collect(container: Container, recording: AgentStreamParser, cancelled: threading.Event) -> Evidence:
    complaint = b""
    try:
        for stream, data in container.output(SILENCE_SECONDS):
            if stream == STDOUT:
                recording.feed(data)
            else:
                complaint = (complaint + data)[-1000:]
            if recording.evidence:
                return recording.evidence
            if cancelled.is_set():
                raise FarmFault("the run was cancelled")
    except TimeoutError:
        raise FarmFault(f"the agent in the container was silent for {SILENCE_SECONDS} s") from None
    cause = complaint.decode(errors="replace").strip() or "it was killed, or the engine stopped"
    raise FarmFault(f"the container ended before its evidence was complete: {cause}")
