"""Tries the switches that suit a scenario, and confirms as `verify` does those that make it clean."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Literal

import yaml
from msgspec.structs import replace

from reprofarm.environment.catalogue import find_base
from reprofarm.errors import BadInput, Blocked, FarmFault
from reprofarm.scenario.changes import describe_change
from reprofarm.scenario.messages import quoted, suggestion
from reprofarm.scenario.schema import Change
from reprofarm.store.result import Result
from reprofarm.studies.comparison import Comparison, compare
from reprofarm.studies.effect import notes_on
from reprofarm.studies.farm import Farm
from reprofarm.studies.search.context import SearchContext, find_site
from reprofarm.studies.search.report import SearchReport, circumstances_of
from reprofarm.studies.sweep.catalogue import FILE_NAME, Switch, load_switches
from reprofarm.studies.sweep.stack import change_for, stack_of, suits
from reprofarm.studies.tally import RunCounts
from reprofarm.studies.trial import Trial
from reprofarm.value import Value
from reprofarm.verdict.sequential import DEFAULT_BUDGET, REPRODUCTIONS_NEEDED, Decision

MAX_BUDGET = 100_000
_BROKEN_AFTER = 3

Verdict = Literal["found", "none", "unproven"]


class SwitchTrial(Value, frozen=True, kw_only=True):
    name: str
    switch: str  # such as VLLM_ROCM_USE_AITER=0
    about: str
    source: str
    fix: str  # YAML, ready to paste under `fixes`
    verdict: Decision | Literal["not-run"] = "not-run"
    reason: str = ""
    confidence: float = 0
    runs: int = 0
    seen: int = 0
    results: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


class Sweep(SearchReport, frozen=True, kw_only=True):
    verdict: Verdict
    trials: tuple[SwitchTrial, ...]
    mitigations: tuple[SwitchTrial, ...]


def sweep(
    farm: Farm,
    name: str,
    *,
    setup: str | None = None,
    runner: str | None = None,
    select: Sequence[str] = (),
    budget: int = DEFAULT_BUDGET,
) -> Sweep:
    """`select` holds globs for the switches to try, whether or not they suit. Each switch has `budget` runs."""
    if not 2 * REPRODUCTIONS_NEEDED <= budget <= MAX_BUDGET:
        raise BadInput(f"--budget must be from {2 * REPRODUCTIONS_NEEDED} to {MAX_BUDGET} runs, not {budget}")
    scenario, switches = farm.workspace.scenario(name), _selected(load_switches(farm.workspace.root), select)
    site = find_site(farm, scenario, setup, runner)
    changes = _changes(site, switches, is_selected=bool(select))
    baseline, comparisons = RunCounts(), dict[str, Comparison]()
    try:
        comparisons, why_unsupported = _compare(site, changes, baseline, budget), None
    except (Blocked, FarmFault) as problem:
        why_unsupported = str(problem)
    trials = tuple(_trial(each, switches[each], changes[each], comparisons.get(each)) for each in changes)
    verdict, reason = _verdict(trials, why_unsupported)
    return Sweep(
        **circumstances_of(site, _results(baseline, comparisons)),
        verdict=verdict,
        reason=reason,
        trials=trials,
        mitigations=tuple(trial for trial in trials if trial.verdict == "fixed"),
    )


def _selected(switches: dict[str, Switch], globs: Sequence[str]) -> dict[str, Switch]:
    for glob in globs:
        if not any(fnmatchcase(name, glob) for name in switches):
            raise BadInput(f"--select: no switch is named {quoted(glob)}; {suggestion(glob, switches)}")
    return {name: each for name, each in switches.items() if any(fnmatchcase(name, glob) for glob in globs or ["*"])}


def _changes(site: SearchContext, switches: Mapping[str, Switch], is_selected: bool) -> dict[str, Change]:
    base = find_base(site.setup.image, site.farm.workspace.images, site.farm.pool.images)
    stack = stack_of(site.scenario, site.setup, site.environment.packages if site.unchanged else (), base.vendor)
    suiting = {name: switch for name, switch in switches.items() if is_selected or suits(switch, stack, site.setup)}
    return {name: change for name, switch in suiting.items() if (change := change_for(switch, stack, site.setup))}


def _compare(
    site: SearchContext, changes: Mapping[str, Change], baseline: RunCounts, budget: int
) -> dict[str, Comparison]:
    if site.unchanged is None:
        raise Blocked(site.why_unsupported)
    if not changes:
        return {}
    _await_bug(site.unchanged, baseline, budget // 2 - REPRODUCTIONS_NEEDED + 1)
    runner = site.unchanged.runner
    afters = {name: Trial(site.farm, site.scenario, site.setup, change, runner) for name, change in changes.items()}
    return compare(site.unchanged, afters, budget, baseline)


def _await_bug(unchanged: Trial, baseline: RunCounts, most_runs: int) -> None:
    """No switch is tried before the bug has shown: a run for each would be spent on nothing."""
    while not baseline.seen:
        if baseline.is_hopeless:
            raise FarmFault(f"The unchanged setup could not be run: {baseline.results[-1].reason}")
        if baseline.runs >= most_runs or baseline.count("different") == baseline.runs >= _BROKEN_AFTER:
            raise Blocked(f"The bug did not show in {baseline.runs} unchanged runs. {baseline.telling.reason}")
        baseline.results.append(unchanged.run(f"Run {baseline.runs + 1}, unchanged:"))


def _results(baseline: RunCounts, comparisons: Mapping[str, Comparison]) -> list[Result]:
    tallies = [baseline, *(tally for each in comparisons.values() for tally in (each.before, each.after))]
    return list({result.id: result for tally in tallies for result in tally.results}.values())


def _trial(name: str, switch: Switch, change: Change, comparison: Comparison | None) -> SwitchTrial:
    words = " ".join(filter(None, (describe_change(Change(env=switch.env)) if switch.env else "", switch.flags)))
    fields = {key: value for key, value in (("env", change.env), ("launch", change.launch)) if value}
    fix = yaml.safe_dump({name: fields}, sort_keys=False, allow_unicode=True, width=10**6, default_flow_style=None)
    listed = SwitchTrial(name=name, switch=words, about=switch.about, source=switch.source, fix=fix)
    if comparison is None:
        return listed
    return replace(
        listed,
        verdict=comparison.verdict,
        reason=comparison.reason,
        confidence=comparison.confidence,
        runs=comparison.after.runs,
        seen=comparison.after.seen,
        results=tuple(result.id for result in comparison.after.results),
        notes=tuple(notes_on(comparison.after.telling)) if comparison.verdict == "fixed" else (),
    )


def _verdict(trials: Sequence[SwitchTrial], why_unsupported: str | None) -> tuple[Verdict, str]:
    verdicts = [trial.verdict for trial in trials]
    if why_unsupported:
        return "unproven", why_unsupported
    if not trials:
        return "none", f"No known switch suits this setup. Name some with --select, or add your own to {FILE_NAME}."
    if fixed := verdicts.count("fixed"):
        return "found", f"{fixed} of {len(trials)} switches made the run clean."
    if open_ones := [trial for trial in trials if trial.verdict == "unproven"]:
        return "unproven", f"{len(open_ones)} of {len(trials)} switches are unsettled. {open_ones[0].reason}"
    return "none", f"None of the {len(trials)} switches made the run clean."
