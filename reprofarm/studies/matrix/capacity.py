"""The matrix's own record of which machines are free, and which keep failing.

Device leases and cluster schedulers make the final decision. This record only keeps their queues short.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from reprofarm.hardware.devices import Machine
from reprofarm.hardware.selection import candidates, choose
from reprofarm.scenario.schema import Hardware
from reprofarm.studies.matrix.plan import MachineId
from reprofarm.studies.run_counts import FAULTS_IN_A_ROW


class ResourceRequest(NamedTuple):
    """What one run needs of a machine."""

    hardware: Hardware | None
    alone: bool  # no other run may be on the machine


class Reservation(NamedTuple):
    """What one run gets of a machine."""

    machine: MachineId
    devices: frozenset[str]  # their render nodes
    alone: bool


class Capacity:
    """Tracks the slots and devices that the matrix's runs are using."""

    def __init__(
        self, machines: Mapping[MachineId, Machine], slots: Mapping[str, int | None], jobs: int | None
    ) -> None:
        """`slots` limits the runs of each runner, and `jobs` those of the whole pool. None is no stated limit."""
        self._machines = machines
        self._slots = slots
        self._jobs = jobs
        self._reserved: dict[MachineId, list[Reservation]] = {machine_id: [] for machine_id in machines}
        self._held: dict[MachineId, list[Reservation]] = {}  # for runs that do not fit yet; see `hold_for`
        self._running: Counter[str] = Counter()  # by runner

    def available(self, machine_id: MachineId, request: ResourceRequest) -> Reservation | None:
        """Returns what the run would get on that machine, or None if it does not fit there at the moment."""
        if not self._has_slot(machine_id):
            return None
        others = [*self._reserved[machine_id], *self._held.get(machine_id, ())]
        if any(request.alone or other.alone for other in others):
            return None
        if request.hardware is None:
            return Reservation(machine_id, frozenset(), request.alone)
        busy = {device for other in others for device in other.devices}
        devices = choose(self._machines[machine_id], request.hardware, busy)
        if not devices:
            return None
        return Reservation(machine_id, frozenset(device.render for device in devices), request.alone)

    def best_available(self, machine_ids: Sequence[MachineId], request: ResourceRequest) -> Reservation | None:
        """Returns what the run would get on the best of these machines on which it fits, or None."""
        for machine_id in self.by_preference(machine_ids, request):
            reservation = self.available(machine_id, request)
            if reservation:
                return reservation
        return None

    def _has_slot(self, machine_id: MachineId) -> bool:
        if self._jobs is not None and self._running.total() >= self._jobs:
            return False
        slots = self._slots[machine_id.runner]
        if slots:
            return self._running[machine_id.runner] < slots
        machine = self._machines[machine_id]
        default_slots = len(machine.devices)
        if not default_slots:
            default_slots = 2 * (machine.cores or len(os.sched_getaffinity(0)))
        return len(self._reserved[machine_id]) < default_slots

    def reserve(self, reservation: Reservation) -> None:
        """Records that a run has started."""
        self._reserved[reservation.machine].append(reservation)
        self._running[reservation.machine.runner] += 1

    def release(self, reservation: Reservation) -> None:
        """Records that a run has ended."""
        self._reserved[reservation.machine].remove(reservation)
        self._running[reservation.machine.runner] -= 1

    def hold_for(self, machine_ids: Sequence[MachineId], request: ResourceRequest) -> None:
        """Lets the least busy machine drain for a run that does not fit, so that smaller runs cannot starve it."""
        least_busy = min(machine_ids, key=lambda machine_id: len(self._reserved[machine_id]))
        devices: frozenset[str] = frozenset()
        if request.hardware:
            devices = frozenset(device.render for device in candidates(self._machines[least_busy], request.hardware))
        self._held.setdefault(least_busy, []).append(Reservation(least_busy, devices, request.alone))

    def clear_holds(self) -> None:
        """Undoes every `hold_for`."""
        self._held.clear()

    def by_preference(self, machine_ids: Sequence[MachineId], request: ResourceRequest) -> list[MachineId]:
        """Returns the machines with the best for this request first."""

        def cost(machine_id: MachineId) -> tuple[bool, int]:
            load = len(self._reserved[machine_id])
            if request.hardware is None:
                # It leaves the machines with cards for the runs that need them.
                return bool(self._machines[machine_id].cards), load
            # Filling one machine keeps another free for a run that needs all its cards.
            return False, -load

        return sorted(machine_ids, key=cost)


class MachineHealth:
    """Counts the faults of runners and nodes, and sets aside those that keep failing."""

    def __init__(self) -> None:
        self.set_aside: dict[MachineId, str] = {}  # with the reason
        self._failed_scenarios: dict[MachineId, list[str]] = defaultdict(list)  # since the last success

    def why_set_aside(self, machine_id: MachineId) -> str | None:
        """Returns why a machine, or its whole runner, is no longer used. Returns None if it is still used."""
        for candidate in (machine_id, MachineId(machine_id.runner)):
            if candidate in self.set_aside:
                return f"{candidate} was set aside: {self.set_aside[candidate]}"
        return None

    def record_success(self, machine_id: MachineId) -> None:
        """Forgets the faults of a machine and of its runner."""
        self._failed_scenarios.pop(machine_id, None)
        self._failed_scenarios.pop(MachineId(machine_id.runner), None)

    def record_fault(self, machine_id: MachineId, scenario: str, reason: str) -> bool:
        """Counts a fault, and says whether it is the one that sets the machine aside.

        Faults with only one scenario never do, since that scenario may be their cause.
        """
        scenarios = self._failed_scenarios[machine_id]
        scenarios.append(scenario)
        if len(scenarios) < FAULTS_IN_A_ROW or len(set(scenarios)) < 2 or machine_id in self.set_aside:
            return False
        self.set_aside[machine_id] = f"{len(scenarios)} faults in a row, the last: {reason}"
        return True
