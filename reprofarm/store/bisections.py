"""`results/bisections/`: a folder for each scenario, with a file for each bisection."""

from datetime import datetime
from pathlib import Path
from typing import Literal

from reprofarm.store.answers import Answers, read_answer
from reprofarm.store.inputs import RunInputs
from reprofarm.value import Value
from reprofarm.verdict.outcome import Verdict

FORMAT = 1
FOLDER_NAME = "bisections"

Searched = Literal["releases", "images", "dates", "commits"]


class StoredStep(Value, frozen=True, kw_only=True):
    """The runs at one point."""

    point: str
    verdict: Verdict | Literal["unproven"]
    reason: str
    runs: int
    seen: int
    results: tuple[str, ...] = ()  # run ids; `gc` may have removed the runs


class StoredBisection(Value, frozen=True, kw_only=True):
    format: int = FORMAT
    scenario: str
    setup: str
    stand_in: str | None = None
    ended: datetime  # in UTC
    searched: Searched
    subject: str  # a package's name, "images" or "dates"
    verdict: Literal["found", "range", "unproven"]
    reason: str
    direction: Literal["broke", "fixed"] | None = None
    boundary: tuple[str, str] | None = None  # older first
    confidence: float | None = None
    flaky: bool = False
    moved: dict[str, tuple[str | None, str | None]] = {}  # package -> its version on each side
    skipped: tuple[str, ...] = ()
    points: tuple[str, ...] = ()  # every candidate, tried or not, oldest first
    steps: tuple[StoredStep, ...] = ()  # in the order of their first runs
    inputs: RunInputs | None = None  # of its latest run


class Bisections(Answers[StoredBisection]):
    def __init__(self, results: Path) -> None:
        super().__init__(results / FOLDER_NAME, read_bisection)


def read_bisection(path: Path) -> StoredBisection:
    return read_answer(path, StoredBisection, FORMAT)
