"""`results/matrices/`: a journal for each matrix, with a line for each cell as it ends.

The first line is the Opening. A line that a kill cut short is no line.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

from reprofarm.errors import BadInput, FarmFault
from reprofarm.files import write_atomically
from reprofarm.store.inputs import RunInputs
from reprofarm.store.order import name_after, time_after
from reprofarm.store.summary import Summary
from reprofarm.value import Value
from reprofarm.verdict.outcome import Verdict

FORMAT = 1
FOLDER_NAME = "matrices"
_INDEX_NAME = ".standing.json"

Outcome = Literal[
    "as-expected",
    "newly-fixed",  # an open scenario that a stack turned clean
    "unexpected",
    "unsettled",  # its runs neither confirmed nor refuted a change
    "skipped",  # blocked, or left out for lack of time
    "error",
]


class History(Value, frozen=True):
    """The runs of a cell since its verdict last changed."""

    seen: int = 0  # those that gave that verdict
    runs: int = 0
    since: int = 0  # later ones that did not, too few to confirm a change


class Cell(Value, frozen=True, kw_only=True, tag="cell", tag_field="line"):
    key: str  # the same in every matrix
    scenario: str
    setup: str
    fix: str | None = None
    stack: str | None = None
    hardware: str  # a model of device, or "CPU"
    driver: str | None = None
    expected: Verdict
    verdict: Verdict | Literal["unproven"]  # unproven: its change did not take effect, or its run skipped the work
    outcome: Outcome
    reason: str
    stand_in: str | None = None
    previous: Verdict | None = None  # its verdict when it last had one
    changed: bool = False  # from `previous`, and confirmed
    inputs: str = ""  # a digest of all that decides its verdict, and is known without building
    build_digest: str = ""  # of the rest: the packages, models and assets that it got, and its runner's settings
    run_inputs: RunInputs | None = None
    history: History = History()
    reused: bool = False  # from an earlier matrix, or from before a kill
    out_of_time: bool = False
    ended: datetime
    order: datetime | None = None  # in place of `ended`, where an earlier cell ended under a clock that was ahead
    summary: Summary | None = None  # None if it never got as far as a stored run

    @property
    def sort_time(self) -> datetime:
        """A cell that was stored later has a later one, whatever the clock said."""
        return self.order or self.ended

    @property
    def has_verdict(self) -> bool:
        return self.outcome not in ("skipped", "error")

    @property
    def settled_verdict(self) -> Verdict | None:
        if self.outcome == "unsettled" or self.verdict == "unproven":
            return self.previous
        return self.verdict

    def fails(self, strict: bool) -> bool:
        """An unsettled cell passes or fails as it did before, so that a flaky bug does not flap."""
        if self.outcome == "unsettled":
            return strict or self.previous not in (None, self.expected)
        return self.outcome == "unexpected" or (strict and self.outcome == "skipped" and not self.out_of_time)


class Opening(Value, frozen=True, kw_only=True, tag="opening", tag_field="line"):
    format: int = FORMAT
    started: datetime
    selection: str = ""  # a digest of the flags that chose its cells


class Closing(Value, frozen=True, kw_only=True, tag="closing", tag_field="line"):
    ended: datetime
    set_aside: dict[str, str] = {}  # runner -> why


class Matrix(Value, frozen=True):
    id: str
    opening: Opening
    cells: tuple[Cell, ...]
    closing: Closing | None  # None while it runs, and if it was killed


class _Standing(Value, frozen=True):
    sizes: dict[str, int] = {}  # of the journals, when they were read
    cells: dict[str, Cell] = {}
    verdicts: dict[str, Cell] = {}  # only where the latest cell has none


class Journal:
    def __init__(self, path: Path, descriptor: int, latest: datetime | None) -> None:
        """`latest` is the latest `sort_time` of the cells that are stored already."""
        self.id, self._path, self._descriptor = path.stem, path, descriptor
        self._latest = latest

    def add(self, line: Opening | Cell | Closing) -> None:
        if isinstance(line, Cell) and not line.reused:
            self._latest = time_after(self._latest, line.ended)
            if self._latest != line.ended:
                line = replace(line, order=self._latest)
        data = msgspec.json.encode(line) + b"\n"
        try:
            while data:
                data = data[os.write(self._descriptor, data) :]
        except OSError as error:
            raise FarmFault(f"{self._path} cannot be written: {error.strerror}") from None


class Matrices:
    def __init__(self, results: Path) -> None:
        self.root = results / FOLDER_NAME

    def ids(self) -> list[str]:
        """Oldest first."""
        return sorted(path.stem for path in self.root.glob("[0-9]*.jsonl"))

    def path(self, matrix_id: str) -> Path:
        return self.root / f"{matrix_id}.jsonl"

    def read(self, matrix_id: str) -> Matrix | None:
        """None if it has no opening line. A cell that was run again counts once, as it last ended."""
        lines = list(_read_lines(self.path(matrix_id)))
        if not lines or not isinstance(lines[0], Opening):
            return None
        cells = {line.key: line for line in lines if isinstance(line, Cell)}
        return Matrix(matrix_id, lines[0], tuple(cells.values()), lines[-1] if isinstance(lines[-1], Closing) else None)

    def last(self) -> Matrix | None:
        return next(filter(None, map(self.read, reversed(self.ids()))), None)

    def standing(self) -> dict[str, Cell]:
        """Every cell that any matrix had, as it last ended. By key."""
        return self._standing().cells

    def verdicts(self) -> dict[str, Cell]:
        """Every cell that ever had a verdict, as it was then. By key."""
        standing = self._standing()
        return {key: cell for key, cell in standing.cells.items() if cell.has_verdict} | standing.verdicts

    def _standing(self) -> _Standing:
        """From an index, so that a year of journals is not read each night."""
        sizes = {matrix_id: self.path(matrix_id).stat().st_size for matrix_id in self.ids()}
        known = _Standing()
        with suppress(OSError, msgspec.DecodeError):
            known = msgspec.json.decode((self.root / _INDEX_NAME).read_bytes(), type=_Standing)
        if not known.sizes.keys() <= sizes.keys():
            known = _Standing()
        if unread := [matrix_id for matrix_id, size in sizes.items() if known.sizes.get(matrix_id) != size]:
            for matrix in filter(None, map(self.read, unread)):
                for cell in matrix.cells:
                    _take_in(known, cell)
            known = _Standing(sizes, known.cells, known.verdicts)
            with suppress(OSError):
                write_atomically(self.root / _INDEX_NAME, msgspec.json.encode(known))
        return known

    @contextmanager
    def journal(self, selection: str, resumed: str | None = None) -> Iterator[Journal]:
        started = datetime.now(UTC)
        path = self.path(resumed or name_after(self.ids(), started))
        latest = max((cell.sort_time for cell in self.standing().values()), default=None)
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
            if resumed:
                os.write(descriptor, b"\n")  # ends a line that was cut short
        except OSError as error:
            raise FarmFault(f"{path} cannot be written: {error.strerror}") from None
        try:
            journal = Journal(path, descriptor, latest)
            if not resumed:
                journal.add(Opening(started=started, selection=selection))
            yield journal
        finally:
            os.close(descriptor)


def _take_in(standing: _Standing, cell: Cell) -> None:
    earlier = standing.cells.get(cell.key)
    if earlier and (cell.out_of_time or (earlier.sort_time > cell.sort_time and earlier.has_verdict)):
        return
    if cell.has_verdict:
        standing.verdicts.pop(cell.key, None)
    elif earlier and earlier.has_verdict:
        standing.verdicts[cell.key] = earlier
    standing.cells[cell.key] = cell


def _read_lines(path: Path) -> Iterator[Opening | Cell | Closing]:
    decoder = msgspec.json.Decoder(Opening | Cell | Closing)
    with suppress(FileNotFoundError), path.open("rb") as file:
        for text in file:
            with suppress(msgspec.DecodeError):
                line = decoder.decode(text)
                if isinstance(line, Opening) and line.format > FORMAT:
                    raise BadInput(f"format {line.format} is newer than this reprofarm reads; upgrade it", file=path)
                yield line
