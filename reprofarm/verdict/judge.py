"""The verdict on one run. "Reproduced" needs this bug to be seen, and "clean" needs health to be seen."""

from reprofarm.logs.patterns import SearchFailed
from reprofarm.scenario.schema import Bug, Healthy, Setup
from reprofarm.verdict.diagnosis import diagnose, hang, metric_failure, was_cut_short
from reprofarm.verdict.evidence import Evidence
from reprofarm.verdict.observation import Observation
from reprofarm.verdict.outcome import Judgement, Trouble, from_log, observed_failure
from reprofarm.verdict.server_checks import failed_probe

_NO_SPACE = "No space left"


def judge(setup: Setup, evidence: Evidence, log: bytes) -> Judgement:
    if evidence.ended_by == "preflight":
        return Judgement("error", f"The preflight failed: {evidence.problem}")
    if evidence.problem and not evidence.refused_forks:
        return Judgement("error", f"The run cannot be judged: {evidence.problem}.")
    if evidence.disk_was_full and _NO_SPACE.encode() in log and _NO_SPACE.lower() not in repr(setup.expect.bug).lower():
        return Judgement("error", "The run cannot be judged: the runner's disk is full. `gc` frees space.")
    try:
        return _judge(Observation(setup, evidence, log))
    except SearchFailed as failure:
        return Judgement("error", f"The run cannot be judged: {failure}.")


def _judge(seen: Observation) -> Judgement:
    held = conditions(seen)
    if _was_timed_while_paused(seen, held):
        seconds = seen.evidence.stalled_seconds
        return Judgement("error", f"The run cannot be judged: its container was paused for {seconds:.0f} s.")
    if all(held.values()):
        bug = the_bug(seen)
        reason = f"The expected bug appeared: it {bug.account}."
        return Judgement("reproduced", reason, bug.failure, bug.line, _notes_on_the_bug(seen))
    if trouble := diagnose(seen):
        unmet = " and ".join(f"`{name}`" for name, holds in held.items() if not holds)
        reason = f"It {trouble.account}, but that is not the expected bug: {unmet} did not hold."
        if trouble.failure.type in ("Unhealthy", "NoReplies"):
            reason = f"It {trouble.account}. So it was not seen to be healthy, and the bug's {unmet} did not hold."
        return Judgement("different", reason, trouble.failure, trouble.line, _notes_on_the_background(seen))
    notes = (*_notes_on_survived_errors(seen), *_notes_on_the_background(seen))
    return Judgement("clean", f"The bug did not appear, and {_health(seen)}.", notes=notes)


def _was_timed_while_paused(seen: Observation, held: dict[str, bool]) -> bool:
    """Whether a pause may be why a probe was late or a figure was poor. A script's own time-out leaves pauses out."""
    return bool(seen.evidence.stalled_seconds) and (
        seen.evidence.ended_by == "probe-timeout" or held.get("metric", False)
    )


def _notes_on_the_bug(seen: Observation) -> tuple[str, ...]:
    if (
        seen.only_warned_of_the_bug
        and seen.setup.expect.healthy == Healthy()
        and not seen.exit_code
        and not seen.uncaught
    ):
        return ("The error was logged as a warning. If to survive it is healthy, say how in `expect.healthy`.",)
    return ()


def _notes_on_survived_errors(seen: Observation) -> tuple[str, ...]:
    if seen.only_warned_of_the_bug:
        return ("It logged the expected error as a warning, and went on to show its health.",)
    if seen.setup.ready and (lost := seen.lost_workers):
        return (f"Before its probes it {lost[0].account}: {lost[0].error and lost[0].error.type}.",)
    cause = seen.root_cause
    if cause and cause.role == "cause" and not seen.setup.ready and not seen.shows_healthy_sign:
        advice = "`expect.healthy` would show that it recovered"
        return (f"It logged {cause.type} at line {cause.line}, but seems to have carried on. {advice}.",)
    return ()


def _notes_on_the_background(seen: Observation) -> tuple[str, ...]:
    if seen.shows_healthy_sign:
        return ()
    if seen.evidence.server and not seen.evidence.server.was_set_up:
        return ("A command of the launch was still running at `ready_timeout`, and was not seen to succeed.",)
    return tuple(
        f"It put `{job[:80]}` in the background, and its exit code was not seen."
        for job in seen.evidence.unfinished_jobs[:1]
    )


def _health(seen: Observation) -> str:
    if not seen.setup.ready:
        return "it exited with code 0"
    if not seen.setup.probes:
        return "the server got ready; with no probes, nothing is known of what follows its start"
    return f"the server passed {len(seen.evidence.exchanges)} probe(s) and was still ready"


def conditions(seen: Observation) -> dict[str, bool]:
    """Whether each given condition of the bug holds."""
    bug, held = seen.bug, dict(seen.match.held)
    if bug.exit is not None:
        held["exit"] = seen.exit_code == bug.exit
    if bug.signal is not None:
        held["signal"] |= bug.signal in (seen.signal, seen.evidence.oom_kills and "SIGKILL")
    if bug.hang:
        held["hang"] = seen.hung and not _crashed_before_the_hang(seen)
    if held.get("metric") and not _expects_a_failure(bug):
        held["metric"] = not was_cut_short(seen)
    if _survived_the_error(seen):
        held["exception" if bug.exception else "message"] = False
    if bug.status is not None:
        held["status"] = any(exchange.status == bug.status for exchange in seen.evidence.exchanges)
    if bug.reply:
        held["reply"] = any(found.condition == bug.reply for found in seen.reply_findings)
    return held


def _expects_a_failure(bug: Bug) -> bool:
    return bool(bug.exception or bug.message or bug.signal or bug.exit or bug.hang)


def _crashed_before_the_hang(seen: Observation) -> bool:
    """Whether the run only lingered after an error that the bug does not name."""
    bug = seen.bug
    if bug.exception or bug.message or bug.signal:
        return False
    if seen.has_main_module_crashed:
        return True
    # A lost worker can be part of a hang. `log` or `regex` then shows that this is the expected one.
    return bool(seen.uncaught) and not (bug.log or bug.regex)


def _survived_the_error(seen: Observation) -> bool:
    """Whether the expected error was only a warning, in a run that showed its health."""
    if not (seen.only_warned_of_the_bug and seen.shows_healthy_sign):
        return False
    # The warning before a run's last and fatal error was about something else.
    return seen.match.failures[-1] not in seen.expected_errors or diagnose(seen) is None


def the_bug(seen: Observation) -> Trouble:
    if matched := seen.match.failure:
        cause = seen.root_cause if matched.role == "wrapper" and seen.root_cause else matched
        return from_log(f"logged {matched.type}", cause)
    if wrong := next(
        (found for found in seen.reply_findings if found.condition and found.condition == seen.bug.reply), None
    ):
        return Trouble(wrong.account, wrong.failure)
    if seen.bug.hang:
        return hang(seen)
    if seen.bug.metric:
        return metric_failure(seen)
    if seen.bug.status is not None:
        return failed_probe(seen, next(each for each in seen.evidence.exchanges if each.status == seen.bug.status))
    if seen.evidence.ended_by != "bug-seen" and (trouble := diagnose(seen)):
        return trouble
    sought = seen.bug.log or seen.bug.regex
    account = "logged the expected text" if sought else "exited with code 0"
    if seen.root_cause:
        return from_log(account, seen.root_cause)
    return Trouble(account, observed_failure("other", "Log" if sought else "Exit", sought or account, sought or ""))
