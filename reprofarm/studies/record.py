"""Records a good run's replies as the reference that later runs are compared with."""

from pathlib import Path

import msgspec
from msgspec.structs import replace

from reprofarm.errors import BadInput
from reprofarm.files import write_atomically
from reprofarm.scenario.choice import setups_with_fix
from reprofarm.scenario.schema import Change
from reprofarm.store.summary import Summary
from reprofarm.studies.farm import Farm
from reprofarm.studies.placement import place
from reprofarm.studies.repro import combined_change
from reprofarm.studies.summary import summarize
from reprofarm.studies.tally import RunCounts
from reprofarm.studies.trial import Trial
from reprofarm.verdict.recorded import Recorded
from reprofarm.verdict.reply_checks import replies_of


def record(
    farm: Farm,
    name: str,
    *,
    setup: str | None = None,
    runner: str | None = None,
    fix: str | None = None,
    change: Change | None = None,
) -> tuple[Summary, Path | None]:
    """The run, and the file if it was written: only a run that is otherwise clean makes a reference."""
    scenario = farm.workspace.scenario(name)
    setups = [
        replace(each, reference=replace(each.reference, recorded=None, is_being_recorded=True))
        for each in setups_with_fix(scenario, setup, fix)
        if each.reference
    ]
    if not setups:
        raise BadInput(f"{scenario.name} names no file to record into; add 'reference: {{file: reference.json}}'")
    placed, passed_over = place(farm, scenario, [(each, combined_change(each, fix, change)) for each in setups], runner)
    result = placed.run() if isinstance(placed, Trial) else placed
    summary = summarize(RunCounts(result), farm.results, passed_over)
    if result.verdict != "clean" or result.evidence is None or result.as_run.reference is None:
        return summary, None
    replies = tuple(replies_of(result.as_run, result.evidence))
    recorded = Recorded(run=result.id, stand_in=result.stand_in, change=summary.change, replies=replies)
    path = scenario.folder / result.as_run.reference.file
    write_atomically(path, msgspec.json.format(msgspec.json.encode(recorded), indent=1) + b"\n")
    return summary, path
