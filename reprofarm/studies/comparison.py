"""Interleaves runs without and with some changes, until each change's effect is settled."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from reprofarm.studies.effect import why_cut_short, why_no_effect, why_nothing_is_installed
from reprofarm.studies.tally import RunCounts
from reprofarm.studies.trial import Trial
from reprofarm.verdict.sequential import (
    DEFAULT_BUDGET,
    REPRODUCTIONS_NEEDED,
    Decision,
    clean_runs_for,
    confidence,
    decide,
    highest_rate,
)

# A setup that only ever fails in another way is broken, and more runs will not show the bug.
BROKEN_AFTER = 5
_OUT_OF_TIME: tuple[Decision, str] = ("unproven", "The time ran out before the answer was settled.")


class Comparison(NamedTuple):
    verdict: Decision
    reason: str
    before: RunCounts
    after: RunCounts
    is_void: bool = False  # the change did not take effect, or the changed runs skipped the work

    @property
    def confidence(self) -> float:
        """That the change does something. 0 once a changed run has failed."""
        clean_after = self.after.runs >= self.before.runs > 0 and self.after.count("clean") == self.after.runs
        return confidence(self.before.seen) if clean_after and not self.is_void else 0.0

    @property
    def max_rate(self) -> float | None:
        """The rate that the bug is under with the change, at 95% confidence. None unless it is fixed."""
        return round(highest_rate(self.after.runs), 4) if self.verdict == "fixed" else None


def compare(
    before: Trial,
    afters: Mapping[str, Trial],
    budget: int = DEFAULT_BUDGET,
    baseline: RunCounts | None = None,
    must_stop: Callable[[], bool] = lambda: False,
) -> dict[str, Comparison]:
    """Each change has `budget` runs, both sides counted; the unchanged runs serve all of them.

    `baseline` holds unchanged runs that were already made. They must not have been picked for their verdicts.
    """
    spare = [result for result in (baseline.results if baseline else ()) if RunCounts(result).runs]
    unchanged, changed = RunCounts(), {name: RunCounts() for name in afters}
    settled: dict[str, Comparison] = {}
    while pending := [name for name in afters if name not in settled]:
        pair = unchanged.runs + 1
        if spare:
            unchanged.results.append(spare.pop(0))
        else:
            _run_once(before, unchanged, f"Pair {pair}, unchanged:")
        for name in pending:
            if not unchanged.is_hopeless:
                afters[name].stay_on(unchanged.results[-1].devices, like=before)
                _run_once(afters[name], changed[name], f"Pair {pair}, with {name}:")
            outcome = _outcome(unchanged, changed[name], budget)
            if cause := _why_void(before, afters[name], unchanged, changed[name], outcome):
                settled[name] = Comparison(
                    "unproven", cause, RunCounts(*unchanged.results), changed[name], is_void=True
                )
                continue
            if outcome is None and must_stop():
                outcome = _OUT_OF_TIME
            if outcome:
                settled[name] = Comparison(*outcome, RunCounts(*unchanged.results), changed[name])
        before.stay_on(unchanged.results[-1].devices, like=before)
    return {name: settled[name] for name in afters}


def tighten(comparison: Comparison, after: Trial, max_rate: float, budget: int) -> Comparison:
    """Makes further changed runs of a fixed bug, until they put its rate under `max_rate`."""
    before, changed = comparison.before, comparison.after
    needed = clean_runs_for(max_rate)
    if comparison.verdict != "fixed" or changed.runs >= needed:
        return comparison
    if before.runs + needed > budget:
        lack = f"A rate under {max_rate * 100:g}% takes {needed} clean runs, and a --budget of {before.runs + needed}."
        return comparison._replace(verdict="unproven", reason=f"{comparison.reason} {lack}")
    while changed.count("clean") == changed.runs < needed and not changed.is_hopeless:
        _run_once(after, changed, f"Run {changed.runs + 1} of {needed} with the change:")
    outcome = _outcome(before, changed, budget)
    assert outcome is not None  # the unchanged runs have their sightings already
    return Comparison(*outcome, before, changed)


def _why_void(
    before: Trial, after: Trial, unchanged: RunCounts, changed: RunCounts, outcome: tuple[Decision, str] | None
) -> str | None:
    """Returns why the changed runs say nothing of the change, or None."""
    if not changed.runs:
        return None
    if cause := why_no_effect(changed.results):
        return cause
    if cause := why_nothing_is_installed(after.change, before.environment, after.environment):
        return cause
    # Only now, when several failed runs show which of their lines always come.
    is_fixed = outcome is not None and outcome[0] == "fixed"
    return why_cut_short(changed.results, unchanged.sightings, before.farm.results) if is_fixed else None


def _run_once(trial: Trial, tally: RunCounts, title: str) -> None:
    """A fault of the farm is no run, so it is made again."""
    wanted = tally.runs + 1
    while tally.runs < wanted and not tally.is_hopeless:
        tally.results.append(trial.run(title))


def _outcome(before: RunCounts, after: RunCounts, budget: int) -> tuple[Decision, str] | None:
    for side, tally in (("unchanged", before), ("changed", after)):
        if tally.is_hopeless:
            return "unproven", f"The {side} setup could not be run: {tally.results[-1].reason}"
    if _is_beyond_the_probes(before, after):
        return "unproven", "The bug came after the server was ready, and with no probes nothing shows that it is gone."
    decision = decide(before.seen, after.seen, after.count("different"), budget - before.runs - after.runs)
    if decision is None and before.count("different") == before.runs >= BROKEN_AFTER:
        decision = "unproven"
    return decision and (decision, _reason(decision, before, after, budget))


def _is_beyond_the_probes(before: RunCounts, after: RunCounts) -> bool:
    came_late = any(result.evidence and result.evidence.server for result in before.sightings)
    return came_late and not after.telling.as_run.probes and after.count("clean") == after.runs


def _reason(decision: Decision, before: RunCounts, after: RunCounts, budget: int) -> str:
    sightings = f"The bug appeared in {before.seen} of {before.runs} unchanged runs"
    if decision == "fixed":
        percent = math.ceil(highest_rate(after.runs) * 1000) / 10
        bound = f"That puts its rate with the change under {percent:g}%, at 95% confidence."
        return f"{sightings}, and all {after.runs} changed runs were clean. {bound}"
    if decision == "not-fixed":
        counted = f", in {after.seen} of {after.runs} runs" if after.runs > 1 else ""
        return f"The bug appeared with the change too{counted}."
    if decision == "different":
        return f"With the change it fails in another way. {after.telling.reason}"
    if not before.seen:
        otherwise = f" {before.telling.reason}" if before.count("different") else ""
        return f"{sightings}, so there is nothing to show fixed.{otherwise}"
    return f"{sightings}. Proof needs {REPRODUCTIONS_NEEDED}, which a budget of {budget} runs cannot reach: raise --budget."
