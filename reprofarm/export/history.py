"""The stored runs that speak for a scenario as it is today."""

from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from reprofarm.environment.locks.lock import Lock
from reprofarm.errors import BadInput
from reprofarm.scenario.schema import Scenario, Setup
from reprofarm.store.present import CurrentWorkspace, copied_files_digest
from reprofarm.store.result import Result, installed_digest
from reprofarm.store.results import Results
from reprofarm.value import Value

MOST_RUNS_READ = 2000


class Runs(Value, frozen=True):
    """Runs of one setup with one stand-in, oldest first. Each gave a verdict on the software."""

    results: tuple[Result, ...] = ()

    def count(self, verdict: str) -> int:
        return sum(result.verdict == verdict for result in self.results)

    @property
    def telling(self) -> Result | None:
        """The latest sighting of the bug, else the latest other failure, else the latest run."""
        order = ("clean", "different", "reproduced")
        return max(reversed(self.results), key=lambda result: order.index(result.verdict), default=None)


class History:
    def __init__(self, results: Results, scenario: Scenario, present: CurrentWorkspace) -> None:
        self._store = results
        self._scenario = scenario
        self._present = present
        self._results = list(_answers(results, scenario.name))

    def of(self, setup: Setup, lock: Lock | None = None) -> Runs:
        """Those with the same settings and inputs. Runs on real devices are never mixed with stand-ins."""
        same = [
            result
            for result in self._results
            if _settings(result.as_run) == _settings(setup) and _has_packages(result, lock) and self._is_current(result)
        ]
        # A range, a URL or a tag may have moved between runs, so on each runner the latest run's packages count.
        latest = {result.runner: installed_digest(result) for result in same}
        same = [result for result in same if installed_digest(result) == latest[result.runner]]
        real = [result for result in same if result.stand_in == setup.stand_in]
        return Runs(tuple(real or [result for result in same if result.stand_in == same[-1].stand_in]))

    def _is_current(self, result: Result) -> bool:
        if result.inputs:
            return not self._present.changes_of_run(self._scenario, result.setup, result.inputs)
        copied = copied_files_digest(self._store.root / result.id / "scenario")
        return self._present.has_copied_files(self._scenario, copied, result.started)


def _answers(results: Results, scenario: str) -> Iterator[Result]:
    for run_id in [each for each in results.ids() if f"-{scenario}-" in each][-MOST_RUNS_READ:]:
        with suppress(BadInput):
            result = results.read(run_id)
            if result.scenario == scenario and result.verdict not in ("blocked", "error"):
                yield result


def _settings(setup: Setup) -> Setup:
    return replace(setup, fixes={})


def _has_packages(result: Result, lock: Lock | None) -> bool:
    """A run in an existing Python environment locked nothing, and may have had other packages than the pins."""
    if result.environment is None or (result.as_run.pins and not result.environment.lock.packages):
        return False
    installed = result.environment.packages
    return lock is None or all(installed.get(name) == package.version for name, package in lock.to_install.items())
