"""The matrix as a grid: a row for each scenario, and a column for each hardware and stack."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from reprofarm.dashboard.contents import Contents, Dossier
from reprofarm.dashboard.history import Series, series_of
from reprofarm.scenario.schema import REPORTED
from reprofarm.store.matrices import Cell
from reprofarm.value import Value

# The most pressing first. A scenario that no matrix has covered shows its latest runs, of which nothing is expected.
OUTCOMES = ("unexpected", "error", "unsettled", "newly-fixed", "as-expected", "skipped", "latest")


class Column(NamedTuple):
    hardware: str
    stack: str  # empty for the scenario's own packages


class Tile(Value, frozen=True, kw_only=True):
    column: Column
    setup: str
    fix: str | None
    verdict: str
    outcome: str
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
        parts = (self.setup != REPORTED and f"reduction {self.setup}", self.fix and f"fix {self.fix}")
        return ", ".join(part for part in parts if part)


class Row(Value, frozen=True):
    dossier: Dossier
    tiles: list[Tile]

    def at(self, column: Column) -> list[Tile]:
        return [tile for tile in self.tiles if tile.column == column]

    @property
    def urgency(self) -> int:
        outcomes = [tile.outcome for tile in self.tiles] + (["error"] if self.dossier.problem else [])
        return min(map(OUTCOMES.index, outcomes), default=len(OUTCOMES))


class Grid(Value, frozen=True):
    rows: list[Row]  # those that need a look first
    columns: list[Column]
    counts: dict[str, int]  # by outcome, in the order of OUTCOMES
    changes: list[tuple[Dossier, Tile]]
    tags: list[str]
    outdated: int  # tiles


def grid_of(contents: Contents) -> Grid:
    in_last = {cell.key for cell in contents.last.cells if not cell.out_of_time} if contents.last else set()
    rows = [Row(each, tiles_of(each, in_last)) for each in contents.dossiers if not each.is_gone]
    rows.sort(key=lambda row: row.urgency)
    tiles = [(row.dossier, tile) for row in rows for tile in row.tiles]
    counts = Counter(tile.outcome for _, tile in tiles)
    changes = [(dossier, tile) for dossier, tile in tiles if tile.changed_from and not tile.is_old]
    return Grid(
        rows,
        sorted({tile.column for _, tile in tiles}, key=lambda column: (column.hardware != "CPU", column)),
        {outcome: counts[outcome] for outcome in OUTCOMES},
        sorted(changes, key=lambda change: OUTCOMES.index(change[1].outcome)),
        sorted({tag for row in rows if row.dossier.scenario for tag in row.dossier.scenario.tags}),
        sum(bool(tile.outdated_by) for _, tile in tiles),
    )


def tiles_of(dossier: Dossier, in_last: set[str]) -> list[Tile]:
    if not dossier.cells:
        return list(_latest_runs(series_of(dossier), is_old=bool(in_last)))
    tiles = [
        _of_cell(cell, dossier.outdated_cells.get(cell.key, []), is_old=cell.key not in in_last)
        for cell in dossier.cells
    ]
    return sorted(tiles, key=lambda tile: (tile.setup != REPORTED, tile.setup, tile.fix or "", tile.column))


def _of_cell(cell: Cell, outdated_by: list[str], is_old: bool) -> Tile:
    return Tile(
        column=Column(cell.hardware, cell.stack or ""),
        setup=cell.setup,
        fix=cell.fix,
        verdict=cell.verdict,
        outcome=cell.outcome,
        has_stand_in=bool(cell.stand_in),
        run=cell.summary.id if cell.summary else None,
        reason=cell.reason,
        when=cell.ended,
        failure=str(cell.summary.failure) if cell.summary and cell.summary.failure else None,
        expected=cell.expected,
        changed_from=cell.previous if cell.changed else None,
        driver=cell.driver,
        seen=cell.summary.seen if cell.summary else 0,
        runs=cell.summary.runs if cell.summary else 0,
        outdated_by=tuple(outdated_by),
        is_old=is_old,
    )


def _latest_runs(every: list[Series], is_old: bool) -> Iterator[Tile]:
    for series in (each for each in every if each.runs):
        run, before = series.runs[-1], [each.verdict for each in series.runs[:-1] if each.has_verdict]
        # A bug that was already seen to come and go is no news.
        is_news = run.has_verdict and len(set(before)) == 1 and run.verdict not in before
        yield Tile(
            column=Column(run.hardware, ""),
            setup=run.setup,
            fix=series.fix,
            verdict=run.verdict,
            outcome="latest",
            has_stand_in=run.has_stand_in,
            run=run.id,
            reason=run.gist,
            when=run.started,
            changed_from=before[-1] if is_news else None,
            seen=series.counts["reproduced"],
            runs=len(series.judged),
            is_old=is_old,
        )
