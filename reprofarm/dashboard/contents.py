"""Reads all that the site tells of. What cannot be read becomes a problem to name, and stops nothing."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from reprofarm.dashboard.outdated import outdated_cells, outdated_runs
from reprofarm.dashboard.verifications import Verified, latest_verified
from reprofarm.errors import BadInput
from reprofarm.scenario.listing import load_each
from reprofarm.scenario.pool import Pool
from reprofarm.scenario.schema import Scenario
from reprofarm.scenario.secrets import secrets_of_setup
from reprofarm.scenario.workspace import Workspace
from reprofarm.store.bisections import Bisections, StoredBisection, read_bisection
from reprofarm.store.matrices import Cell, Matrices, Matrix
from reprofarm.store.present import CurrentWorkspace
from reprofarm.store.results import Results
from reprofarm.store.run_index import IndexedRun, index_runs
from reprofarm.store.verifications import Verifications
from reprofarm.text import printable
from reprofarm.value import Value

MAX_BISECTIONS = 20


class Dossier(Value, frozen=True):
    """All about one scenario."""

    name: str
    scenario: Scenario | None  # None if it is bad, or gone
    problem: str | None
    runs: list[IndexedRun]  # oldest first
    cells: list[Cell]
    bisections: list[StoredBisection]  # newest first
    verified: list[Verified] = []  # newest first
    # What has changed in the workspace since each that is outdated.
    outdated_runs: dict[str, list[str]] = {}  # by id
    outdated_cells: dict[str, list[str]] = {}  # by key
    outdated_bisections: list[list[str]] = []  # for each of `bisections`

    @property
    def is_gone(self) -> bool:
        return self.scenario is None and self.problem is None

    @property
    def title(self) -> str:
        return self.scenario.title if self.scenario else self.name


class Contents(Value, frozen=True):
    dossiers: list[Dossier]
    runs: list[IndexedRun]  # oldest first
    last: Matrix | None
    pool: Pool
    problems: list[str]


def read_contents(workspace: Workspace) -> Contents:
    runs, problems = index_runs(Results(workspace.results))
    pool, last, cells = Pool(), None, []
    with _noting(problems):
        pool = workspace.pool()
    with _noting(problems):
        matrices = Matrices(workspace.results)
        last, cells = matrices.last(), list(matrices.standing().values())
    present = CurrentWorkspace(workspace, pool)
    verifications = Verifications(workspace.results)
    dossiers = [
        _compared_with_present(each, present, pool, verifications, problems)
        for each in _dossiers(workspace, runs, cells, problems)
    ]
    return Contents(dossiers, runs, last, pool, [*(each.problem for each in dossiers if each.problem), *problems])


def secrets_of(contents: Contents) -> set[str]:
    """The secret values in the scenarios and in their stored runs."""
    setups = [setup for each in contents.dossiers if each.scenario for setup in each.scenario.setups]
    stored = {secret for run in contents.runs for secret in run.secrets}
    return stored.union(*(secrets_of_setup(setup) for setup in setups))


def _dossiers(workspace: Workspace, runs: list[IndexedRun], cells: list[Cell], problems: list[str]) -> list[Dossier]:
    names = workspace.names()
    scenarios, bad = load_each(workspace, names)
    loaded, errors = {each.name: each for each in scenarios}, {each.scenario: each.error for each in bad}
    runs_of: dict[str, list[IndexedRun]] = defaultdict(list)
    cells_of: dict[str, list[Cell]] = defaultdict(list)
    for run in runs:
        runs_of[run.scenario].append(run)
    for cell in cells:
        if _still_exists(cell, loaded.get(cell.scenario)):
            cells_of[cell.scenario].append(cell)
    store = Bisections(workspace.results)
    return [
        Dossier(
            name, loaded.get(name), errors.get(name), runs_of[name], cells_of[name], _bisections(store, name, problems)
        )
        for name in dict.fromkeys([*map(printable, names), *sorted(runs_of)])
    ]


def _compared_with_present(
    dossier: Dossier, present: CurrentWorkspace, pool: Pool, verifications: Verifications, problems: list[str]
) -> Dossier:
    scenario = dossier.scenario
    if scenario is None:
        return replace(dossier, outdated_bisections=[[] for _ in dossier.bisections])
    runs = outdated_runs(scenario, dossier.runs, present)
    return replace(
        dossier,
        verified=latest_verified(verifications, scenario, present, runs, problems),
        outdated_runs=runs,
        outdated_cells=outdated_cells(scenario, dossier.cells, runs, present, pool),
        outdated_bisections=[
            present.changes_of_answer(scenario, each.setup, each.inputs) for each in dossier.bisections
        ],
    )


def _still_exists(cell: Cell, scenario: Scenario | None) -> bool:
    """A cell of a setup or a fix that was since deleted would stand for ever."""
    if scenario is None:
        return True
    return any(setup.name == cell.setup and cell.fix in (None, *setup.fixes) for setup in scenario.setups)


def _bisections(store: Bisections, name: str, problems: list[str]) -> list[StoredBisection]:
    """A search that was resumed or repeated with the same answer is shown once."""
    found: dict[object, StoredBisection] = {}
    for path in reversed(store.paths(name)[-MAX_BISECTIONS:]):
        with _noting(problems):
            each = read_bisection(path)
            found.setdefault((each.setup, each.subject, each.reason, each.steps), each)
    return list(found.values())


@contextmanager
def _noting(problems: list[str]) -> Iterator[None]:
    try:
        yield
    except (BadInput, OSError, UnicodeDecodeError) as error:
        problems.append(printable(error))
