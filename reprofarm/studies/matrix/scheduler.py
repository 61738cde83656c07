"""Starts builds and runs as there is room for them. One thread decides; the others only report back."""

import queue
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from reprofarm.store.matrices import Cell
from reprofarm.studies.farm import Farm
from reprofarm.studies.matrix.capacity import Claim, Demand, Room
from reprofarm.studies.matrix.executor import Setback, Work
from reprofarm.studies.matrix.health import Health
from reprofarm.studies.matrix.pending import Waiting
from reprofarm.studies.matrix.plan import Place, Planned
from reprofarm.studies.parallel import WIND_DOWN_SECONDS
from reprofarm.studies.trial import Trial

# Images that probably exist have a lane of their own, so that long builds do not keep their cells waiting.
_BUILDS_PER_LANE = 2
_TICK_SECONDS = 0.5
OUT_OF_TIME = "The time budget ran out before its turn."


class Watcher:
    """Told of a matrix as it goes. The live table overrides it."""

    def planned(self, count: int) -> None: ...

    def started(self, key: str, activity: str) -> None: ...

    def paused(self, key: str) -> None: ...

    def ended(self, cell: Cell) -> None: ...


class Scheduler:
    def __init__(self, farm: Farm, work: Work, room: Room, watcher: Watcher, is_late: Callable[[], bool]) -> None:
        self._farm, self._work, self._room, self._watcher, self._is_late = farm, work, room, watcher, is_late
        self.health = Health()
        self._waiting: dict[str, Waiting] = {}
        self._built: set[tuple[str, str]] = set()  # recipe and runner
        self._building: set[tuple[str, str]] = set()
        self._lanes: Counter[bool] = Counter()
        self._threads = 0
        self._reports: queue.SimpleQueue[Callable[[], Cell | None] | BaseException] = queue.SimpleQueue()

    def run(self, cells: Iterable[Planned]) -> Iterator[Cell]:
        """Each cell as it ends. Earlier ones have the first claim on the pool."""
        self._waiting = {planned.key: Waiting(planned, planned.key in self._work.earlier) for planned in cells}
        try:
            while self._waiting:
                for cell in self._given_up():
                    del self._waiting[cell.key]
                    yield cell
                self._dispatch()
                if self._waiting and (ended := self._next_report()):
                    del self._waiting[ended.key]
                    yield ended
        finally:
            self._wind_down()

    def _given_up(self) -> list[Cell]:
        is_late = self._is_late()
        if not (is_late or self.health.set_aside):
            return []
        idle = (each for each in self._waiting.values() if not each.is_under_way)
        return [self._last_word(each) for each in idle if is_late or not each.places(self.health)]

    def _last_word(self, waiting: Waiting) -> Cell:
        planned = waiting.planned
        if waiting.setback:
            return waiting.setback.cell
        if waiting.places(self.health):
            return replace(planned.ended("blocked", "skipped", OUT_OF_TIME), out_of_time=True)
        return planned.ended("error", "error", str(self.health.why_not(planned.target.places[0])))

    def _dispatch(self) -> None:
        self._room.forget_kept()
        now, no_room = time.monotonic(), set[tuple[Demand, tuple[Place, ...]]]()
        for waiting in self._waiting.values():
            if waiting.is_under_way or waiting.not_before > now:
                continue
            places = waiting.places(self.health)
            ready = tuple(place for place in places if (waiting.recipe, place.runner) in self._built)
            if ready and (waiting.demand, ready) not in no_room:
                if self._start_run(waiting, ready):
                    continue
                no_room.add((waiting.demand, ready))
                self._room.keep_for(ready, waiting.demand)
            if len(ready) < len(places) and self._lanes[waiting.is_quick_to_build] < _BUILDS_PER_LANE:
                self._start_build(waiting, [place for place in places if place not in ready], is_first=not ready)

    def _start_run(self, waiting: Waiting, places: tuple[Place, ...]) -> bool:
        offers = (self._room.offer(p, waiting.demand) for p in self._room.in_order_of_choice(places, waiting.demand))
        if (claim := next(filter(None, offers), None)) is None:
            return False
        self._room.take(claim)
        runner = claim.place.runner
        nodes = tuple(place.node for place in places if place.runner == runner and place.node)
        built = waiting.built if waiting.built and waiting.built.runner.config.name == runner else None
        run = partial(self._work.run, waiting.planned, runner, nodes, built)
        self._in_thread(waiting, f"running on {runner}", lambda: partial(self._after_run, waiting, claim, run()))
        return True

    def _start_build(self, waiting: Waiting, places: list[Place], *, is_first: bool) -> None:
        """An image is made for a second runner only while that one stands idle."""
        if any((waiting.recipe, place.runner) in self._building for place in places):
            return
        ordered = self._room.in_order_of_choice(places, waiting.demand)
        idle = next((place for place in ordered if self._room.offer(place, waiting.demand)), None)
        if idle or is_first:
            runner = (idle or ordered[0]).runner
            self._building.add((waiting.recipe, runner))
            self._lanes[waiting.is_quick_to_build] += 1
            build = partial(self._work.build, waiting.planned, runner)
            self._in_thread(
                waiting, f"building for {runner}", lambda: partial(self._after_build, waiting, runner, build())
            )

    def _in_thread(self, waiting: Waiting, activity: str, task: Callable[[], Callable[[], Cell | None]]) -> None:
        """`task` returns what the deciding thread is to do next."""

        def report() -> None:
            try:
                self._reports.put(task())
            except Exception as error:  # noqa: BLE001 - raised again in the deciding thread
                self._reports.put(error)

        waiting.is_under_way, self._threads = True, self._threads + 1
        self._watcher.started(waiting.planned.key, activity)
        threading.Thread(target=report, daemon=True).start()

    def _next_report(self) -> Cell | None:
        try:
            report = self._reports.get(timeout=_TICK_SECONDS)
        except queue.Empty:
            return None
        self._threads -= 1
        if isinstance(report, BaseException):
            raise report
        return report()

    def _after_build(self, waiting: Waiting, runner: str, built: Trial | Setback) -> Cell | None:
        self._building.remove((waiting.recipe, runner))
        self._lanes[waiting.is_quick_to_build] -= 1
        if isinstance(built, Setback):
            return self._after_setback(waiting, built)
        self._built.add((waiting.recipe, runner))
        waiting.built, waiting.is_under_way = built if built.environment.built else None, False
        self._watcher.paused(waiting.planned.key)
        return None

    def _after_run(self, waiting: Waiting, claim: Claim, ending: Cell | Setback) -> Cell | None:
        self._room.give_back(claim)
        if isinstance(ending, Setback):
            return self._after_setback(waiting, ending)
        self.health.note_success(Place(claim.place.runner, ending.summary.node if ending.summary else None))
        return ending

    def _after_setback(self, waiting: Waiting, setback: Setback) -> Cell | None:
        cell, note = setback.cell, self._farm.progress.note
        if setback.is_the_runners and self.health.note_fault(setback.place, cell.scenario, cell.reason):
            note(f"Setting {setback.place} aside: {self.health.set_aside[setback.place]}")
        if not waiting.may_try_again(setback, self.health):
            return cell
        note(f"{cell.key} will be tried again. On {setback.place}: {cell.reason}")
        waiting.is_under_way = False
        self._watcher.paused(cell.key)
        return None

    def _wind_down(self) -> None:
        if self._threads:
            self._farm.cancelled.set()
        deadline = time.monotonic() + WIND_DOWN_SECONDS
        with suppress(queue.Empty):
            while self._threads:
                self._reports.get(timeout=max(0, deadline - time.monotonic()))
                self._threads -= 1
