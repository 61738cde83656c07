"""Gets a job its node and its devices from Slurm."""

import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cached_property, partial

from reprofarm.errors import Blocked, FarmError, FarmFault
from reprofarm.hardware.card_checks import BUSY_BYTES
from reprofarm.progress import Progress
from reprofarm.runners.base import Job
from reprofarm.runners.slurm import outcomes
from reprofarm.runners.slurm.allocation import Allocation, submitted
from reprofarm.runners.slurm.allotment import Allotment, allotment_of
from reprofarm.runners.slurm.cluster import Node, Partition, find_partition, read_nodes
from reprofarm.runners.slurm.host import NodeHost
from reprofarm.runners.slurm.inventory import Inventory
from reprofarm.runners.slurm.node_cache import Sightings
from reprofarm.runners.slurm.offers import Offer, Sighting
from reprofarm.runners.slurm.outcomes import JobState, NodeFault, NodeUnfit
from reprofarm.runners.slurm.request import Request, request_for
from reprofarm.scenario.engines.slurm import Settings
from reprofarm.scenario.pool import RunnerConfig
from reprofarm.scenario.schema import Hardware

_LOOK_SECONDS = 2  # that a look at a node may wait in the queue
_DETOUR_SECONDS = 3  # that a run whose card is taken may wait for another, while it holds the first
_RETRY_SECONDS = 30  # until it then asks again


class Scheduler:
    def __init__(self, config: RunnerConfig, settings: Settings, progress: Progress) -> None:
        self._config, self._settings, self._progress = config, settings, progress
        self._root = config.stand_in_root or "/"
        self._sightings, self._finding = Sightings(self._root), threading.Lock()
        self._inventory: Inventory | None = None
        self._unfit: set[str] = set()

    @cached_property
    def partition(self) -> Partition:
        if self._config.host and not self._config.host.startswith("unix://"):
            raise FarmFault("its `host` can only be the nodes' Docker socket, unix:///PATH: run the farm where srun is")
        return find_partition(self._config.partition)

    @cached_property
    def nodes(self) -> list[Node]:
        """As they were when first asked for."""
        features = self._settings.features
        if nodes := [node for node in read_nodes(self.partition.nodes) if set(features) <= set(node.features)]:
            return nodes
        wanted = f" with the features {', '.join(features)}" if features else ""
        raise FarmFault(f"Slurm's partition {self.partition.name} has no node{wanted}")

    def inventory(self) -> Inventory:
        with self._finding:
            self._inventory = self._inventory or Inventory(self.nodes, self._sightings, self._look)
            return self._inventory

    def _look(self, node: Node) -> Sighting | None:
        with suppress(FarmError), self._submitted("look", Request((node.name,), 1), threading.Event()) as allocation:
            if allocation.await_start(_LOOK_SECONDS, outcomes.refuse_if_hopeless):
                return NodeHost(allocation).sighting(node, self._root)
        return None

    def _submitted(self, title: str, request: Request, stop: threading.Event) -> AbstractContextManager[Allocation]:
        features = [f"--constraint={'&'.join(self._settings.features)}"] if self._settings.features else []
        options = [*self._settings.options, *features, *request.options(self.partition)]
        engine_socket = (self._config.host or "/var/run/docker.sock").removeprefix("unix://")
        return submitted(title, options, self._settings.python, engine_socket, stop)

    @contextmanager
    def allotted(self, job: Job, cancelled: threading.Event) -> Iterator[tuple[Allocation, Allotment]]:
        """Raises Blocked if Slurm could never run the job, and FarmFault if it does not in time."""
        deadline = time.monotonic() + self._settings.queue_timeout
        try:
            with ExitStack() as holding:
                while not (granted := self._first_usable(job, deadline, cancelled, holding)):
                    if cancelled.wait(max(0, min(_RETRY_SECONDS, deadline - time.monotonic()))):
                        raise FarmFault("the run was cancelled while it waited for a card")
                with granted[0].explaining():
                    yield granted
        except NodeUnfit as fault:
            self._unfit.add(fault.node)
            raise

    def _first_usable(
        self, job: Job, deadline: float, cancelled: threading.Event, holding: ExitStack
    ) -> tuple[Allocation, Allotment] | None:
        """A job whose card is taken is held while the next is asked for, or Slurm would give that card again."""
        problem = None
        with ExitStack() as passed_over:
            while True:
                attempt = passed_over.enter_context(ExitStack())
                request = self._request(job)
                allocation = attempt.enter_context(self._submitted(job.scenario, request, cancelled))
                if not problem:
                    self._await_turn(allocation, request, deadline)
                elif not allocation.await_start(_DETOUR_SECONDS, outcomes.refuse_if_hopeless):
                    break
                allotment = self._allotment(allocation, job.setup.hardware)
                if not allotment.taken:
                    holding.push(attempt.pop_all())
                    return allocation, allotment
                problem = NodeFault(f"on {allocation.node}, {allotment.taken}", allocation.node)
                self._progress.note(f"Waiting for another card: {problem}.")
        if time.monotonic() >= deadline:
            raise problem
        return None

    def _request(self, job: Job) -> Request:
        hardware = job.setup.hardware
        offers: Sequence[Offer] = self.inventory().fitting(hardware) if hardware else ()
        able = self.inventory().nodes_for(hardware) if hardware else self.nodes
        names = tuple(node.name for node in able if not job.nodes or node.name in job.nodes)
        if not names:
            raise Blocked(f"no node of {self._config.name} can run it{' among those allowed' * bool(job.nodes)}")
        return request_for(job, in_service(read_nodes(names)), offers, self._unfit)

    def _await_turn(self, allocation: Allocation, request: Request, deadline: float) -> None:
        told: list[JobState] = []
        if not allocation.await_start(deadline - time.monotonic(), partial(self._on_waiting, request, told)):
            why = f" ({told[-1].reason})" if told else ""
            limit = f"{self._settings.queue_timeout:g} s"
            raise FarmFault(
                f"its job was withdrawn after {limit} in Slurm's queue{why}; `queue_timeout` sets that limit"
            )

    def _on_waiting(self, request: Request, told: list[JobState], state: JobState) -> None:
        outcomes.refuse_if_hopeless(state)
        in_service(read_nodes(request.nodes))
        if state not in told[-1:]:
            told.append(state)
            self._progress.note(f"Waiting in Slurm's queue as job {state.id} ({state.reason}).")

    def _allotment(self, allocation: Allocation, hardware: Hardware | None) -> Allotment:
        if hardware is None:
            return Allotment()
        with allocation.explaining():
            node = next(node for node in self.nodes if node.name == allocation.node)
            sighting = NodeHost(allocation).sighting(node, self._root)
            self._sightings.keep(node, sighting)
            return allotment_of(allocation, node, sighting, hardware, self._settings.busy_memory or BUSY_BYTES)


def in_service(nodes: Collection[Node]) -> list[Node]:
    """Raises FarmFault if none is."""
    if working := [node for node in nodes if not node.outage]:
        return working
    raise outcomes.out_of_service(nodes)
