"""Which of a scenario's stored runs and cells no longer speak for it, and what has changed since each."""

from collections.abc import Iterable, Mapping, Sequence

from reprofarm.scenario.pool import Pool
from reprofarm.scenario.schema import Change, Scenario
from reprofarm.store.matrices import Cell
from reprofarm.store.present import FILES, CurrentWorkspace, has_another_change
from reprofarm.store.run_index import IndexedRun

INSTALLED = "the packages or models that it gets"


def outdated_runs(scenario: Scenario, runs: Sequence[IndexedRun], present: CurrentWorkspace) -> dict[str, list[str]]:
    """Returns what has changed, by the id of each outdated run. `runs` has the oldest first."""
    outdated = {}
    latest_installed: dict[tuple[str, str | None], str] = {}
    for run in reversed(runs):
        if changes := _changes_of_run(scenario, run, present):
            outdated[run.id] = changes
        elif run.installed:
            # Only a later run can show that a range or a tag has moved, as the dashboard builds nothing.
            latest = latest_installed.setdefault((run.definition, run.runner), run.installed)
            if run.installed != latest:
                outdated[run.id] = [INSTALLED]
    return outdated


def _changes_of_run(scenario: Scenario, run: IndexedRun, present: CurrentWorkspace) -> list[str]:
    if run.inputs:
        return present.changes_of_run(scenario, run.setup, run.inputs)
    if run.copied_files and not present.has_copied_files(scenario, run.copied_files, run.started):
        return [FILES]
    return []


def outdated_cells(
    scenario: Scenario, cells: Iterable[Cell], runs: Mapping[str, list[str]], present: CurrentWorkspace, pool: Pool
) -> dict[str, list[str]]:
    """Returns what has changed, by the key of each outdated cell. `runs` is the answer of `outdated_runs`."""
    outdated = {}
    for cell in cells:
        changes = present.changes_of_answer(scenario, cell.setup, cell.run_inputs)
        if has_another_change(cell.run_inputs, _change_of(cell, scenario, pool)):
            changes.append("the fix" if cell.fix else "the stack")
        if cell.summary and not changes:
            changes = runs.get(cell.summary.id, [])
        if changes:
            outdated[cell.key] = changes
    return outdated


def _change_of(cell: Cell, scenario: Scenario, pool: Pool) -> Change | None:
    if cell.stack in pool.stacks:
        return pool.stacks[cell.stack].change
    return named_fix(scenario, cell.setup, cell.fix) if cell.fix else None


def named_fix(scenario: Scenario, setup_name: str, fix: str) -> Change | None:
    """Returns None if the scenario no longer has that setup, or that fix."""
    return next((setup.fixes.get(fix) for setup in scenario.setups if setup.name == setup_name), None)
