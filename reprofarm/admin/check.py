"""Would the workspace's files load? Needs no engine."""

from reprofarm.environment.catalogue import find_base
from reprofarm.environment.locks.lock import read_lock
from reprofarm.environment.locks.resolver import lock_path
from reprofarm.errors import BadInput
from reprofarm.scenario.folder import folder_entries
from reprofarm.scenario.listing import Problem, load_each, problem_of
from reprofarm.scenario.schema import Scenario
from reprofarm.scenario.workspace import Workspace


def check_workspace(workspace: Workspace, name: str | None) -> tuple[list[str], list[Problem]]:
    """The names of the valid scenarios, and the first problem of each other one and of the pool."""
    scenarios, problems = load_each(workspace, workspace.names() if name is None else [name])
    valid = []
    for scenario in scenarios:
        try:
            _check_companions(workspace, scenario)
            valid.append(scenario.name)
        except BadInput as error:
            problems.append(problem_of(scenario.name, error))
    try:
        workspace.pool()
    except BadInput as error:
        problems.append(problem_of(None, error))
    return valid, problems


def _check_companions(workspace: Workspace, scenario: Scenario) -> None:
    folder_entries(scenario.folder)
    for setup in scenario.setups:
        read_lock(lock_path(scenario, setup))
        for image in {setup.image, *(fix.image for fix in setup.fixes.values() if fix.image)}:
            find_base(image, workspace.images)
