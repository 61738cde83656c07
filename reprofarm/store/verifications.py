"""`results/verifications/`: a folder for each scenario, with a file for each time that `verify` gave an answer."""

from datetime import datetime
from pathlib import Path

from reprofarm.store.answers import Answers, read_answer
from reprofarm.store.inputs import RunInputs
from reprofarm.value import Value
from reprofarm.verdict.outcome import Verdict
from reprofarm.verdict.sequential import Decision

FORMAT = 1
FOLDER_NAME = "verifications"


class StoredSide(Value, frozen=True, kw_only=True):
    """The runs without a fix, or with it."""

    id: str  # of the run that gave the side its verdict
    verdict: Verdict
    runs: int
    seen: int
    stand_in: str | None = None
    warnings: tuple[str, ...] = ()
    results: tuple[str, ...] = ()  # run ids; `gc` may have removed the runs
    inputs: RunInputs | None = None


class StoredFix(Value, frozen=True, kw_only=True):
    name: str
    change: str
    is_named: bool  # it is exactly the scenario's fix of this name, with no flags added
    verdict: Decision
    reason: str
    confidence: float = 0.0
    max_rate: float | None = None
    notes: tuple[str, ...] = ()
    before: StoredSide | None = None  # None: that side was never run
    after: StoredSide | None = None


class StoredVerification(Value, frozen=True, kw_only=True):
    format: int = FORMAT
    scenario: str
    setup: str
    stand_in: str | None = None
    ended: datetime  # in UTC
    fixes: tuple[StoredFix, ...]


class Verifications(Answers[StoredVerification]):
    def __init__(self, results: Path) -> None:
        super().__init__(results / FOLDER_NAME, read_verification)


def read_verification(path: Path) -> StoredVerification:
    return read_answer(path, StoredVerification, FORMAT)
