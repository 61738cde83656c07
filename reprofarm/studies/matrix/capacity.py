"""The matrix's own account of what is free. Leases and clusters have the last word; this keeps their queues short."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from reprofarm.hardware.devices import Machine
from reprofarm.hardware.selection import candidates, choose
from reprofarm.scenario.schema import Hardware
from reprofarm.studies.matrix.plan import Place


class Demand(NamedTuple):
    request: Hardware | None
    alone: bool  # no other run may be on the machine


class Claim(NamedTuple):
    place: Place
    devices: frozenset[str]
    alone: bool


class Room:
    def __init__(self, machines: Mapping[Place, Machine], slots: Mapping[str, int | None], jobs: int | None) -> None:
        self._machines, self._jobs = machines, jobs
        self._stated = slots
        self._claims: dict[Place, list[Claim]] = {place: [] for place in machines}
        self._kept: dict[Place, list[Claim]] = {}
        self._running: Counter[str] = Counter()

    @property
    def is_full(self) -> bool:
        return self._jobs is not None and self._running.total() >= self._jobs

    def offer(self, place: Place, demand: Demand) -> Claim | None:
        """What the run would get there now."""
        others = [*self._claims[place], *self._kept.get(place, ())]
        if self.is_full or not self._has_slot(place) or any(demand.alone or other.alone for other in others):
            return None
        if demand.request is None:
            return Claim(place, frozenset(), demand.alone)
        devices = choose(self._machines[place], demand.request, {d for other in others for d in other.devices})
        return Claim(place, frozenset(device.render for device in devices), demand.alone) if devices else None

    def _has_slot(self, place: Place) -> bool:
        if stated := self._stated[place.runner]:
            return self._running[place.runner] < stated
        machine = self._machines[place]
        return len(self._claims[place]) < (len(machine.devices) or 2 * (machine.cores or len(os.sched_getaffinity(0))))

    def take(self, claim: Claim) -> None:
        self._claims[claim.place].append(claim)
        self._running[claim.place.runner] += 1

    def give_back(self, claim: Claim) -> None:
        self._claims[claim.place].remove(claim)
        self._running[claim.place.runner] -= 1

    def keep_for(self, places: Sequence[Place], demand: Demand) -> None:
        """Lets one machine drain for a run that does not fit, so that smaller ones cannot starve it."""
        place = min(places, key=lambda each: len(self._claims[each]))
        wanted = candidates(self._machines[place], demand.request) if demand.request else ()
        self._kept.setdefault(place, []).append(Claim(place, frozenset(d.render for d in wanted), demand.alone))

    def forget_kept(self) -> None:
        self._kept.clear()

    def in_order_of_choice(self, places: Sequence[Place], demand: Demand) -> list[Place]:
        """A run without hardware leaves the machines with cards for those that need them."""

        def cost(place: Place) -> tuple[bool, int]:
            if demand.request is None:
                return bool(self._machines[place].cards), len(self._claims[place])
            return False, -len(self._claims[place])  # filling one machine keeps another whole

        return sorted(places, key=cost)
