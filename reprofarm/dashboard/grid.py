"""Arranges a scenario's runs into series with a rate each, and the matrix into a grid.

The grid has a row for each scenario, and a column for each hardware and stack. A tile in it shows one cell.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from reprofarm.dashboard.contents import ScenarioData, SiteContents
from reprofarm.scenario.changes import apply_change, describe_change
from reprofarm.scenario.schema import REPORTED, Setup
from reprofarm.store.inputs import setup_digest
from reprofarm.store.matrices import Cell
from reprofarm.store.run_index import IndexedRun
from reprofarm.value import Value
from reprofarm.verdict.rates import Rate, rate_of

# The marks that a tile can have, the most urgent first. templates/parts.html gives each its symbol and its words.
# Most are a cell's `outcome`. The outcome "as-expected" has three, so that a bug never looks like a working fix.
MARKS = (
    "unexpected",
    "error",
    "unsettled",
    "newly-fixed",
    "open-bug",  # as expected: the bug of an open scenario appeared
    "fix-holds",  # as expected: a fix or a stack was clean
    "before-fix",  # as expected: the bug of a fixed scenario appeared in its unchanged setup
    "skipped",
    "latest",  # the latest run of a scenario that no matrix has covered, so nothing is expected of it
)


class Series(Value, frozen=True):
    """The runs of a setup with the inputs that it has today, or of one of its fixes, on one kind of hardware."""

    setup: Setup
    fix: str | None
    runs: list[IndexedRun]  # oldest first; empty if it never ran

    @property
    def change(self) -> str | None:
        """What the fix changes, in words."""
        return describe_change(self.setup.fixes[self.fix]) if self.fix else None

    @property
    def judged(self) -> list[IndexedRun]:
        """The runs that gave a verdict on the software."""
        return [run for run in self.runs if run.has_verdict]

    @property
    def counts(self) -> Counter[str]:
        """The number of runs with each verdict."""
        return Counter(run.verdict for run in self.runs)

    @property
    def rate(self) -> Rate | None:
        """How often the bug appeared. None if no run gave a verdict."""
        if not self.judged:
            return None
        return rate_of(self.counts["reproduced"], len(self.judged))

    @property
    def is_flaky(self) -> bool:
        """Whether some runs showed the bug and some were clean."""
        return bool(self.counts["reproduced"] and self.counts["clean"])


def series_of(data: ScenarioData) -> list[Series]:
    """Returns a scenario's series, in the order of its file. Runs on stand-ins are never counted with real ones."""
    if data.scenario is None:
        return []
    groups: dict[str, dict[tuple[str, bool], list[IndexedRun]]] = defaultdict(lambda: defaultdict(list))
    for run in data.runs:
        if run.id not in data.outdated_runs:
            groups[run.definition][run.hardware, run.has_stand_in].append(run)
    series = []
    for setup in data.scenario.setups:
        for fix, changed in _variants(setup):
            runs_by_hardware = groups[setup_digest(changed)]
            if not runs_by_hardware:
                series.append(Series(setup, fix, []))
            for runs in runs_by_hardware.values():
                series.append(Series(setup, fix, runs))
    return series


def _variants(setup: Setup) -> Iterator[tuple[str | None, Setup]]:
    """Yields the unchanged setup, and then the setup with each fix, each after the name of its fix."""
    yield None, setup
    for name, change in setup.fixes.items():
        yield name, apply_change(setup, change)


class Column(NamedTuple):
    """A column of the grid."""

    hardware: str
    stack: str  # empty for the scenario's own packages


class Tile(Value, frozen=True, kw_only=True):
    """What the grid shows of one cell, or of a series' latest run."""

    column: Column
    setup: str
    fix: str | None
    verdict: str
    outcome: str  # the cell's, or "latest"
    mark: str  # one of MARKS
    has_stand_in: bool
    run: str | None
    reason: str
    when: datetime
    failure: str | None = None
    expected: str | None = None
    changed_from: str | None = None
    driver: str | None = None
    seen: int = 0
    runs: int = 0
    is_old: bool = False  # not from the last matrix
    outdated_by: tuple[str, ...] = ()  # what has changed in the workspace since

    @property
    def label(self) -> str:
        """The tile's reduction and fix, in words. Empty for the unchanged, reported setup."""
        parts = []
        if self.setup != REPORTED:
            parts.append(f"reduction {self.setup}")
        if self.fix:
            parts.append(f"fix {self.fix}")
        return ", ".join(parts)


class Row(Value, frozen=True):
    """A scenario, with its tiles."""

    data: ScenarioData
    tiles: list[Tile]

    def at(self, column: Column) -> list[Tile]:
        """Returns the tiles in a column."""
        return [tile for tile in self.tiles if tile.column == column]

    @property
    def urgency(self) -> int:
        """The place in MARKS of the row's most urgent mark, so the lowest number comes first."""
        marks = [tile.mark for tile in self.tiles]
        if self.data.problem:
            marks.append("error")
        return min(map(MARKS.index, marks), default=len(MARKS))


class Grid(Value, frozen=True):
    """The index page's table, with its totals."""

    rows: list[Row]  # the most urgent first
    columns: list[Column]
    counts: dict[str, int]  # of the tiles with each mark, in the order of MARKS
    changes: list[tuple[ScenarioData, Tile]]  # the tiles whose verdict changed in the last matrix
    tags: list[str]
    outdated: int  # how many tiles are


def grid_of(contents: SiteContents) -> Grid:
    """Returns the grid of all the scenarios that are still in the workspace."""
    in_last_matrix = set()
    if contents.last_matrix:
        in_last_matrix = {cell.key for cell in contents.last_matrix.cells if not cell.out_of_time}
    rows = [Row(data, _tiles_of_row(data, in_last_matrix)) for data in contents.scenarios if not data.is_gone]
    rows.sort(key=lambda row: row.urgency)

    tiles = []
    changes = []
    tags: set[str] = set()
    for row in rows:
        tiles += row.tiles
        changes += [(row.data, tile) for tile in row.tiles if tile.changed_from and not tile.is_old]
        if row.data.scenario:
            tags.update(row.data.scenario.tags)
    counts = Counter(tile.mark for tile in tiles)
    columns = {tile.column for tile in tiles}
    return Grid(
        rows=rows,
        columns=sorted(columns, key=lambda column: (column.hardware != "CPU", column)),
        counts={mark: counts[mark] for mark in MARKS},
        changes=sorted(changes, key=lambda change: MARKS.index(change[1].mark)),
        tags=sorted(tags),
        outdated=sum(1 for tile in tiles if tile.outdated_by),
    )


def _tiles_of_row(data: ScenarioData, in_last_matrix: set[str]) -> list[Tile]:
    if data.cells:
        return tiles_of_cells(data, in_last_matrix)
    return [_tile_of_latest_run(series, is_old=bool(in_last_matrix)) for series in series_of(data) if series.runs]


def tiles_of_cells(data: ScenarioData, in_last_matrix: set[str]) -> list[Tile]:
    """Returns a tile for each of a scenario's cells. Those whose keys are not in `in_last_matrix` count as old."""
    tiles = [_tile_of_cell(data, cell, is_old=cell.key not in in_last_matrix) for cell in data.cells]
    return sorted(tiles, key=lambda tile: (tile.setup != REPORTED, tile.setup, tile.fix or "", tile.column))


def _mark_of(data: ScenarioData, cell: Cell) -> str:
    if cell.outcome != "as-expected":
        return cell.outcome
    if cell.verdict != "reproduced":
        return "fix-holds"
    # A bug that appears under a stack is open there, even if the scenario was marked as fixed after that matrix.
    if data.scenario and data.scenario.status == "fixed" and not cell.stack:
        return "before-fix"
    return "open-bug"


def _tile_of_cell(data: ScenarioData, cell: Cell, is_old: bool) -> Tile:
    tile = Tile(
        column=Column(cell.hardware, cell.stack or ""),
        setup=cell.setup,
        fix=cell.fix,
        verdict=cell.verdict,
        outcome=cell.outcome,
        mark=_mark_of(data, cell),
        has_stand_in=bool(cell.stand_in),
        run=None,
        reason=cell.reason,
        when=cell.ended,
        expected=cell.expected,
        changed_from=cell.previous if cell.changed else None,
        driver=cell.driver,
        outdated_by=tuple(data.outdated_cells.get(cell.key, [])),
        is_old=is_old,
    )
    summary = cell.summary
    if summary is None:
        return tile
    failure = str(summary.failure) if summary.failure else None
    return replace(tile, run=summary.id, failure=failure, seen=summary.seen, runs=summary.runs)


def _tile_of_latest_run(series: Series, is_old: bool) -> Tile:
    run = series.runs[-1]
    earlier_verdicts = {earlier.verdict for earlier in series.runs[:-1] if earlier.has_verdict}
    # If the earlier runs disagree, the bug is known to come and go, and another verdict is no change.
    changed_from = None
    if run.has_verdict and len(earlier_verdicts) == 1 and run.verdict not in earlier_verdicts:
        changed_from = earlier_verdicts.pop()
    return Tile(
        column=Column(run.hardware, ""),
        setup=run.setup,
        fix=series.fix,
        verdict=run.verdict,
        outcome="latest",
        mark="latest",
        has_stand_in=run.has_stand_in,
        run=run.id,
        reason=run.gist,
        when=run.started,
        changed_from=changed_from,
        seen=series.counts["reproduced"],
        runs=len(series.judged),
        is_old=is_old,
    )
