"""A cell that has not ended yet, with what its attempts so far have taught."""

import time

from reprofarm.files import digest
from reprofarm.studies.matrix.capacity import Demand
from reprofarm.studies.matrix.executor import Setback
from reprofarm.studies.matrix.health import Health
from reprofarm.studies.matrix.plan import Place, Planned
from reprofarm.studies.tally import FAULTS_IN_A_ROW
from reprofarm.studies.trial import Trial

_PAUSE_SECONDS = 2  # before the same machine is tried again, times the faults so far


class Waiting:
    def __init__(self, planned: Planned, has_run_before: bool) -> None:
        self.planned, setup, request = planned, planned.as_run, planned.target.request
        # A neighbour's load must not pass for a bug of speed.
        self.demand = Demand(request, request.exclusive if request else setup.expect.bug.metric is not None)
        own = (planned.scenario.name, setup.name) if setup.pins or setup.build else None
        self.recipe = digest(setup.image, setup.apt, own, setup.pins, setup.as_of, setup.patches, setup.assets)
        self.is_quick_to_build = has_run_before or not (own or setup.apt)
        self.is_under_way = False
        self.built: Trial | None = None  # kept only if it took a build, which its result then reports
        self.setback: Setback | None = None
        self.not_before = 0.0
        self._refusing: set[str] = set()
        self._faulted: list[Place] = []

    def places(self, health: Health) -> tuple[Place, ...]:
        """Where it may still run: elsewhere than its faults, if possible."""
        places = self.planned.target.places
        if not (self.setback or health.set_aside):
            return places
        usable = tuple(place for place in places if place.runner not in self._refusing and not health.why_not(place))
        return tuple(place for place in usable if not self._has_faulted_on(place)) or usable

    def may_try_again(self, setback: Setback, health: Health) -> bool:
        self.setback, self.built = setback, None
        if setback.cell.verdict == "blocked":
            self._refusing.add(setback.place.runner)
        else:
            self._faulted.append(setback.place)
        places = self.places(health)
        if all(map(self._has_faulted_on, places)):
            self.not_before = time.monotonic() + _PAUSE_SECONDS * len(self._faulted)
            return bool(places) and not setback.is_final and len(self._faulted) < FAULTS_IN_A_ROW
        return not setback.is_final and len(self._faulted) < 2 * FAULTS_IN_A_ROW

    def _has_faulted_on(self, place: Place) -> bool:
        return place in self._faulted or Place(place.runner) in self._faulted
