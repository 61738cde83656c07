"""The pool as one matrix finds it: who answers, what each has, and what the cells said before."""

import resource
import time
from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from msgspec.structs import replace

from reprofarm.errors import FarmFault
from reprofarm.hardware.devices import Machine
from reprofarm.runners.base import Runner
from reprofarm.store.matrices import Cell, Matrices
from reprofarm.studies.farm import Farm
from reprofarm.studies.matrix.capacity import Room
from reprofarm.studies.matrix.executor import Work
from reprofarm.studies.matrix.plan import Place, Planned, Planner
from reprofarm.studies.matrix.scheduler import Scheduler, Watcher
from reprofarm.verdict.sequential import DEFAULT_BUDGET

_OPEN_FILES = 65536


class MatrixPool:
    def __init__(
        self,
        farm: Farm,
        *,
        runner: str | None = None,
        jobs: int | None = None,
        budget: int = DEFAULT_BUDGET,
        seconds: float | None = None,
        watcher: Watcher | None = None,
    ) -> None:
        self._farm, self._deadline = farm, None if seconds is None else time.monotonic() + seconds
        _allow_many_open_files()
        self.matrices = Matrices(farm.results.root)
        self.earlier = self.matrices.verdicts()
        runners, machines, self._silent = _survey(farm.runners(runner))
        for name, why in self._silent.items():
            farm.progress.note(f"Setting {name} aside: {why}")
        self.planner = Planner(list(runners.values()), machines, self._silent, self.earlier.values())
        work = Work(farm, runners, self.earlier, budget, self._must_stop)
        room = Room(machines, {name: each.config.slots for name, each in runners.items()}, jobs)
        self.work = work
        self._scheduler = Scheduler(farm, work, room, watcher or Watcher(), self._must_stop)

    @property
    def set_aside(self) -> dict[str, str]:
        return self._silent | {str(place): why for place, why in self._scheduler.health.set_aside.items()}

    def run(self, planned: Iterable[Planned]) -> Generator[Cell, None, None]:
        """Each cell as it ends, those that cannot run first."""
        runnable = []
        for each in planned:
            if each.why_unsupported is None:
                runnable.append(each)
            elif each.is_cut_off:
                yield self._with_previous(each.ended("error", "error", each.why_unsupported))
            else:
                yield self._with_previous(each.ended("blocked", "skipped", each.why_unsupported))
        for cell in self._scheduler.run(runnable):
            yield cell if cell.has_verdict else self._with_previous(cell)

    def _with_previous(self, cell: Cell) -> Cell:
        earlier = self.earlier.get(cell.key)
        return replace(cell, previous=earlier.settled_verdict) if earlier else cell

    def _must_stop(self) -> bool:
        return self._farm.cancelled.is_set() or (self._deadline is not None and time.monotonic() >= self._deadline)


def _allow_many_open_files() -> None:
    """Each image is held by an open file until the matrix ends, and the usual limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        if 0 <= soft < _OPEN_FILES:
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, _OPEN_FILES) if hard > 0 else _OPEN_FILES, hard))


def _survey(runners: list[Runner]) -> tuple[dict[str, Runner], dict[Place, Machine], dict[str, str]]:
    """Asks all at once, so that the silent ones cost one time-out between them."""
    with ThreadPoolExecutor(len(runners)) as threads:
        answers = dict(zip(runners, threads.map(_machines_of, runners), strict=True))
    ready = {runner: machines for runner, machines in answers.items() if not isinstance(machines, str)}
    return (
        {runner.config.name: runner for runner in ready},
        {Place(runner.config.name, each.name): each for runner, machines in ready.items() for each in machines},
        {runner.config.name: why for runner, why in answers.items() if isinstance(why, str)},
    )


def _machines_of(runner: Runner) -> list[Machine] | str:
    """Or why it has none."""
    try:
        status = runner.status()
        return list(runner.machines()) if status.state == "ready" else next(iter(status.notes), status.state)
    except FarmFault as fault:
        return str(fault)
