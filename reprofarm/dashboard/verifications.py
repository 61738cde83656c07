"""The latest verdict of `verify` on each of a scenario's fixes."""

from collections.abc import Mapping
from datetime import datetime

from reprofarm.dashboard.outdated import named_fix
from reprofarm.errors import BadInput
from reprofarm.scenario.schema import Scenario
from reprofarm.store.present import CurrentWorkspace, has_another_change
from reprofarm.store.verifications import StoredFix, StoredSide, StoredVerification, Verifications, read_verification
from reprofarm.text import printable
from reprofarm.value import Value

# The newest files are all read. Older ones are read only to find a named fix that those do not have.
ALWAYS_READ = 20
MOST_READ = 1000


class Verified(Value, frozen=True, kw_only=True):
    """One fix, as it was last verified."""

    scenario: str
    setup: str
    ended: datetime
    fix: StoredFix
    changes: list[str]  # what has changed since; it is outdated if anything has

    @property
    def sides(self) -> list[StoredSide]:
        return [side for side in (self.fix.before, self.fix.after) if side]

    @property
    def stand_in(self) -> str | None:
        return next((side.stand_in for side in reversed(self.sides) if side.stand_in), None)

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys(warning for side in self.sides for warning in side.warnings))

    @property
    def last_run(self) -> str:
        """The ids of runs sort in the order of the runs, whatever the clock said."""
        return max((run for side in self.sides for run in side.results), default="")


def latest_verified(
    store: Verifications,
    scenario: Scenario,
    present: CurrentWorkspace,
    outdated_runs: Mapping[str, list[str]],
    problems: list[str],
) -> list[Verified]:
    """Returns the newest first. A file that cannot be read is added to `problems`."""
    named = {(setup.name, fix) for setup in scenario.setups for fix in setup.fixes}
    found: dict[tuple[str | None, ...], Verified] = {}
    for count, path in enumerate(reversed(store.paths(scenario.name)[-MOST_READ:])):
        if count >= ALWAYS_READ and named <= found.keys():
            break
        try:
            stored = read_verification(path)
        except BadInput as error:
            problems.append(printable(error))
            continue
        for fix in stored.fixes:
            key = _key(stored, fix)
            is_wanted = key in named if fix.is_named else count < ALWAYS_READ
            if is_wanted and key not in found:
                changes = _changes(scenario, stored, fix, present, outdated_runs)
                found[key] = Verified(
                    scenario=scenario.name, setup=stored.setup, ended=stored.ended, fix=fix, changes=changes
                )
    return list(found.values())


def _key(stored: StoredVerification, fix: StoredFix) -> tuple[str | None, ...]:
    """A change that was given by flags is known by its content, as it has no name of its own."""
    if fix.is_named:
        return stored.setup, fix.name
    inputs = fix.after.inputs if fix.after else None
    return stored.setup, fix.name, inputs.change if inputs else None


def _changes(
    scenario: Scenario,
    stored: StoredVerification,
    fix: StoredFix,
    present: CurrentWorkspace,
    outdated_runs: Mapping[str, list[str]],
) -> list[str]:
    changes = []
    for side in filter(None, (fix.before, fix.after)):
        changes += present.changes_of_answer(scenario, stored.setup, side.inputs)
        changes += outdated_runs.get(side.id, [])
    if fix.is_named and fix.after and has_another_change(fix.after.inputs, named_fix(scenario, stored.setup, fix.name)):
        changes.append("the fix")
    return list(dict.fromkeys(changes))
