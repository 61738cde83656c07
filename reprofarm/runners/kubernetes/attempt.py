"""One run in a pod that has started: the agent's bundle goes in, and Evidence comes out."""

import os
import time
from pathlib import Path

from msgspec.structs import replace

from reprofarm.hardware.devices import Device, Machine
from reprofarm.hardware.drivers import driver_warnings
from reprofarm.hardware.selection import mismatch
from reprofarm.progress import Progress
from reprofarm.runners.agent_client import LOG_NAME, AgentStreamParser
from reprofarm.runners.bundle import bundle
from reprofarm.runners.kubernetes.api import Object
from reprofarm.runners.kubernetes.given import Given
from reprofarm.runners.kubernetes.link import Link
from reprofarm.runners.kubernetes.offers import Offer
from reprofarm.runners.kubernetes.submission import Submission
from reprofarm.runners.kubernetes.troubles import NodeFault, OutOfMemory, node_of
from reprofarm.runners.kubernetes.volumes import cache_paths
from reprofarm.scenario.schema import Hardware
from reprofarm.vendors import vendor_named
from reprofarm.verdict.evidence import Evidence

_KILLED = 137
_NO_CACHE = "The runner has no `cache_claim`, so the caches were not kept."


class Attempt:
    def __init__(self, submission: Submission, pod: Object, folder: Path, progress: Progress) -> None:
        self._order, self._node, self._folder = submission.order, node_of(pod) or "", folder
        self._token, self._began = os.urandom(16).hex(), time.monotonic()
        self._link = Link(submission, pod, AgentStreamParser(self._token, folder, progress))
        self._labelled = next((n.machine for n in submission.cluster.survey().nodes if n.name == self._node), Machine())
        self._devices: tuple[Device, ...] = ()
        self._driver: str | None = None
        self._notes: list[str] | None = None  # once the agent has its job

    def evidence(self) -> Evidence:
        try:
            evidence = self._link.converse(self._bundle)
        except OutOfMemory:
            if self._notes is None:
                raise
            size, seconds = (self._folder / LOG_NAME).stat().st_size, round(time.monotonic() - self._began, 3)
            evidence = Evidence("exit", _KILLED, seconds, judged_bytes=size, oom_kills=1)
        notes = (*(self._notes or ()), *evidence.notes)
        return replace(evidence, node=self._node, devices=self._devices, driver=self._driver, notes=notes)

    def _bundle(self, given: Given) -> bytes:
        job, target = self._order.job, self._order.target
        notes = self._take_devices(given, target.offers[self._node]) if target else []
        caches = cache_paths(job, self._order.settings)
        notes += [_NO_CACHE] if job.setup.caches and not caches else []
        self._notes = notes + given.warnings(job.setup, self._devices)
        vendor = vendor_named(self._devices[0].vendor) if self._devices else None
        from_runner = {
            "nodes": given.nodes(self._devices),
            "device_count": len(self._devices),
            "tools": vendor.tools if vendor else (),
            "env_script": vendor and vendor.env_script,
            "await_route": False,
            "caches": caches,
        }
        return bundle(job, self._token, from_runner)

    def _take_devices(self, given: Given, offer: Offer) -> list[str]:
        """Returns the warnings about their driver."""
        job, seen = self._order.job, given.machine()
        self._devices = given.devices(offer, seen)
        self._require_as_asked(offer, seen)
        machine = replace(seen, drivers=self._labelled.drivers | seen.drivers)
        self._driver = machine.drivers.get(self._devices[0].vendor or "")
        toolkit = job.environment.toolkit
        release = (toolkit.name, toolkit.version) if toolkit else None
        return driver_warnings(machine, job.setup.hardware, self._devices, release)

    def _require_as_asked(self, offer: Offer, seen: Machine) -> None:
        request, node, promised = self._order.job.setup.hardware, self._node, offer.resource.model
        assert request is not None
        if len(self._devices) != request.count:
            asked = f"{request.count} of {offer.resource.name}"
            raise NodeFault(node, f"the device plugin on {node} mapped {len(self._devices)} device(s) for {asked}")
        for card in (card for card in seen.cards if card.devices[0].model and set(card.devices) & set(self._devices)):
            if mismatch(Machine(cards=(card,)), Hardware(model=request.model, arch=request.arch)):
                raise NodeFault(node, f"the node {node} is labelled {promised}, but gave the pod a {card.label}")
