"""Where a search takes place: one setup on one runner, so that its points differ in nothing else."""

from reprofarm.environment.builder import Environment
from reprofarm.errors import Blocked
from reprofarm.runners.base import Runner
from reprofarm.scenario.choice import setups_named
from reprofarm.scenario.schema import Scenario, Setup
from reprofarm.store.summary import PassedOver
from reprofarm.studies.farm import Farm
from reprofarm.studies.placement import NoRunner, place, supporting_runners
from reprofarm.studies.trial import Trial
from reprofarm.value import Value


class SearchContext(Value, frozen=True):
    farm: Farm
    scenario: Scenario
    setup: Setup
    passed_over: tuple[PassedOver, ...]
    runner: Runner | None = None
    unchanged: Trial | None = None
    why_unsupported: str = ""  # why there is no runner

    def require_runner(self) -> Runner:
        if self.runner is None:
            raise Blocked(self.why_unsupported)
        return self.runner

    @property
    def environment(self) -> Environment:
        """That of the unchanged setup."""
        if self.unchanged is None:
            raise Blocked(self.why_unsupported)
        return self.unchanged.environment


def find_site(
    farm: Farm, scenario: Scenario, setup: str | None, runner: str | None, *, build: bool = True
) -> SearchContext:
    """The setup and the runner that `repro` would take. Without `build`, its image does not count."""
    setups = setups_named(scenario, setup)
    if not build:
        return _unbuilt_site(farm, scenario, setups, runner)
    placed, passed_over = place(farm, scenario, [(each, None) for each in setups], runner)
    if isinstance(placed, Trial):
        return SearchContext(farm, scenario, placed.setup, passed_over, placed.runner, placed)
    return SearchContext(farm, scenario, placed.as_run, passed_over, why_unsupported=placed.reason)


def _unbuilt_site(farm: Farm, scenario: Scenario, setups: tuple[Setup, ...], runner: str | None) -> SearchContext:
    passed: list[PassedOver] = []
    for setup in setups:
        try:
            return SearchContext(
                farm, scenario, setup, tuple(passed), supporting_runners(setup, farm.runners(runner))[0]
            )
        except NoRunner as problem:
            passed.append(PassedOver(setup.name, str(problem)))
    return SearchContext(farm, scenario, setups[-1], tuple(passed[:-1]), why_unsupported=passed[-1].reason)
