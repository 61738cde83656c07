"""Checks that a workspace's files load. It needs no engine."""

from reprofarm.environment.catalogue import find_base
from reprofarm.environment.locks.lock import lock_path, read_lock
from reprofarm.errors import BadInput
from reprofarm.scenario.folder import folder_entries
from reprofarm.scenario.listing import Problem, load_each, problem_of
from reprofarm.scenario.schema import Scenario
from reprofarm.scenario.workspace import Workspace


def check_workspace(workspace: Workspace, name: str | None) -> tuple[list[str], list[Problem]]:
    """Checks the named scenario, or all of them, and the pool file.

    Returns the names of the valid scenarios, and the first problem of each other one and of the pool.
    """
    names = workspace.names() if name is None else [name]
    scenarios, problems = load_each(workspace, names)
    valid = []
    for scenario in scenarios:
        try:
            _check_folder_locks_and_images(workspace, scenario)
            valid.append(scenario.name)
        except BadInput as error:
            problems.append(problem_of(scenario.name, error))
    try:
        workspace.pool()
    except BadInput as error:
        problems.append(problem_of(None, error))
    return valid, problems


def _check_folder_locks_and_images(workspace: Workspace, scenario: Scenario) -> None:
    folder_entries(scenario.folder)  # refuses a folder over the limits
    for setup in scenario.setups:
        read_lock(lock_path(scenario, setup))
        find_base(setup.image, workspace.images)
        for fix in setup.fixes.values():
            if fix.image:
                find_base(fix.image, workspace.images)
