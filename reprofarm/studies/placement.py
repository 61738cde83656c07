"""Chooses the setup and the runner: the first setup in the file that the pool can run."""

from collections.abc import Sequence

from reprofarm.environment.images.bases import NoBaseImage
from reprofarm.errors import Blocked, FarmFault
from reprofarm.hardware.selection import describe
from reprofarm.runners.base import Runner
from reprofarm.scenario.changes import apply_change
from reprofarm.scenario.schema import Change, Scenario, Setup
from reprofarm.store.result import Result
from reprofarm.store.summary import PassedOver
from reprofarm.studies.farm import Farm
from reprofarm.studies.trial import Trial, store_unstarted_run

Candidate = tuple[Setup, Change | None]


class NoRunner(Blocked):
    """No runner has the hardware, the grants or the assets, or the setup is not whole yet."""


def place(
    farm: Farm, scenario: Scenario, candidates: Sequence[Candidate], runner: str | None
) -> tuple[Trial | Result, tuple[PassedOver, ...]]:
    """A trial that is ready to run, or the stored reason why there is none; and why earlier setups would not do."""
    runners = farm.runners(runner)
    passed: list[PassedOver] = []
    for index, (setup, change) in enumerate(candidates, 1):
        try:
            return first_supporting(farm, scenario, setup, change, runners), tuple(passed)
        except (Blocked, FarmFault) as problem:
            # A change that does not install is the user's to mend: trying it on another setup would only hide that.
            is_the_setups = isinstance(problem, NoRunner | NoBaseImage) or (isinstance(problem, Blocked) and not change)
            if index == len(candidates) or not is_the_setups:
                return store_unstarted_run(farm, scenario, setup, change, problem), tuple(passed)
            passed.append(PassedOver(setup.name, str(problem)))
            farm.progress.note(f"Passing over the setup '{setup.name}': {problem}")
    raise ValueError("there is no setup to place")


def first_supporting(
    farm: Farm, scenario: Scenario, setup: Setup, change: Change | None, runners: Sequence[Runner]
) -> Trial:
    """Builds on the first runner that fits, and on the next only if that one's engine or images fail it."""
    *earlier, last = supporting_runners(apply_change(setup, change) if change else setup, runners)
    for runner in earlier:
        try:
            return Trial(farm, scenario, setup, change, runner)
        except (NoBaseImage, FarmFault) as problem:
            farm.progress.note(f"Passing over the runner '{runner.config.name}': {problem}")
    return Trial(farm, scenario, setup, change, last)


def supporting_runners(setup: Setup, runners: Sequence[Runner]) -> list[Runner]:
    """Real machines before stand-ins, then those with the right driver. Raises NoRunner if none fits."""
    able = fitting_runners(setup, runners)
    return sorted(able, key=lambda each: (each.config.stand_in_root is not None, not each.has_driver_for(setup)))


def fitting_runners(setup: Setup, runners: Sequence[Runner]) -> list[Runner]:
    """In the pool's order. Raises NoRunner if none fits."""
    if setup.missing:
        raise NoRunner(f"the scenario lacks {'; '.join(setup.missing)}. Fill that in, and take it off `missing`")
    if setup.reference and setup.reference.recorded is None and not setup.reference.is_being_recorded:
        raise NoRunner(f"there is no {setup.reference.file} yet; make it from a good run with `record`")
    answers = {runner: _obstacle(runner, setup) for runner in runners}
    obstacles = {runner: answer for runner, answer in answers.items() if not isinstance(answer, FarmFault)}
    if able := [runner for runner, why_unsupported in obstacles.items() if why_unsupported is None]:
        return able
    for runner, answer in answers.items():
        if isinstance(answer, FarmFault):  # it might have fitted
            raise FarmFault(f"the runner {runner.config.name} cannot be asked: {answer}")
    each = "; ".join(f"{runner.config.name} {why_unsupported}" for runner, why_unsupported in obstacles.items())
    if setup.hardware and not any(runner.has_hardware(setup.hardware) for runner in runners):
        raise NoRunner(f"no runner has {describe(setup.hardware)} ({each}); add one that does to pool.yaml")
    raise NoRunner(f"no runner can run it: {each}")


def _obstacle(runner: Runner, setup: Setup) -> str | FarmFault | None:
    """One runner that does not answer must not keep a run from the others."""
    try:
        return runner.why_unsupported(setup)
    except FarmFault as fault:
        return fault
