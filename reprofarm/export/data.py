"""All that an export says, gathered from the scenario and from what is stored. It runs nothing."""

from contextlib import suppress

from reprofarm.environment.locks.lock import Lock, read_lock
from reprofarm.environment.locks.resolver import lock_path
from reprofarm.errors import Blocked, FarmFault
from reprofarm.export.history import History, Runs
from reprofarm.export.recipe import Foundation, find_lock, foundation
from reprofarm.scenario.changes import apply_change
from reprofarm.scenario.choice import setups_with_fix
from reprofarm.scenario.schema import Change, Scenario, Setup
from reprofarm.store.bisections import Bisections, StoredBisection
from reprofarm.store.present import CurrentWorkspace
from reprofarm.store.result import Result
from reprofarm.studies.farm import Farm
from reprofarm.studies.placement import supporting_runners
from reprofarm.value import Value

LINES_BEFORE, LINES_AFTER = 24, 5


class TriedFix(Value, frozen=True):
    name: str
    change: Change
    runs: Runs


class Dossier(Value, frozen=True, kw_only=True):
    scenario: Scenario
    setup: Setup  # unchanged
    fix: str | None
    built: Setup  # what the export builds: the setup, with the fix if one is named
    foundation: Foundation
    lock: Lock | None
    revisions: dict[str, str]  # of the models, by address
    runs: Runs  # of the unchanged setup
    log: str  # around the failure
    reported: Runs  # of the setup as reported, which a reduction is not
    fixes: tuple[TriedFix, ...]
    bisections: tuple[StoredBisection, ...]


def gather(farm: Farm, name: str, *, setup: str | None = None, fix: str | None = None) -> Dossier:
    scenario = farm.workspace.scenario(name)
    present = CurrentWorkspace(farm.workspace, farm.pool)
    history = History(farm.results, scenario, present)
    chosen = _choose(farm, setups_with_fix(scenario, setup, fix), history)
    if chosen.missing:
        raise Blocked(f"the scenario lacks {'; '.join(chosen.missing)}. Fill that in, and take it off `missing`")
    change = chosen.fixes[fix] if fix else None
    built = apply_change(chosen, change) if change else chosen
    lock = find_lock(farm, scenario, chosen, change, history)
    runs = history.of(chosen, None if change else lock)
    bisections = Bisections(farm.results.root).of(scenario.name)
    return Dossier(
        scenario=scenario,
        setup=chosen,
        fix=fix,
        built=built,
        foundation=foundation(built.image, farm.workspace.images),
        lock=lock,
        revisions=(read_lock(lock_path(scenario, chosen)) or Lock()).assets,
        runs=runs,
        log=_excerpt(farm, runs.telling) if runs.telling else "",
        reported=history.of(scenario.setups[0]),
        fixes=tuple(TriedFix(key, each, history.of(apply_change(chosen, each))) for key, each in chosen.fixes.items()),
        bisections=_boundaries([each for each in bisections if _is_current(each, scenario, present)], chosen),
    )


def _choose(farm: Farm, setups: tuple[Setup, ...], history: History) -> Setup:
    """The first that has shown the bug, else the one that `repro` would take, else the first."""
    if shown := next((setup for setup in setups if history.of(setup).count("reproduced")), None):
        return shown
    for setup in setups if setups[1:] else ():
        with suppress(Blocked, FarmFault):
            supporting_runners(setup, farm.runners())
            return setup
    return setups[0]


def _excerpt(farm: Farm, result: Result) -> str:
    path = farm.results.log_path(result)
    lines = path.read_bytes().decode(errors="replace").rstrip().split("\n") if path else []
    line = result.failure_line or len(lines)
    return "\n".join(lines[max(0, line - 1 - LINES_BEFORE) : line + LINES_AFTER])


def _is_current(bisection: StoredBisection, scenario: Scenario, present: CurrentWorkspace) -> bool:
    return not present.changes_of_answer(scenario, bisection.setup, bisection.inputs)


def _boundaries(bisections: list[StoredBisection], setup: Setup) -> tuple[StoredBisection, ...]:
    """The latest answer for each thing searched, in each direction."""
    answered = [each for each in bisections if each.setup == setup.name and each.boundary]
    return tuple({(each.searched, each.subject, each.direction): each for each in answered}.values())
