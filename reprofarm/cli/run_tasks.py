"""Tasks that give a verdict. Each imports its study as it starts, so that no task pays for another."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from reprofarm.cli.command import Answer, command, exit_code_of
from reprofarm.errors import BadInput
from reprofarm.verdict.sequential import DEFAULT_BUDGET

if TYPE_CHECKING:
    from reprofarm.studies.farm import Farm

MAX_LOG_BYTES = 64 * 2**20


def open_farm() -> "Farm":
    from reprofarm.studies.farm import Farm
    from reprofarm.views.live_progress import LiveProgress

    return Farm(progress=LiveProgress())


@command("repro", repeat="Run this many times, and give the bug's rate.")
def repro(
    name: str,
    *,
    setup: str | None = None,
    runner: str | None = None,
    repeat: int = 1,
    fix: str | None = None,
    pin: Sequence[str] = (),
    env: Sequence[str] = (),
    image: str | None = None,
    patch: str | None = None,
    hardware: str | None = None,
    as_of: str | None = None,
) -> Answer:
    """Run a scenario, and say whether its bug appears.

    Example: repro scenario-001 --pin vllm==0.5.1
    """
    from reprofarm.scenario.changes import change_from_flags
    from reprofarm.studies import repro as study
    from reprofarm.views.runs import show_summary

    change = change_from_flags(pins=pin, env=env, image=image, patch=patch, hardware=hardware, as_of=as_of)
    summary = study.repro(open_farm(), name, setup=setup, runner=runner, fix=fix, change=change, repeat=repeat)
    return Answer(summary, partial(show_summary, summary), exit_code_of(summary.verdict, "reproduced"))


@command(
    "verify",
    budget=f"The most runs for each fix, both sides counted. By default {DEFAULT_BUDGET}, plus what --max-rate needs.",
    max_rate="Go on until the bug's rate with the change is shown to be under this, such as 5%.",
    fix="Verify only this named fix.",
)
def verify(
    name: str,
    *,
    setup: str | None = None,
    runner: str | None = None,
    budget: int | None = None,
    max_rate: str | None = None,
    fix: str | None = None,
    pin: Sequence[str] = (),
    env: Sequence[str] = (),
    image: str | None = None,
    patch: str | None = None,
    hardware: str | None = None,
    as_of: str | None = None,
) -> Answer:
    """Prove that a change removes the bug: each of the scenario's fixes, or the one given.

    Example: verify scenario-001 --pin vllm==0.5.0.post1
    """
    from reprofarm.scenario.changes import change_from_flags
    from reprofarm.studies import verify as study
    from reprofarm.views.verification import show_verification

    change = change_from_flags(pins=pin, env=env, image=image, patch=patch, hardware=hardware, as_of=as_of)
    rate = None if max_rate is None else _max_rate(max_rate)
    answer = study.verify(
        open_farm(), name, setup=setup, runner=runner, fix=fix, change=change, budget=budget, max_rate=rate
    )
    return Answer(answer, partial(show_verification, answer), exit_code_of(answer.verdict, "fixed"))


def _max_rate(written: str) -> float:
    from reprofarm.scenario.quantities import parse_share

    try:
        return parse_share(written)
    except BadInput as error:
        raise BadInput(f"--max-rate: {error}") from None


@command("record")
def record(
    name: str,
    *,
    setup: str | None = None,
    runner: str | None = None,
    fix: str | None = None,
    pin: Sequence[str] = (),
    env: Sequence[str] = (),
    image: str | None = None,
    hardware: str | None = None,
) -> Answer:
    """Run a setup that is known to be good, and keep its replies as the scenario's reference.

    Example: record my-scenario --pin vllm==0.9.2
    """
    import msgspec

    from reprofarm.scenario.changes import change_from_flags
    from reprofarm.studies import record as study
    from reprofarm.views.runs import show_recording

    change = change_from_flags(pins=pin, env=env, image=image, hardware=hardware)
    summary, path = study.record(open_farm(), name, setup=setup, runner=runner, fix=fix, change=change)
    content = {**msgspec.structs.asdict(summary), "path": path}
    return Answer(content, partial(show_recording, summary, path), exit_code_of(summary.verdict, "clean"))


@command("diff", first="A run's id, the start of one, or its folder.", second="The run to compare it with.")
def diff(first: str, second: str) -> Answer:
    """Show what differs between two stored runs.

    Example: diff results/RUN-A results/RUN-B
    """
    from reprofarm.studies.difference import compare_runs
    from reprofarm.views.verification import show_run_difference

    results = open_farm().results
    answer = compare_runs(results.find(first), results.find(second))
    return Answer(answer, partial(show_run_difference, answer))


@command(
    "judge",
    reply="A model's reply, or a file of them; - reads standard input.",
    log="A log or a pasted report; - reads standard input.",
    setup="The setup whose `expect` applies. By default, the reported one.",
)
def judge(name: str, *, log: str | None = None, reply: str | None = None, setup: str | None = None) -> Answer:
    """Say whether a log or a reply shows a scenario's bug. Runs nothing.

    Example: judge scenario-001 --log server.log
    """
    import msgspec

    from reprofarm.scenario.choice import setups_named
    from reprofarm.scenario.workspace import Workspace
    from reprofarm.text import read_text
    from reprofarm.verdict.pasted import judge_log, judge_replies
    from reprofarm.views.runs import show_offline_verdict

    if (log is None) == (reply is None):
        raise BadInput("give one file to judge: --log FILE or --reply FILE")
    scenario = Workspace.find().scenario(name)
    chosen = setups_named(scenario, setup)[0]
    file, what, judge_text = (str(reply), "reply", judge_replies) if log is None else (log, "log", judge_log)
    opinion = judge_text(chosen, read_text(Path("/dev/stdin" if file == "-" else file), MAX_LOG_BYTES, what))
    content = {"scenario": scenario.name, "setup": chosen.name, "stand_in": chosen.stand_in}
    show = partial(show_offline_verdict, scenario.name, opinion)
    return Answer(content | msgspec.to_builtins(opinion), show, exit_code_of(opinion.verdict, "reproduced"))
