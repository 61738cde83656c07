"""The verdict on a log or a reply from someone else's run. A log can show a failure, but never prove health."""

from typing import Literal

import msgspec

from reprofarm.errors import BadInput
from reprofarm.logs.failures import root_cause
from reprofarm.logs.patterns import SearchFailed
from reprofarm.scenario.schema import Setup
from reprofarm.value import Value
from reprofarm.verdict.evidence import Evidence
from reprofarm.verdict.judge import the_bug
from reprofarm.verdict.observation import Observation
from reprofarm.verdict.outcome import Failure, failure_from_log


class OfflineVerdict(Value, frozen=True):
    verdict: Literal["reproduced", "clean", "different", "unproven"]
    reason: str
    failure: Failure | None = None


def judge_replies(setup: Setup, text: str) -> OfflineVerdict:
    from reprofarm.verdict.replies.pasted_text import read_pasted_text
    from reprofarm.verdict.reply_checks import examine

    reading = read_pasted_text(text, setup.replies.field if setup.replies else "response")
    replies = reading.replies
    findings = examine(setup, replies)
    if expected := [found for found in findings if found.condition and found.condition == setup.expect.bug.reply]:
        return OfflineVerdict("reproduced", f"The model {expected[0].account}.", expected[0].failure)
    if findings:
        return OfflineVerdict(
            "different", f"The model {findings[0].account}, which is not the expected bug.", findings[0].failure
        )
    if reading.problems:
        more = f", and {len(reading.problems) - 1} more" if reading.problems[1:] else ""
        return OfflineVerdict(
            "unproven", f"The file holds something other than whole replies ({reading.problems[0]}{more})."
        )
    if not replies:
        return OfflineVerdict("unproven", "The file holds no reply.")
    if setup.expect.bug.reply == "diverged" and not (setup.reference and setup.reference.recorded):
        return OfflineVerdict("unproven", "No reference has been recorded to compare with.")
    return OfflineVerdict(
        "clean", "The reply is sound." if len(replies) == 1 else f"The {len(replies)} replies are sound."
    )


def judge_log(setup: Setup, text: str) -> OfflineVerdict:
    try:
        return _judge_log(setup, text.encode(errors="replace"))
    except SearchFailed as failure:
        raise BadInput(str(failure)) from None


def _judge_log(setup: Setup, log: bytes) -> OfflineVerdict:
    seen = Observation(setup, Evidence("exit", judged_bytes=len(log)), log)
    shown = seen.match.held
    beyond_a_log = [name for name in msgspec.to_builtins(seen.bug) if name in ("exit", "hang", "status", "reply")]
    unseen = " or ".join(f"`{name}`" for name in beyond_a_log)
    if seen.only_warned_of_the_bug and seen.shows_healthy_sign:
        return OfflineVerdict(
            "unproven", "The log has the expected error only as a warning, and has the sign of health too."
        )
    # An exit code or a status only narrows down a failure that the log names. A hang or a reply is the bug itself.
    if shown and all(shown.values()) and not (seen.bug.hang or seen.bug.reply):
        caveat = f" A log cannot show {unseen}." if unseen else ""
        return OfflineVerdict("reproduced", f"The log shows the expected bug.{caveat}", the_bug(seen).failure)
    cause = root_cause(seen.match.failures)
    if cause is None:
        caveat = f", and cannot show {unseen}" if unseen else ", which does not show that the run was healthy"
        return OfflineVerdict("unproven", f"The log holds no failure{caveat}.")
    if all(shown.values()) and not seen.bug.reply:
        return OfflineVerdict(
            "unproven", f"The log holds a failure, but cannot show {unseen}.", failure_from_log(cause)
        )
    return OfflineVerdict("different", "The log shows a failure, but not the expected bug.", failure_from_log(cause))
