"""Does a change remove the bug?"""

from reprofarm.errors import BadInput, Blocked, FarmFault
from reprofarm.scenario.changes import apply_change, describe_change
from reprofarm.scenario.choice import setups_with_fix
from reprofarm.scenario.schema import Change, Scenario, Setup
from reprofarm.store.result import Result
from reprofarm.store.summary import PassedOver, Summary
from reprofarm.studies.comparison import Comparison, compare, tighten
from reprofarm.studies.difference import Difference, environment_difference
from reprofarm.studies.effect import notes_on
from reprofarm.studies.farm import Farm
from reprofarm.studies.placement import place, supporting_runners
from reprofarm.studies.repro import MAX_REPEAT, combined_change
from reprofarm.studies.summary import summarize
from reprofarm.studies.tally import RunCounts
from reprofarm.studies.trial import Trial, store_unstarted_run
from reprofarm.studies.verify_keeping import keep_verification
from reprofarm.value import Value
from reprofarm.verdict.sequential import DEFAULT_BUDGET, Decision, clean_runs_for

ON_THE_SPOT = "change"
LOWEST_MAX_RATE = 0.0005  # it takes 5,990 runs
_WORST_FIRST: tuple[Decision, ...] = ("not-fixed", "different", "unproven", "fixed")


class _Limits(Value, frozen=True):
    paired_runs: int  # for each fix, both sides counted
    all_runs: int  # with those that `max_rate` adds
    max_rate: float | None


class FixVerdict(Value, frozen=True, kw_only=True):
    name: str
    change: str
    verdict: Decision
    reason: str
    confidence: float = 0.0
    max_rate: float | None = None  # the rate that a fixed bug is under, at 95% confidence
    before: Summary | None = None  # None: that side was never run
    after: Summary | None = None
    difference: Difference | None = None
    notes: tuple[str, ...] = ()


class Verification(Value, frozen=True, kw_only=True):
    scenario: str
    setup: str
    stand_in: str | None
    verdict: Decision  # the worst of `fixes`
    reason: str
    fixes: tuple[FixVerdict, ...]
    assumed: tuple[str, ...]
    passed_over: tuple[PassedOver, ...]


def verify(
    farm: Farm,
    name: str,
    *,
    setup: str | None = None,
    runner: str | None = None,
    fix: str | None = None,
    change: Change | None = None,
    budget: int | None = None,
    max_rate: float | None = None,
) -> Verification:
    """Tests the named `fix`, the `change`, both as one, or with neither each of the setup's fixes.

    With `max_rate`, a change is `fixed` only once enough clean runs put the bug's rate under it.
    """
    limits = _limits(budget, max_rate)
    scenario = farm.workspace.scenario(name)
    setups, without_fixes = _setups(scenario, setup, fix, change)
    before, passed_over = place(farm, scenario, [(each, None) for each in setups], runner)
    chosen = setups[len(passed_over)]
    changes = _changes(chosen, fix, change)
    fixes = _tested(before, changes, runner, limits) if isinstance(before, Trial) else _untested(farm, before, changes)
    worst = min(fixes, key=lambda each: _WORST_FIRST.index(each.verdict))
    earlier = [each.name for each in scenario.setups[: scenario.setups.index(chosen)]]
    verification = Verification(
        scenario=scenario.name,
        setup=chosen.name,
        stand_in=worst.before.stand_in if worst.before else chosen.stand_in,
        verdict=worst.verdict,
        reason=worst.reason,
        fixes=tuple(fixes),
        assumed=scenario.assumed,
        passed_over=(*passed_over, *(PassedOver(each, "it has no fixes") for each in without_fixes if each in earlier)),
    )
    keep_verification(farm, verification, has_flags=change is not None)
    return verification


def _limits(budget: int | None, max_rate: float | None) -> _Limits:
    if budget is not None and not 2 <= budget <= MAX_REPEAT:
        raise BadInput(f"--budget must be from 2 to {MAX_REPEAT} runs, not {budget}")
    if max_rate is not None and not LOWEST_MAX_RATE <= max_rate <= 1:
        raise BadInput(f"--max-rate must be from {LOWEST_MAX_RATE:.2%} to 100%, not {max_rate * 100:g}%")
    further_runs = clean_runs_for(max_rate) if max_rate else 0
    return _Limits(budget or DEFAULT_BUDGET, budget or DEFAULT_BUDGET + further_runs, max_rate)


def _setups(
    scenario: Scenario, name: str | None, fix: str | None, change: Change | None
) -> tuple[list[Setup], list[str]]:
    """Those that have something to verify, and the names of the others."""
    named = setups_with_fix(scenario, name, fix)
    setups = [setup for setup in named if change or setup.fixes]
    if not setups:
        subject = scenario.name + (f" ({name})" if name else "")
        raise BadInput(f"{subject} has no fixes; add one under `fixes`, or give --pin, --env, --image or --patch")
    return setups, [setup.name for setup in named if setup not in setups]


def _changes(setup: Setup, fix: str | None, change: Change | None) -> dict[str, Change]:
    whole = combined_change(setup, fix, change)
    return setup.fixes if whole is None else {fix or ON_THE_SPOT: whole}


def _untested(farm: Farm, unrun: Result, changes: dict[str, Change]) -> list[FixVerdict]:
    reason, before = f"The unchanged setup could not be run: {unrun.reason}", summarize(RunCounts(unrun), farm.results)
    return [
        FixVerdict(name=name, change=describe_change(change), verdict="unproven", reason=reason, before=before)
        for name, change in changes.items()
    ]


def _tested(before: Trial, changes: dict[str, Change], runner: str | None, limits: _Limits) -> list[FixVerdict]:
    placed = {name: _beside(before, change, runner) for name, change in changes.items()}
    comparisons = compare(
        before, {name: each for name, each in placed.items() if isinstance(each, Trial)}, limits.paired_runs
    )
    for name, each in placed.items():
        if isinstance(each, Result):
            reason = f"The changed setup could not be run: {each.reason}"
            comparisons[name] = Comparison("unproven", reason, RunCounts(), RunCounts(each))
        elif limits.max_rate:
            comparisons[name] = tighten(comparisons[name], each, limits.max_rate, limits.all_runs)
    return [_fix_verdict(before.farm, name, change, comparisons[name]) for name, change in changes.items()]


def _beside(before: Trial, change: Change, runner: str | None) -> Trial | Result:
    """On the same runner, unless the change needs hardware or a driver that only another has."""
    farm, scenario, setup = before.farm, before.scenario, before.setup
    changed = apply_change(setup, change)
    try:
        able = supporting_runners(changed, farm.runners(runner))
        may_stay = before.runner in able and (
            (change.hardware is None and change.image is None)
            or before.runner.has_driver_for(changed)
            or not able[0].has_driver_for(changed)
        )
        return Trial(farm, scenario, setup, change, before.runner if may_stay else able[0], before.files)
    except (Blocked, FarmFault) as problem:
        return store_unstarted_run(farm, scenario, setup, change, problem)


def _fix_verdict(farm: Farm, name: str, change: Change, comparison: Comparison) -> FixVerdict:
    before, after = comparison.before, comparison.after
    both_ran = before.runs and after.runs
    difference = environment_difference(before.telling, after.telling) if both_ran else None
    notes = list(_notes(difference)) if difference else []
    if comparison.verdict in ("fixed", "not-fixed"):
        notes += notes_on(after.telling)
    return FixVerdict(
        name=name,
        change=describe_change(change),
        verdict=comparison.verdict,
        reason=comparison.reason,
        confidence=comparison.confidence,
        max_rate=comparison.max_rate,
        before=summarize(before, farm.results) if before.results else None,
        after=summarize(after, farm.results) if after.results else None,
        difference=difference,
        notes=tuple(notes),
    )


def _notes(difference: Difference) -> tuple[str, ...]:
    if moved := [what for what in ("runner", "devices", "driver") if what in difference.other]:
        return (f"The fix needs another machine or driver, so the two sides also differ in {' and '.join(moved)}.",)
    return ("The change changed nothing that the farm can see.",) if difference == Difference() else ()
