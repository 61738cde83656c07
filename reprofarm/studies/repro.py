"""Does the bug appear?"""

from reprofarm.errors import BadInput
from reprofarm.scenario.changes import merge_changes
from reprofarm.scenario.choice import setups_with_fix
from reprofarm.scenario.schema import Change, Setup
from reprofarm.store.summary import Summary
from reprofarm.studies.farm import Farm
from reprofarm.studies.placement import place
from reprofarm.studies.summary import summarize
from reprofarm.studies.tally import RunCounts
from reprofarm.studies.trial import Trial

MAX_REPEAT = 10_000


def repro(
    farm: Farm,
    name: str,
    *,
    setup: str | None = None,
    runner: str | None = None,
    fix: str | None = None,
    change: Change | None = None,
    repeat: int = 1,
) -> Summary:
    """Runs a scenario `repeat` times, one run after another. `change` is applied on top of the named `fix`."""
    if not 1 <= repeat <= MAX_REPEAT:
        raise BadInput(f"--repeat must be from 1 to {MAX_REPEAT}, not {repeat}")
    scenario = farm.workspace.scenario(name)
    candidates = [(each, combined_change(each, fix, change)) for each in setups_with_fix(scenario, setup, fix)]
    placed, passed_over = place(farm, scenario, candidates, runner)
    tally = _repeated(placed, repeat) if isinstance(placed, Trial) else RunCounts(placed)
    return summarize(tally, farm.results, passed_over)


def combined_change(setup: Setup, fix: str | None, change: Change | None) -> Change | None:
    if fix is None:
        return change
    return merge_changes(setup.fixes[fix], change) if change else setup.fixes[fix]


def _repeated(trial: Trial, repeat: int) -> RunCounts:
    """Of several runs, one that met a fault of the farm is made again."""
    if repeat == 1:
        return RunCounts(trial.run())
    tally = RunCounts()
    while tally.runs < repeat and not tally.is_hopeless:
        tally.results.append(trial.run(f"Run {tally.runs + 1} of {repeat} ({tally.seen} seen) of"))
    return tally
