"""The `record` study: stores a good run's replies as the reference that later runs are compared with."""

from pathlib import Path

import msgspec
from msgspec.structs import replace

from reprofarm.errors import BadInput
from reprofarm.files import write_atomically
from reprofarm.scenario.schema import Change
from reprofarm.scenario.workspace import setups_with_fix
from reprofarm.store.result import Summary
from reprofarm.studies.farm import Farm
from reprofarm.studies.placement import Candidate, place
from reprofarm.studies.repro import combined_change
from reprofarm.studies.run_counts import RunCounts, summarize
from reprofarm.studies.trial import Trial
from reprofarm.verdict.replies.reference import Recorded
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
    """Runs a scenario once, and writes its replies to the setup's reference file if the run is clean.

    Returns the run's summary, and the file if it was written. The arguments are those of `repro`.
    """
    scenario = farm.workspace.scenario(name)
    candidates = []
    for candidate in setups_with_fix(scenario, setup, fix):
        if candidate.reference:
            reference = replace(candidate.reference, recorded=None, is_being_recorded=True)
            recording = replace(candidate, reference=reference)
            candidates.append(Candidate(recording, combined_change(recording, fix, change)))
    if not candidates:
        raise BadInput(f"{scenario.name} names no file to record into", hint="add 'reference: {file: reference.json}'")

    placed, passed_over = place(farm, scenario, candidates, runner)
    result = placed.run() if isinstance(placed, Trial) else placed
    summary = summarize(RunCounts(result), farm.results, passed_over)
    if result.verdict != "clean" or result.evidence is None or result.as_run.reference is None:
        return summary, None

    replies = tuple(replies_of(result.as_run, result.evidence))
    recorded = Recorded(run=result.id, stand_in=result.stand_in, change=summary.change, replies=replies)
    path = scenario.folder / result.as_run.reference.file
    write_atomically(path, msgspec.json.format(msgspec.json.encode(recorded), indent=1) + b"\n")
    return summary, path
