"""The cells of the matrix as pytest's items."""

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
from reprofarm.studies.matrix.plan import Planned, variants
from reprofarm.studies.matrix.session import MatrixPool
from reprofarm.views.junit import cell_details, cell_message
from reprofarm.views.terminal import plain

_BENCHES = pytest.StashKey[dict[Path, "_Bench"]]()


class _Bench:
    """One workspace, for one pytest session. Its cells are stored as a matrix, so a flaky bug's history counts."""

    def __init__(self, root: Path, config: pytest.Config) -> None:
        self.farm, self._cleanup = Farm(Workspace(root)), ExitStack()
        self.session = MatrixPool(self.farm, runner=config.getoption("reprofarm_runner"))
        config.add_cleanup(self._cleanup.close)

    @cached_property
    def _journal(self) -> Journal:
        journal = self._cleanup.enter_context(self.session.matrices.journal("pytest"))
        self._cleanup.callback(lambda: journal.add(Closing(ended=datetime.now(UTC), set_aside=self.session.set_aside)))
        return journal

    def run(self, planned: Planned) -> Cell:
        [cell] = self.session.run([planned])
        self._journal.add(cell)
        return cell


class ScenarioFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        benches, root = self.config.stash.setdefault(_BENCHES, {}), self.path.parents[2]
        try:
            bench = benches[root] = benches.get(root) or _Bench(root, self.config)
            scenario = bench.farm.workspace.scenario(self.path.parent.name)
            for variant in variants(scenario, bench.farm.pool.stacks):
                for planned in bench.session.planner.cells(variant):
                    yield CellItem.from_parent(self, name=planned.key.partition("/")[2], bench=bench, planned=planned)
        except FarmError as error:
            # A failing item, since an error in collection would keep every other scenario from running.
            yield UnreadableItem.from_parent(self, name="load", problem=str(error))


class CellItem(pytest.Item):
    def __init__(self, *, bench: _Bench, planned: Planned, **node: Any) -> None:
        super().__init__(**node)
        self._bench, self._planned = bench, planned
        self.extra_keyword_matches.update((*planned.scenario.tags, planned.scenario.title))

    def runtest(self) -> None:
        cell = self._bench.run(self._planned)
        self.add_report_section("call", "reprofarm", plain(cell_details(cell)))
        stand_in = cell.stand_in and plain(cell.stand_in)
        self.user_properties += [("verdict", cell.verdict), ("outcome", cell.outcome), ("stand_in", stand_in)]
        if cell.outcome == "error" or cell.fails(self.config.getoption("reprofarm_strict")):
            pytest.fail(plain(cell_details(cell)), pytrace=False)
        if cell.outcome in ("skipped", "unsettled"):
            raise pytest.skip.Exception(plain(cell_message(cell)), _use_item_location=True)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self._planned.key


class UnreadableItem(pytest.Item):
    def __init__(self, *, problem: str, **node: Any) -> None:
        super().__init__(**node)
        self._problem = problem

    def runtest(self) -> None:
        pytest.fail(plain(self._problem), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.path.parent.name
