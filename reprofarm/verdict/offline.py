"""Judges a log or replies that come from someone else's run. A log can show a failure, but never prove health."""

from typing import Literal

from reprofarm.errors import BadInput
from reprofarm.logs.failures import root_cause
from reprofarm.logs.patterns import SearchFailed
from reprofarm.scenario.schema import Setup
from reprofarm.value import Value
from reprofarm.verdict.conditions import CONDITIONS, describe_bug
from reprofarm.verdict.evidence import Evidence
from reprofarm.verdict.observation import Observation
from reprofarm.verdict.outcome import Failure, failure_from_log
from reprofarm.verdict.replies.files import read_pasted_text
from reprofarm.verdict.reply_checks import examine_replies


class OfflineVerdict(Value, frozen=True):
    """The verdict on a pasted log or on pasted replies."""

    verdict: Literal["reproduced", "clean", "different", "unproven"]
    reason: str
    failure: Failure | None = None


def judge_replies(setup: Setup, text: str) -> OfflineVerdict:
    """Returns the verdict on the model replies in a pasted text."""
    field = setup.replies.field if setup.replies else "response"
    parsed = read_pasted_text(text, field)
    expected = setup.expect.bug.reply

    problems = examine_replies(setup, parsed.replies)
    for problem in problems:
        if expected and problem.condition == expected:
            return OfflineVerdict("reproduced", f"The model {problem.description}.", problem.failure)
    if problems:
        reason = f"The model {problems[0].description}, which is not the expected bug."
        return OfflineVerdict("different", reason, problems[0].failure)

    if parsed.problems:
        summary = parsed.problems[0]
        if len(parsed.problems) > 1:
            summary += f", and {len(parsed.problems) - 1} more"
        return OfflineVerdict("unproven", f"The file holds something other than whole replies ({summary}).")
    if not parsed.replies:
        return OfflineVerdict("unproven", "The file holds no reply.")
    if expected == "diverged" and not (setup.reference and setup.reference.recorded):
        return OfflineVerdict("unproven", "No reference has been recorded to compare with.")
    if len(parsed.replies) == 1:
        return OfflineVerdict("clean", "The reply is sound.")
    return OfflineVerdict("clean", f"The {len(parsed.replies)} replies are sound.")


def judge_log(setup: Setup, text: str) -> OfflineVerdict:
    """Returns the verdict on a pasted log. Raises BadInput if a regex of the scenario cannot be applied to it."""
    try:
        return _judge_log(setup, text.encode(errors="replace"))
    except SearchFailed as failure:
        raise BadInput(str(failure)) from failure


def _judge_log(setup: Setup, log: bytes) -> OfflineVerdict:
    run = Observation(setup, Evidence("exit", judged_bytes=len(log)), log)
    if run.only_warned_of_the_bug and run.shows_healthy_sign:
        reason = "The log has the expected error only as a warning, and has the sign of health too."
        return OfflineVerdict("unproven", reason)

    held = run.match.held
    undecidable_keys = [key for key in run.given_conditions if key in CONDITIONS and not CONDITIONS[key].shows_in_log]
    undecidable = " or ".join(f"`{key}`" for key in undecidable_keys)
    # An exit code or a status only narrows down a failure that the log names. A hang or a reply is the bug itself.
    if held and all(held.values()) and not (run.bug.hang or run.bug.reply):
        reason = "The log shows the expected bug."
        if undecidable:
            reason += f" A log cannot show {undecidable}."
        return OfflineVerdict("reproduced", reason, describe_bug(run).failure)

    cause = root_cause(run.match.failures)
    if cause is None:
        if undecidable:
            return OfflineVerdict("unproven", f"The log holds no failure, and cannot show {undecidable}.")
        return OfflineVerdict("unproven", "The log holds no failure, which does not show that the run was healthy.")
    failure = failure_from_log(cause)
    if all(held.values()) and not run.bug.reply:
        return OfflineVerdict("unproven", f"The log holds a failure, but cannot show {undecidable}.", failure)
    return OfflineVerdict("different", "The log shows a failure, but not the expected bug.", failure)
