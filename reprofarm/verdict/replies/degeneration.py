"""Whether one reply has broken down, why, and where."""

import json
import math
import re

from msgspec.structs import replace

from reprofarm.verdict.replies.circling import Words
from reprofarm.verdict.replies.licence import licence_of
from reprofarm.verdict.replies.loops import find_loop
from reprofarm.verdict.replies.place import Degeneration
from reprofarm.verdict.replies.prose import prose_of
from reprofarm.verdict.replies.reply import Reply
from reprofarm.verdict.replies.salad import find_salad
from reprofarm.verdict.replies.slip_forms import ECHO, STUTTER
from reprofarm.verdict.replies.slips import Cluster, find_slips, worst_cluster

__all__ = ["Degeneration", "find_degeneration"]

_NOTHING = re.compile(r"(?:[\s\0\u200b\ufeff\ufffd]|</?think>|<\|\w+\|>|</?s>)*+")
_JSON_STRING = re.compile(r'"((?:[^"\\]|\\.)*+)"')
_SHORT = 600  # characters; the bars below were chosen on replies up to this length


def find_degeneration(reply: Reply) -> Degeneration | None:
    """Returns where the reply breaks down: in its text, its reasoning or its tool arguments."""
    is_only_a_call = bool(reply.tool_arguments) and reply.text.strip() in ("", "".join(reply.tool_arguments))
    if not is_only_a_call and (found := _in_text(reply)):
        return found
    if reply.reasoning.strip() and reply.reasoning != reply.text:
        # Reasoning goes over the same ground by nature, so only the more exact checks apply.
        found = _in_text(Reply(reply.reasoning, reply.prompt, "stop"))
        if found and found.kind not in ("empty", "repetition"):
            return replace(found, part="reasoning")
    for arguments in reply.tool_arguments:
        if found := _in_tool_arguments(arguments, reply):
            return replace(found, part="tool arguments")
    return None


def _in_tool_arguments(arguments: str, reply: Reply) -> Degeneration | None:
    """Looks for a loop. Valid JSON may repeat its structure, so there only the strings are read."""
    try:
        json.loads(arguments)
        pieces = [(string.start(1), string[1]) for string in _JSON_STRING.finditer(arguments)]
    except (ValueError, RecursionError):
        pieces = [(0, arguments)]
    for offset, text in pieces:
        part = Reply(text, reply.prompt, reply.finish_reason if text is arguments else "stop")
        if loop := find_loop(part, prose_of(text), licence_of(part)):
            return replace(loop, start=offset + loop.start, end=offset + loop.end)
    return None


def _in_text(reply: Reply) -> Degeneration | None:
    """Returns what the first check to fire found. They run from the most exact to the most tolerant."""
    if _NOTHING.fullmatch(reply.text):
        is_tool_call = reply.finish_reason in ("tool_calls", "function_call")
        return None if is_tool_call else Degeneration("empty", "the reply is empty", 0, len(reply.text))
    prose, licence = prose_of(reply.text), licence_of(reply)
    if loop := find_loop(reply, prose, licence):
        return loop
    if licence.noise:
        return None
    may_repeat = licence.verse or licence.repetition
    slips = [(offset, slip) for offset, slip in find_slips(prose) if not (may_repeat and slip in (ECHO, STUTTER))]
    cluster = worst_cluster(slips)
    # A long reply has more places that look bad by chance, so each doubling of its length raises the bars.
    doublings = math.log2(max(len(prose) / _SHORT, 1))
    repetition = None if may_repeat else _find_repetition(Words(prose), cluster, doublings)
    return repetition or _find_gibberish(cluster, doublings) or find_salad(prose)


def _find_repetition(words: Words, cluster: Cluster, doublings: float) -> Degeneration | None:
    """Sound text may dwell on a few words too, but then it stays well formed: slips lower the bar."""
    width = 40 + round(15 * doublings)
    slips = max(cluster.weight - doublings, 0) / (2 if cluster.slips == (ECHO,) else 1)
    place = words.most_reshuffled(width)
    if place.share >= max(0.2, 0.4 - 0.05 * slips):
        return Degeneration("repetition", "the same few words go round in changing order", place.start, place.end)
    place = words.stalest(width)
    if place.share >= max(0.7, 1 - 0.06 * slips):
        return Degeneration("repetition", "the same phrases return with nothing new", place.start, place.end)
    return None


def _find_gibberish(cluster: Cluster, doublings: float) -> Degeneration | None:
    if cluster.weight < (4 if len(cluster.slips) > 1 else 5) + doublings:
        return None
    names = ", ".join(slip.name for slip in cluster.slips[:3])
    return Degeneration("gibberish", f"the text falls apart: {names}", cluster.start, cluster.end)
