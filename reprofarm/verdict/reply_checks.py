"""What a run's model replies show: whether they are sound, degenerate, or off a recorded reference."""

from codecs import BOM_UTF8
from collections.abc import Sequence
from typing import NamedTuple

from reprofarm.agent.artifacts import MAX_REPLIES_BYTES
from reprofarm.errors import BadInput
from reprofarm.scenario.schema import Setup
from reprofarm.verdict.evidence import Evidence
from reprofarm.verdict.outcome import Failure, observed_failure
from reprofarm.verdict.recorded import read_recorded
from reprofarm.verdict.replies.batch import assess_replies, flags_needed
from reprofarm.verdict.replies.files import read_file, read_replies
from reprofarm.verdict.replies.reference import compare
from reprofarm.verdict.replies.reply import Reply

_EXCERPT = 60


class ReplyFinding(NamedTuple):
    """A way in which the replies are wrong."""

    condition: str | None  # the value of `expect.bug.reply` that it satisfies
    account: str  # completes "it ..."
    failure: Failure


def replies_of(setup: Setup, evidence: Evidence) -> list[Reply]:
    """Returns the replies of the `chat` probes and of the script. Raises BadInput if its file cannot be read."""
    chats = [exchange for exchange in evidence.exchanges if exchange.reply]
    asked = [reply for exchange in chats for reply in (exchange.reply, *exchange.other_replies) if reply]
    return [*asked, *_written_replies(setup, evidence)]


def _written_replies(setup: Setup, evidence: Evidence) -> list[Reply]:
    if setup.replies is None:
        return []
    return [reply for text in evidence.reply_files for reply in read_replies(text, setup.replies.field)]


def _file_problems(setup: Setup, evidence: Evidence) -> list[str]:
    """Returns the errors and the cut ends that stand among the script's replies."""
    if setup.replies is None:
        return []
    problems = [problem for text in evidence.reply_files for problem in read_file(text, setup.replies.field).problems]
    kept_bytes = sum(len(text.encode(errors="replace")) + len(BOM_UTF8) for text in evidence.reply_files)
    if kept_bytes >= MAX_REPLIES_BYTES:  # the agent made the cut, not the script
        return [problem for problem in problems if not problem.endswith(("is cut off", "broke off its stream"))]
    return problems


def examine_run(setup: Setup, evidence: Evidence) -> list[ReplyFinding]:
    """Returns what is wrong with a run's replies."""
    try:
        replies = replies_of(setup, evidence)
    except BadInput as error:
        return [_absence(f"wrote replies that cannot be read ({error})")]
    findings = examine(setup, replies)
    # A reference does not hold what `http` probes got, so those replies are only checked for degeneration.
    fetched = [reply for exchange in evidence.exchanges if not exchange.reply for reply in exchange.other_replies]
    if fetched and (degenerate := _degenerate(setup, fetched)):
        findings.append(degenerate)
    if problems := _file_problems(setup, evidence):
        findings.append(_absence(f"wrote something other than whole replies ({problems[0]})"))
    elif setup.replies and not _written_replies(setup, evidence):
        findings.append(_absence(f"wrote no replies to {setup.replies.file}"))
    return findings


def examine(setup: Setup, replies: Sequence[Reply]) -> list[ReplyFinding]:
    """Empty if the replies are sound, or there are none."""
    findings = [_degenerate(setup, replies), _diverged(setup, replies)] if replies else []
    return [finding for finding in findings if finding]


def _degenerate(setup: Setup, replies: Sequence[Reply]) -> ReplyFinding | None:
    assessment = assess_replies(replies, setup.expect.bug.min_share if setup.expect.bug.reply == "degenerate" else None)
    if assessment.is_sound or not assessment.flagged:
        return None
    index, found = assessment.flagged[0]
    excerpt = f" of its {found.part}" if found.part else _excerpt(replies[index], found.start)
    place = f"{found.reason}, at characters {found.start} to {found.end}{excerpt}"
    condition = "degenerate" if assessment.is_degenerate else None
    return _finding(
        condition, "degenerate", len(assessment.flagged), len(replies), f"reply {index + 1}: {place}", found.kind
    )


def _diverged(setup: Setup, replies: Sequence[Reply]) -> ReplyFinding | None:
    if setup.reference is None or setup.reference.recorded is None:
        return None
    recorded = read_recorded(setup.reference.recorded).replies
    by_prompt = {(reply.prompt, reply.choice): reply for reply in reversed(recorded) if reply.prompt}
    departures = []
    for index, reply in enumerate(replies):
        if reply.prompt and by_prompt:
            # A reference may hold only the first choice of each answer.
            counterpart = by_prompt.get((reply.prompt, reply.choice)) or by_prompt.get((reply.prompt, 0))
        else:
            counterpart = recorded[index] if index < len(recorded) else None
        if counterpart is None:
            return _absence(f"gave reply {index + 1}, which the reference lacks (record it again)")
        if found := compare(counterpart, reply, setup.reference.tolerance):
            departures.append(
                f"reply {index + 1}: {found.reason}, at character {found.start}{_excerpt(reply, found.start)}"
            )
    share, is_beyond_chance = setup.expect.bug.min_share, len(departures) >= flags_needed(len(replies))
    is_enough = is_beyond_chance if share is None else len(departures) >= share * len(replies)
    if not departures or not (is_enough or is_beyond_chance):
        return None
    return _finding("diverged" if is_enough else None, "divergent", len(departures), len(replies), departures[0], "")


def _finding(condition: str | None, what: str, count: int, total: int, first: str, identity: str) -> ReplyFinding:
    account = f"gave a {what} reply" if total == 1 else f"gave {count} {what} of {total} replies"
    return ReplyFinding(condition, account, observed_failure("wrong-output", f"{what.title()}Reply", first, identity))


def _absence(account: str) -> ReplyFinding:
    return ReplyFinding(None, account, observed_failure("other", "NoReplies", account))


def _excerpt(reply: Reply, start: int) -> str:
    text = " ".join(reply.text[start : start + _EXCERPT].split())
    return f": “{text}”" if text else ""
