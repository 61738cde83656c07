"""A run's replies, each parted into what is sound and what broke down."""

from collections.abc import Sequence
from typing import NamedTuple

from markupsafe import Markup, escape

from reprofarm.dashboard.privacy import Scrubber
from reprofarm.errors import BadInput
from reprofarm.scenario.schema import Setup
from reprofarm.store.result import Result
from reprofarm.verdict.recorded import read_recorded
from reprofarm.verdict.replies.degeneration import Degeneration, find_degeneration
from reprofarm.verdict.replies.reference import compare
from reprofarm.verdict.replies.reply import Reply
from reprofarm.verdict.reply_checks import replies_of

MAX_SHOWN = 20
_LONGEST_PART = 4000


class Marked(NamedTuple):
    number: int
    prompt: str | None
    flaw: Degeneration | None
    before: Markup
    broken: Markup
    after: Markup


class MarkedReplies(NamedTuple):
    shown: list[Marked]  # the flawed ones first
    total: int = 0
    flawed: int = 0
    problem: str | None = None


def marked_replies(result: Result, scrubber: Scrubber) -> MarkedReplies:
    try:
        replies = replies_of(result.as_run, result.evidence) if result.evidence else []
        flaws = _flaws(result.as_run, replies)
    except BadInput as error:
        return MarkedReplies([], problem=str(error))
    chosen = sorted(range(len(replies)), key=lambda place: flaws[place] is None)[:MAX_SHOWN]
    shown = [_marked(place + 1, replies[place], flaws[place], scrubber) for place in chosen]
    return MarkedReplies(shown, len(replies), sum(flaw is not None for flaw in flaws))


def _flaws(setup: Setup, replies: Sequence[Reply]) -> list[Degeneration | None]:
    reference = setup.reference
    recorded = read_recorded(reference.recorded).replies if reference and reference.recorded else ()
    by_prompt, by_place = {each.prompt: each for each in reversed(recorded) if each.prompt}, dict(enumerate(recorded))

    def divergence(place: int, reply: Reply) -> Degeneration | None:
        good = by_prompt.get(reply.prompt) if reply.prompt and by_prompt else by_place.get(place)
        found = compare(good, reply, reference.tolerance) if good and reference else None
        return Degeneration("diverged", found.reason, found.start, len(reply.text)) if found else None

    return [find_degeneration(reply) or divergence(place, reply) for place, reply in enumerate(replies)]


def _marked(number: int, reply: Reply, flaw: Degeneration | None, scrubber: Scrubber) -> Marked:
    """The text is scrubbed whole, since a mark may begin in the middle of a secret."""
    text = scrubber.text(reply.text)
    start, end = (len(scrubber.text(reply.text[:at])) for at in (flaw.start, flaw.end)) if flaw else (len(text),) * 2
    before, broken, after = (escape(_abridged(part)) for part in (text[:start], text[start:end], text[end:]))
    return Marked(number, reply.prompt, flaw, before, broken, after)


def _abridged(text: str) -> str:
    half, left_out = _LONGEST_PART // 2, len(text) - _LONGEST_PART
    return f"{text[:half]} [… {left_out:,} characters …] {text[-half:]}" if left_out > 100 else text
