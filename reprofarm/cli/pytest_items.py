"""Presents the cells of the matrix as pytest's items. `pytest_plugin.py` imports this once it finds a scenario."""

from collections.abc import Iterator
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from reprofarm.errors import FarmError
from reprofarm.scenario.workspace import Workspace
from reprofarm.store.matrices import Cell, Closing, Journal
from reprofarm.studies.farm import Farm
from reprofarm.studies.matrix.plan import PlannedCell, variants
from reprofarm.studies.matrix.pool import MatrixPool
from reprofarm.views.junit import cell_details, cell_message
from reprofarm.views.terminal import plain


class _WorkspaceSession:
    """Runs one workspace's cells for one pytest session, and stores them as a matrix so that their history counts."""

    def __init__(self, root: Path, config: pytest.Config) -> None:
        self.farm = Farm(Workspace(root))
        self.pool = MatrixPool(self.farm, runner=config.getoption("reprofarm_runner"))
        self._cleanup = ExitStack()
        config.add_cleanup(self._cleanup.close)

    def run(self, planned: PlannedCell) -> Cell:
        """Runs one cell, and adds it to the journal."""
        [cell] = self.pool.run([planned])
        self._journal.add(cell)
        return cell

    @cached_property
    def _journal(self) -> Journal:
        """Opens the journal on first use, so that a session that only collects stores nothing."""
        journal = self._cleanup.enter_context(self.pool.matrices.journal("pytest"))
        self._cleanup.callback(self._add_closing, journal)
        return journal

    def _add_closing(self, journal: Journal) -> None:
        journal.add(Closing(ended=datetime.now(UTC), set_aside=self.pool.set_aside))


_SESSIONS = pytest.StashKey[dict[Path, _WorkspaceSession]]()


class ScenarioFile(pytest.File):
    """A scenario.yaml, as a file of tests."""

    def collect(self) -> Iterator[pytest.Item]:
        """Yields an item for each of the scenario's cells, or one failing item if it cannot be loaded."""
        try:
            session = self._workspace_session()
            scenario = session.farm.workspace.scenario(self.path.parent.name)
            for variant in variants(scenario, session.farm.pool.stacks):
                for planned in session.pool.planner.cells(variant):
                    name = planned.key.partition("/")[2]  # the file's path already names the scenario
                    yield CellItem.from_parent(self, name=name, workspace_session=session, planned=planned)
        except FarmError as error:
            # An error in collection would keep every other scenario from running.
            yield UnreadableItem.from_parent(self, name="load", problem=str(error))

    def _workspace_session(self) -> _WorkspaceSession:
        sessions = self.config.stash.setdefault(_SESSIONS, {})
        root = self.path.parents[2]  # of ROOT/scenarios/NAME/scenario.yaml
        if root not in sessions:
            sessions[root] = _WorkspaceSession(root, self.config)
        return sessions[root]


class CellItem(pytest.Item):
    """One cell of the matrix, as a test."""

    def __init__(self, *, workspace_session: _WorkspaceSession, planned: PlannedCell, **node: Any) -> None:
        super().__init__(**node)
        self._workspace_session = workspace_session
        self._planned = planned
        self.extra_keyword_matches.update((*planned.scenario.tags, planned.scenario.title))

    def runtest(self) -> None:
        """Runs the cell. The test fails if the cell does, and is skipped if the cell is skipped or unsettled."""
        cell = self._workspace_session.run(self._planned)
        details = plain(cell_details(cell))
        self.add_report_section("call", "reprofarm", details)
        stand_in = cell.stand_in
        if stand_in:
            stand_in = plain(stand_in)
        self.user_properties += [("verdict", cell.verdict), ("outcome", cell.outcome), ("stand_in", stand_in)]
        if cell.outcome == "error" or cell.fails(self.config.getoption("reprofarm_strict")):
            pytest.fail(details, pytrace=False)
        if cell.outcome in ("skipped", "unsettled"):
            raise pytest.skip.Exception(plain(cell_message(cell)), _use_item_location=True)

    def reportinfo(self) -> tuple[Path, int, str]:
        """Returns the place and the heading that pytest shows for this test."""
        return self.path, 0, self._planned.key


class UnreadableItem(pytest.Item):
    """A test that fails with the reason why its scenario cannot be loaded."""

    def __init__(self, *, problem: str, **node: Any) -> None:
        super().__init__(**node)
        self._problem = problem

    def runtest(self) -> None:
        """Fails."""
        pytest.fail(plain(self._problem), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        """Returns the place and the heading that pytest shows for this test."""
        return self.path, 0, self.path.parent.name
