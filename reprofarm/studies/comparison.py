"""Alternates runs without and with some changes, until the effect of each change is decided."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from reprofarm.studies.effect import WorkCheck, why_no_effect, why_nothing_is_installed
from reprofarm.studies.run_counts import RunCounts
from reprofarm.studies.trial import Trial
from reprofarm.verbose import get_logger
from reprofarm.verdict.sequential import (
    DEFAULT_BUDGET,
    REPRODUCTIONS_NEEDED,
    Decision,
    clean_runs_for,
    confidence,
    decide,
    highest_rate,
)

logger = get_logger(__name__)

# A setup whose first runs all fail in another way is broken, and more runs will not show the bug.
BROKEN_AFTER = 5


class Comparison(NamedTuple):
    """The verdict on one change, and the runs without and with it."""

    verdict: Decision
    reason: str
    before: RunCounts
    after: RunCounts
    is_invalid: bool = False  # the change did not take effect, or the changed runs skipped the work

    @property
    def confidence(self) -> float:
        """The confidence that the change does something. It is 0 once a changed run has failed."""
        has_all_pairs = self.after.runs >= self.before.runs > 0
        if self.is_invalid or not has_all_pairs or not self.after.are_all("clean"):
            return 0.0
        return confidence(self.before.seen)

    @property
    def max_rate(self) -> float | None:
        """The upper bound on the bug's rate with the change, at 95% confidence. It is None unless the bug is fixed."""
        if self.verdict != "fixed":
            return None
        return round(highest_rate(self.after.runs), 4)


def compare(
    before: Trial,
    afters: Mapping[str, Trial],
    budget: int = DEFAULT_BUDGET,
    baseline: RunCounts | None = None,
    must_stop: Callable[[], bool] = lambda: False,
) -> dict[str, Comparison]:
    """Compares the unchanged trial `before` with each changed trial, and returns the comparisons by name.

    Each change has `budget` runs, with both sides counted. The unchanged runs are shared by all changes.
    `baseline` holds unchanged runs that were already made. They must not have been picked for their verdicts.
    """
    spare_runs = []
    if baseline:
        spare_runs = [result for result in baseline.results if result.verdict not in ("blocked", "error")]
    unchanged = RunCounts()
    changed = {name: RunCounts() for name in afters}
    decided: dict[str, Comparison] = {}

    while len(decided) < len(afters):
        pair = unchanged.runs + 1
        if spare_runs:
            unchanged.results.append(spare_runs.pop(0))
        else:
            _add_run(before, unchanged, f"Pair {pair}, unchanged:")
        devices = unchanged.results[-1].devices

        for name, after in afters.items():
            if name in decided:
                continue
            if not unchanged.should_stop:
                after.use_same_model(devices, before)
                _add_run(after, changed[name], f"Pair {pair}, with {name}:")
            # The comparison gets a copy, since the other changes may need more unchanged runs.
            comparison = _conclude(before, after, RunCounts(*unchanged.results), changed[name], budget, must_stop)
            if comparison:
                logger.debug("%s is %s after pair %d: %s", name, comparison.verdict, pair, comparison.reason)
                decided[name] = comparison
        before.use_same_model(devices, before)
    return {name: decided[name] for name in afters}


def tighten(comparison: Comparison, after: Trial, max_rate: float, budget: int) -> Comparison:
    """Makes more changed runs of a fixed bug, until they put its rate under `max_rate`. Returns the new comparison."""
    unchanged = comparison.before
    changed = comparison.after
    needed = clean_runs_for(max_rate)
    if comparison.verdict != "fixed" or changed.runs >= needed:
        return comparison
    needed_budget = unchanged.runs + needed
    if needed_budget > budget:
        hint = f"A rate under {max_rate * 100:g}% takes {needed} clean runs, and a --budget of {needed_budget}."
        return comparison._replace(verdict="unproven", reason=f"{comparison.reason} {hint}")

    while changed.are_all("clean") and changed.runs < needed and not changed.should_stop:
        _add_run(after, changed, f"Run {changed.runs + 1} of {needed} with the change:")
    tightened = _decide_by_counts(unchanged, changed, budget)
    assert tightened is not None  # the unchanged runs have shown the bug often enough already
    return tightened


def _add_run(trial: Trial, counts: RunCounts, title: str) -> None:
    """Adds one judged run to `counts`. A run that meets a fault of the farm is made again."""
    wanted = counts.runs + 1
    while counts.runs < wanted and not counts.should_stop:
        counts.results.append(trial.run(title))


def _conclude(
    before: Trial, after: Trial, unchanged: RunCounts, changed: RunCounts, budget: int, must_stop: Callable[[], bool]
) -> Comparison | None:
    """Returns the verdict on one change, or None if it needs another pair of runs."""
    comparison = _decide_by_counts(unchanged, changed, budget)
    looks_fixed = comparison is not None and comparison.verdict == "fixed"
    cause = _why_invalid(before, after, unchanged, changed, looks_fixed)
    if cause:
        return Comparison("unproven", cause, unchanged, changed, is_invalid=True)
    if comparison is None and must_stop():
        return Comparison("unproven", "The time ran out before the answer was settled.", unchanged, changed)
    return comparison


def _why_invalid(
    before: Trial, after: Trial, unchanged: RunCounts, changed: RunCounts, looks_fixed: bool
) -> str | None:
    """Returns why the changed runs say nothing about the change, or None."""
    if not changed.runs:
        return None
    cause = why_no_effect(changed.results)
    if cause is None:
        cause = why_nothing_is_installed(after.change, before.environment, after.environment)
    # The logs are compared last, when several failed runs show which of their lines always appear.
    if cause is None and looks_fixed:
        cause = WorkCheck(before.farm.results).why_cut_short(changed.results, unchanged.reproductions)
    return cause


def _decide_by_counts(unchanged: RunCounts, changed: RunCounts, budget: int) -> Comparison | None:
    """Returns the verdict that the runs' own verdicts give, or None if they give none yet."""
    for side, counts in (("unchanged", unchanged), ("changed", changed)):
        if counts.should_stop:
            reason = f"The {side} setup could not be run: {counts.results[-1].reason}"
            return Comparison("unproven", reason, unchanged, changed)
    if _needs_probes(unchanged, changed):
        reason = "The bug came after the server was ready, and with no probes nothing shows that it is gone."
        return Comparison("unproven", reason, unchanged, changed)

    runs_left = budget - unchanged.runs - changed.runs
    decision = decide(unchanged.seen, changed.seen, changed.count("different"), runs_left)
    if decision is None and unchanged.runs >= BROKEN_AFTER and unchanged.are_all("different"):
        decision = "unproven"
    if decision is None:
        return None
    return Comparison(decision, _explain(decision, unchanged, changed, budget), unchanged, changed)


def _needs_probes(unchanged: RunCounts, changed: RunCounts) -> bool:
    """Says whether the bug came after the server was ready, while the changed runs end as soon as it is."""
    came_after_ready = any(result.evidence and result.evidence.server for result in unchanged.reproductions)
    return came_after_ready and not changed.representative.as_run.probes and changed.are_all("clean")


def _explain(decision: Decision, unchanged: RunCounts, changed: RunCounts, budget: int) -> str:
    appeared = f"The bug appeared in {unchanged.seen} of {unchanged.runs} unchanged runs"
    if decision == "fixed":
        percent = math.ceil(highest_rate(changed.runs) * 1000) / 10
        return (
            f"{appeared}, and all {changed.runs} changed runs were clean. "
            f"That puts its rate with the change under {percent:g}%, at 95% confidence."
        )
    if decision == "not-fixed":
        if changed.runs > 1:
            return f"The bug appeared with the change too, in {changed.seen} of {changed.runs} runs."
        return "The bug appeared with the change too."
    if decision == "different":
        return f"With the change it fails in another way. {changed.representative.reason}"
    if unchanged.seen:
        return (
            f"{appeared}. Proof needs {REPRODUCTIONS_NEEDED}, which a budget of {budget} runs cannot reach: "
            "raise --budget."
        )
    reason = f"{appeared}, so there is nothing to show fixed."
    if unchanged.count("different"):
        reason += f" {unchanged.representative.reason}"
    return reason
