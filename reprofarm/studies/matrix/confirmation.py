"""Runs one cell until its verdict can be trusted.

As in `verify`, one sighting proves a failure, and only many runs prove that one is gone.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from reprofarm.errors import Blocked
from reprofarm.store.matrices import Cell, History
from reprofarm.studies.comparison import BROKEN_AFTER, compare
from reprofarm.studies.effect import why_no_effect, why_nothing_is_installed
from reprofarm.studies.matrix.absence import is_gone
from reprofarm.studies.matrix.plan import Planned
from reprofarm.studies.tally import RunCounts
from reprofarm.studies.trial import Trial
from reprofarm.verdict.outcome import Verdict
from reprofarm.verdict.sequential import REPRODUCTIONS_NEEDED


class ConfirmationResult(NamedTuple):
    tally: RunCounts
    is_settled: bool = True
    remark: str = ""  # how it was confirmed, or why it was not
    is_void: bool = False  # the change did not take effect, or its run skipped the work


class Confirmation:
    def __init__(self, planned: Planned, earlier: Cell | None, budget: int, must_stop: Callable[[], bool]) -> None:
        self._planned, self._budget, self._must_stop = planned, budget, must_stop
        # With another `status`, a scenario's stack cells ask another question.
        self._earlier = earlier if earlier and earlier.expected == planned.expected else None
        self.last = self._earlier.settled_verdict if self._earlier else None
        self._history = self._earlier.history if self._earlier else History()

    def run(self, trial: Trial, inputs: str) -> ConfirmationResult:
        """Raises Blocked or FarmFault if the unchanged setup is needed and its build fails."""
        tally = RunCounts(trial.run())
        if trial.change and (cause := self._why_void(trial, tally)):
            return ConfirmationResult(tally, False, cause, is_void=True)
        awaited = self._awaited(tally.telling.verdict) if tally.runs else None
        if awaited is None:
            return ConfirmationResult(tally)
        is_known = awaited == self.last and self._has_inputs(inputs)
        if awaited == "reproduced" and trial.change and not is_known and tally.count("clean"):
            return self._against_unchanged(trial, tally)
        if awaited == "different" and not is_known:  # someone mended it, and no rate carries over
            return self._repeat(trial, tally, awaited, lambda: tally.runs >= REPRODUCTIONS_NEEDED)
        return self._against_history(trial, tally, awaited)

    def _why_void(self, trial: Trial, tally: RunCounts) -> str | None:
        """Returns why a cell's change did not take effect, or None."""
        if cause := why_no_effect(tally.results):
            return cause
        # A stack that a setup already meets is in force all the same. A fix that installs nothing is no fix.
        if self._planned.fix and tally.seen:
            with suppress(Blocked):
                return why_nothing_is_installed(trial.change, trial.unchanged().environment, trial.environment)
        return None

    def history_after(self, finding: ConfirmationResult, inputs: str) -> History:
        tally, before = finding.tally, self._history
        if finding.is_void:
            return before
        if not finding.is_settled:
            return History(before.seen, before.runs, before.since + tally.runs)
        verdict = tally.telling.verdict
        if verdict != self.last:
            # A failure that returns to the same inputs was only rare, and the clean runs say how rare.
            was_rare = self.last == "clean" and self._has_inputs(inputs)
            return History(tally.count(verdict), tally.runs + (before.runs if was_rare else 0))
        return History(before.seen + tally.count(verdict), before.runs + before.since + tally.runs)

    def _has_inputs(self, inputs: str) -> bool:
        return self._earlier is not None and self._earlier.inputs == inputs

    def _awaited(self, first: Verdict) -> Verdict | None:
        """The failure that the first run should have shown, and did not."""
        if first in (self.last, "reproduced"):
            return None
        if self.last == "reproduced" or (self._planned.expected == "reproduced" and self.last != "clean"):
            return "reproduced"
        return "different" if self.last == "different" else None

    def _against_unchanged(self, trial: Trial, tally: RunCounts) -> ConfirmationResult:
        try:
            unchanged = trial.unchanged()
        except Blocked as why:
            return ConfirmationResult(tally, False, f"Not confirmed, as the unchanged setup cannot be built: {why}")
        comparison = compare(unchanged, {"the change": trial}, self._budget, must_stop=self._must_stop)["the change"]
        tally.results += comparison.after.results
        if comparison.is_void:
            return ConfirmationResult(tally, False, comparison.reason, is_void=True)
        is_settled = comparison.verdict != "unproven"
        return ConfirmationResult(tally, is_settled, f"{'' if is_settled else 'Not confirmed. '}{comparison.reason}")

    def _against_history(self, trial: Trial, tally: RunCounts, awaited: Verdict) -> ConfirmationResult:
        """The earlier matrices' runs are the unchanged side."""
        most, past = self._budget // 2, self._history if awaited == self.last else History()

        def is_enough() -> bool:
            absent = past.since + tally.runs
            if awaited == "reproduced" and tally.count("different") == tally.runs >= BROKEN_AFTER:
                return True
            return is_gone(past.seen, past.runs, absent, is_last_look=tally.runs >= most)

        return self._repeat(trial, tally, awaited, is_enough)

    def _repeat(
        self, trial: Trial, tally: RunCounts, awaited: Verdict, is_enough: Callable[[], bool]
    ) -> ConfirmationResult:
        while not (tally.seen or tally.count(awaited)):
            what = "The bug" if awaited == "reproduced" else "The earlier failure"
            if is_enough():
                return ConfirmationResult(tally, True, f"{what} did not appear in {tally.runs} runs.")
            if tally.runs >= self._budget // 2 or tally.is_hopeless or self._must_stop():
                return ConfirmationResult(
                    tally, False, f"{what} did not appear in {tally.runs} runs, too few to call it gone."
                )
            tally.results.append(trial.run(f"Confirming, run {tally.runs + 1} of"))
        return ConfirmationResult(tally)
