"""The setups that a user's `--setup` and `--fix` mean."""

from reprofarm.errors import BadInput
from reprofarm.scenario.messages import quoted, suggestion
from reprofarm.scenario.schema import Scenario, Setup


def setups_named(scenario: Scenario, name: str | None) -> tuple[Setup, ...]:
    """The named setup, or all in the file's order."""
    chosen = tuple(setup for setup in scenario.setups if name in (None, setup.name))
    if not chosen:
        mend = suggestion(str(name), [setup.name for setup in scenario.setups])
        raise BadInput(f"{scenario.name} has no setup {quoted(str(name))}; {mend}")
    return chosen


def setups_with_fix(scenario: Scenario, name: str | None, fix: str | None) -> tuple[Setup, ...]:
    """Those of `setups_named` that have the fix."""
    setups = setups_named(scenario, name)
    chosen = tuple(setup for setup in setups if fix is None or fix in setup.fixes)
    if not chosen:
        known = [known for setup in setups for known in setup.fixes]
        mend = suggestion(str(fix), known) if known else "add one under `fixes`"
        raise BadInput(f"{scenario.name}{f' ({name})' if name else ''} has no fix {quoted(str(fix))}; {mend}")
    return chosen
